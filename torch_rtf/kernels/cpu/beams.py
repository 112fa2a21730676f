"""Beamforming and its adjoint. Frequency is the arrays' last axis."""

from typing import Any

from torch_rtf.kernels.cpu.blocks import (
    FRAMES,
    clear_padding,
    first_bin,
    load_row,
    load_rows,
    next_band,
    store_rows,
    widest_band,
)
from torch_rtf.kernels.cpu.lanes import conj
from torch_rtf.kernels.cpu.launch import Loop
from torch_rtf.kernels.cpu.memory import read, scratch, write, zero


@Loop
def beamform(start: int, stop: int, signal: Any, weights: Any, lengths: Any, beams: Any) -> None:
    channels, speakers = signal.shape[1], beams.shape[1]
    widest = widest_band(signal, speakers * (channels + 2 * FRAMES))
    x, y = scratch(signal, (1, FRAMES)), scratch(signal, (speakers, FRAMES))
    conjugates = scratch(signal, (widest, channels, speakers))
    while start < stop:
        item, first, groups = next_band(signal, start, stop, widest)
        start += groups
        for group in range(groups):
            for channel in range(channels):
                for speaker in range(speakers):
                    index = item, speaker, channel, first_bin(signal, first + group)
                    conjugates[group, channel, speaker] = conj(read(weights, index))
        for begin in range(0, lengths[item], FRAMES):
            frames = min(FRAMES, lengths[item] - begin)
            for group in range(groups):
                place = item, begin, frames, first_bin(signal, first + group)
                for speaker in range(speakers):
                    for frame in range(FRAMES):
                        y[speaker, frame] = zero(y)
                for channel in range(channels):
                    load_row(x, 0, signal, channel, place)
                    for speaker in range(speakers):
                        weight = conjugates[group, channel, speaker]
                        for frame in range(FRAMES):
                            y[speaker, frame] += x[0, frame] * weight
                store_rows(y, (beams,), place)
        clear_padding(beams, item, first, groups, lengths[item])


@Loop
def correlate(start: int, stop: int, signal: Any, beams: Any, lengths: Any, sums: Any) -> None:
    channels, speakers = signal.shape[1], beams.shape[1]
    widest = widest_band(signal, speakers * (channels + 2 * FRAMES))
    x, y = scratch(signal, (1, FRAMES)), scratch(signal, (speakers, FRAMES))
    running = scratch(signal, (widest, channels, speakers))
    while start < stop:
        item, first, groups = next_band(signal, start, stop, widest)
        start += groups
        for begin in range(0, lengths[item], FRAMES):
            frames = min(FRAMES, lengths[item] - begin)
            for group in range(groups):
                place = item, begin, frames, first_bin(signal, first + group)
                load_rows(y, (beams,), place)
                for channel in range(channels):
                    load_row(x, 0, signal, channel, place)
                    for speaker in range(speakers):
                        total = zero(x)
                        for frame in range(FRAMES):
                            total += x[0, frame] * conj(y[speaker, frame])
                        running[group, channel, speaker] += total
        for group in range(groups):
            for channel in range(channels):
                for speaker in range(speakers):
                    index = item, speaker, channel, first_bin(signal, first + group)
                    write(sums, index, running[group, channel, speaker])
                    running[group, channel, speaker] = zero(signal)
