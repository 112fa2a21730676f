"""Products in which a frame's bins share one number. Frequency is the arrays' last axis."""

from typing import Any

from torch_rtf.kernels.cpu import strips
from torch_rtf.kernels.cpu.blocks import FRAMES, first_bin, load_rows
from torch_rtf.kernels.cpu.lanes import conj, squared_magnitude
from torch_rtf.kernels.cpu.launch import Loop, inlined
from torch_rtf.kernels.cpu.memory import read, scratch, zero
from torch_rtf.kernels.cpu.strips import GROUPS


@inlined
def _add_powers(conjugates: Any, x: Any, totals: Any) -> None:
    for source in range(conjugates.shape[0]):
        for frame in range(0, FRAMES, 4):
            a = b = c = d = zero(x)
            for channel in range(x.shape[0]):
                w = conjugates[source, channel]
                a, b = a + w * x[channel, frame], b + w * x[channel, frame + 1]
                c, d = c + w * x[channel, frame + 2], d + w * x[channel, frame + 3]
            beams = a, b, c, d
            for step in range(4):
                totals[source, frame + step] += squared_magnitude(beams[step])


@Loop
def powers(start: int, stop: int, signal: Any, weights: Any, own: Any, partial: Any) -> None:
    channels, length, sources = signal.shape[1], signal.shape[2], weights.shape[1]
    x, totals = scratch(signal, (channels, FRAMES)), scratch(own, (sources, FRAMES))
    conjugates = scratch(signal, (GROUPS, sources, channels))
    for unit in range(start, stop):
        item, first, groups = strips.strip_of(signal, unit)
        for group in range(groups):
            freq, is_own = first_bin(signal, first + group), read(own, (first + group, 0))
            for source in range(sources):
                for channel in range(channels):
                    weight = read(weights, (item, source, channel, freq))
                    conjugates[group, source, channel] = conj(weight) * is_own
        for begin in range(0, length, FRAMES):
            frames = min(FRAMES, length - begin)
            for group in range(groups):
                load_rows(x, (signal,), (item, begin, frames, first_bin(signal, first + group)))
                _add_powers(conjugates[group], x, totals)
            strips.flush_frames(totals, partial, unit, begin, frames)


@Loop
def sums(start: int, stop: int, signal: Any, weights: Any, matrices: Any) -> None:
    channels, length, sources = signal.shape[1], signal.shape[2], weights.shape[1]
    x, products = scratch(signal, (channels, FRAMES)), scratch(weights, (channels**2, FRAMES))
    w, packed = (
        scratch(weights, (sources, FRAMES)),
        scratch(weights, (GROUPS, sources, channels**2)),
    )
    for unit in range(start, stop):
        item, first, groups = strips.strip_of(signal, unit)
        for begin in range(0, length, FRAMES):
            frames = min(FRAMES, length - begin)
            strips.spread_frames(w, weights, item, begin, frames)
            for group in range(groups):
                load_rows(x, (signal,), (item, begin, frames, first_bin(signal, first + group)))
                strips.pack_products(x, products)
                strips.add_products(packed[group], products, w)
        for group in range(groups):
            strips.flush_matrices(packed[group], matrices, item, first_bin(signal, first + group))


@Loop
def forms(start: int, stop: int, signal: Any, matrices: Any, own: Any, partial: Any) -> None:
    channels, length, sources = signal.shape[1], signal.shape[2], matrices.shape[1]
    x, products = scratch(signal, (channels, FRAMES)), scratch(own, (channels**2, FRAMES))
    results, totals = scratch(own, (sources, FRAMES)), scratch(own, (sources, FRAMES))
    packed = scratch(own, (GROUPS, sources, channels**2))
    for unit in range(start, stop):
        item, first, groups = strips.strip_of(signal, unit)
        for group in range(groups):
            strips.pack_forms(packed[group], matrices, item, first_bin(signal, first + group))
        for begin in range(0, length, FRAMES):
            frames = min(FRAMES, length - begin)
            for group in range(groups):
                load_rows(x, (signal,), (item, begin, frames, first_bin(signal, first + group)))
                strips.pack_products(x, products)
                strips.apply_forms(packed[group], products, results)
                is_own = read(own, (first + group, 0), True)
                for source in range(sources):
                    for frame in range(FRAMES):
                        totals[source, frame] += results[source, frame] * is_own
            strips.flush_frames(totals, partial, unit, begin, frames)
