"""Loops that sum products over time. Arrays come with frequency as their last axis."""

from typing import Any

from torch_rtf.kernels.cpu.lanes import WIDTH, conj, squared_magnitude
from torch_rtf.kernels.cpu.launch import Loop, helper
from torch_rtf.kernels.cpu.memory import scratch, write, zero
from torch_rtf.kernels.cpu.tiles import FRAMES, load_tile, load_tiles, next_band, widest_band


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


@Loop
def outer_sums(
    start: int, stop: int, signal: Any, weights: Any, lengths: Any, sums: Any, totals: Any
) -> None:
    channels, masks = signal.shape[1], sums.shape[1]
    even_masks, entries = masks + masks % 2, channels * (channels + 1) // 2
    widest = widest_band(signal, stop - start, (channels + masks) * FRAMES + even_masks * entries)
    x = scratch(signal, (widest, channels, FRAMES))
    w = scratch(totals, (widest, even_masks, FRAMES))
    triangles = scratch(signal, (widest, even_masks, entries))
    weight_sums = scratch(totals, (widest, even_masks))
    while start < stop:
        band = item, first, groups = next_band(signal, start, stop, widest)
        start += groups
        for begin in range(0, lengths[item], FRAMES):
            frames = min(FRAMES, lengths[item] - begin)
            load_tile(x, 0, signal, band, begin, frames)
            load_tiles(w, weights, band, begin, frames)
            for group in range(groups):
                _add_outer_products(
                    x[group], w[group], frames, triangles[group], weight_sums[group]
                )
        for group in range(groups):
            freq = first + group * WIDTH
            for mask in range(masks):
                write(totals, (item, mask, freq), weight_sums[group, mask])
                weight_sums[group, mask] = zero(totals)
                entry = 0
                for row in range(channels):
                    for column in range(row + 1):
                        value = triangles[group, mask, entry]
                        write(sums, (item, mask, column, row, freq), conj(value))
                        write(sums, (item, mask, row, column, freq), value)
                        triangles[group, mask, entry] = zero(signal)
                        entry += 1


@Loop
def cross_sums(start: int, stop: int, left: Any, right: Any, lengths: Any, sums: Any) -> None:
    rows, columns = left.shape[1], right.shape[1]
    widest = widest_band(left, stop - start, (rows + columns) * FRAMES + rows * columns)
    y = scratch(left, (widest, rows, FRAMES))
    x = scratch(left, (widest, columns, FRAMES))
    running = scratch(left, (widest, rows, columns))
    while start < stop:
        band = item, first, groups = next_band(left, start, stop, widest)
        start += groups
        for begin in range(0, lengths[item], FRAMES):
            frames = min(FRAMES, lengths[item] - begin)
            load_tile(y, 0, left, band, begin, frames)
            load_tile(x, 0, right, band, begin, frames)
            for group in range(groups):
                for row in range(rows):
                    for column in range(columns):
                        total = zero(left)
                        for frame in range(frames):
                            total += y[group, row, frame] * conj(x[group, column, frame])
                        running[group, row, column] += total
        for group in range(groups):
            for row in range(rows):
                for column in range(columns):
                    index = (item, row, column, first + group * WIDTH)
                    write(sums, index, running[group, row, column])
                    running[group, row, column] = zero(left)
