"""Beamforming and its adjoint. Frequency is the arrays' last axis.

Both are bound by memory, so the signal is used as it is read and only the beam has a tile.
"""

from typing import Any

from torch_rtf.kernels.cpu.lanes import WIDTH, conj
from torch_rtf.kernels.cpu.launch import Loop, helper
from torch_rtf.kernels.cpu.memory import read, scratch, write, zero
from torch_rtf.kernels.cpu.tiles import (
    clear_padding,
    has_dense_lanes,
    load_row,
    next_band,
    store_row,
    sweep,
    widest_band,
)

# Lanes in the beam's tile, which should stay in the first-level cache.
_TILE_LANES = 256


@helper
def _tile_shape(signal: Any, units: int, speakers: int) -> tuple[int, int]:
    widest = widest_band(signal, units, speakers * signal.shape[1])
    widest = widest if has_dense_lanes(signal) else 1
    return widest, max(4, _TILE_LANES // widest)


@sweep
def _add_channel(x: Any, index: Any, is_dense: bool, group: int, frame: int, state: Any) -> None:
    y, weights, is_first = state
    term = read(x, index, is_dense) * weights[group]
    y[group, 0, frame] = term if is_first else y[group, 0, frame] + term


@sweep
def _correlate(x: Any, index: Any, is_dense: bool, group: int, frame: int, state: Any) -> None:
    y, sums = state
    sums[group] += read(x, index, is_dense) * conj(y[group, 0, frame])


@Loop
def beamform(start: int, stop: int, signal: Any, weights: Any, lengths: Any, beams: Any) -> None:
    channels, speakers = signal.shape[1], beams.shape[1]
    widest, step = _tile_shape(signal, stop - start, speakers)
    y = scratch(signal, (widest, 1, step))
    conjugates = scratch(signal, (speakers, channels, widest))
    while start < stop:
        band = item, first, groups = next_band(signal, start, stop, widest)
        start += groups
        for speaker in range(speakers):
            for channel in range(channels):
                for group in range(groups):
                    index = (item, speaker, channel, first + group * WIDTH)
                    conjugates[speaker, channel, group] = conj(read(weights, index))
        for begin in range(0, lengths[item], step):
            span = begin, min(step, lengths[item] - begin)
            for speaker in range(speakers):
                for channel in range(channels):
                    state = y, conjugates[speaker, channel], channel == 0
                    _add_channel(signal, channel, band, span, state)
                store_row(beams, speaker, band, span, (y, 0))
        clear_padding(beams, band, lengths[item])


@Loop
def correlate(start: int, stop: int, signal: Any, beams: Any, lengths: Any, sums: Any) -> None:
    channels, speakers = signal.shape[1], beams.shape[1]
    widest, step = _tile_shape(signal, stop - start, speakers)
    y = scratch(signal, (widest, 1, step))
    running = scratch(signal, (speakers, channels, widest))
    while start < stop:
        band = item, first, groups = next_band(signal, start, stop, widest)
        start += groups
        for begin in range(0, lengths[item], step):
            span = begin, min(step, lengths[item] - begin)
            for speaker in range(speakers):
                load_row(beams, speaker, band, span, (y, 0))
                for channel in range(channels):
                    _correlate(signal, channel, band, span, (y, running[speaker, channel]))
        for speaker in range(speakers):
            for channel in range(channels):
                for group in range(groups):
                    index = (item, speaker, channel, first + group * WIDTH)
                    write(sums, index, running[speaker, channel, group])
                    running[speaker, channel, group] = zero(signal)
