"""Weighted sums of outer products. Arrays come with frequency as their last axis."""

from typing import Any

from torch_rtf.kernels.cpu.lanes import WIDTH, conj, squared_magnitude
from torch_rtf.kernels.cpu.launch import Loop, helper
from torch_rtf.kernels.cpu.memory import scratch, write, zero
from torch_rtf.kernels.cpu.tiles import FRAMES, load_tile, next_band, widest_band


@helper
def _add_outer_products(x: Any, w: Any, frames: int, sums: Any, totals: Any) -> None:
    """Lower triangles, two masks at a time so that they share each product."""
    for mask in range(0, w.shape[0], 2):
        first_total = second_total = zero(w)
        for frame in range(frames):
            first_total += w[mask, frame]
            second_total += w[mask + 1, frame]
        totals[mask] += first_total
        totals[mask + 1] += second_total
        entry = 0
        for row in range(x.shape[0]):
            for column in range(row):
                first = second = zero(x)
                for frame in range(frames):
                    product = x[row, frame] * conj(x[column, frame])
                    first += product * w[mask, frame]
                    second += product * w[mask + 1, frame]
                sums[mask, entry] += first
                sums[mask + 1, entry] += second
                entry += 1
            first_power = second_power = zero(w)
            for frame in range(frames):
                power = squared_magnitude(x[row, frame])
                first_power += power * w[mask, frame]
                second_power += power * w[mask + 1, frame]
            sums[mask, entry] += first_power
            sums[mask + 1, entry] += second_power
            entry += 1


@helper
def _flush_triangle(triangle: Any, matrices: Any, item: int, mask: int, freq: int) -> None:
    entry = 0
    for row in range(matrices.shape[2]):
        for column in range(row + 1):
            write(matrices, (item, mask, column, row, freq), conj(triangle[entry]))
            write(matrices, (item, mask, row, column, freq), triangle[entry])
            triangle[entry] = zero(triangle)
            entry += 1


@Loop
def outer_sums(
    start: int, stop: int, signal: Any, weights: Any, lengths: Any, sums: Any, totals: Any
) -> None:
    channels, speakers = signal.shape[1], weights[0].shape[1]
    masks = len(weights) * speakers
    even_masks, entries = masks + masks % 2, channels * (channels + 1) // 2
    widest = widest_band(signal, stop - start, (channels + masks) * FRAMES + even_masks * entries)
    x = scratch(signal, (widest, channels, FRAMES))
    w = scratch(weights[0], (widest, even_masks, FRAMES))
    triangles = scratch(signal, (widest, even_masks, entries))
    weight_sums = scratch(w, (widest, even_masks))
    while start < stop:
        band = item, first, groups = next_band(signal, start, stop, widest)
        start += groups
        for begin in range(0, lengths[item], FRAMES):
            frames = min(FRAMES, lengths[item] - begin)
            load_tile(x, (signal,), band, (begin, frames))
            load_tile(w, weights, band, (begin, frames))
            for group in range(groups):
                _add_outer_products(
                    x[group], w[group], frames, triangles[group], weight_sums[group]
                )
        for mask in range(masks):
            which, speaker = divmod(mask, speakers)
            for group in range(groups):
                freq = first + group * WIDTH
                _flush_triangle(triangles[group, mask], sums[which], item, speaker, freq)
                write(totals[which], (item, speaker, freq), weight_sums[group, mask])
                weight_sums[group, mask] = zero(w)
