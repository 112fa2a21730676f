"""Each bin's square matrices applied to every frame. Frequency is the arrays' last axis."""

from typing import Any

from torch_rtf.kernels.cpu.blocks import (
    FRAMES,
    clear_padding,
    first_bin,
    load_row,
    load_rows,
    next_band,
    store_row,
    store_rows,
    widest_band,
)
from torch_rtf.kernels.cpu.lanes import conj, real, real_dot, squared_magnitude
from torch_rtf.kernels.cpu.launch import Loop, helper, inlined
from torch_rtf.kernels.cpu.memory import read, scratch, zero


@helper
def _fold(triangle: Any, mask: int, matrices: Any, item: int, speaker: int, freq: int) -> None:
    """The lower triangle of A + Aᴴ, with the diagonal of A."""
    entry = 0
    for row in range(matrices.shape[2]):
        for column in range(row + 1):
            value = read(matrices, (item, speaker, row, column, freq))
            if column < row:
                value += conj(read(matrices, (item, speaker, column, row, freq)))
            triangle[entry, mask] = value
            entry += 1


@inlined
def _add_row(triangle: Any, x: Any, row: int, forms: Any, mask: int) -> None:
    """One row's share of Re(xᴴAx), for two masks so that they share each product."""
    entry = row * (row + 1) // 2
    for early in range(0, FRAMES, 2):
        late = early + 1
        a, b = real(triangle[entry + row, mask]), real(triangle[entry + row, mask + 1])
        p, q = squared_magnitude(x[row, early]), squared_magnitude(x[row, late])
        ap, aq, bp, bq = a * p, a * q, b * p, b * q
        for column in range(row):
            c, d = triangle[entry + column, mask], triangle[entry + column, mask + 1]
            r, s = x[row, early] * conj(x[column, early]), x[row, late] * conj(x[column, late])
            ap, aq = ap + real_dot(c, r), aq + real_dot(c, s)
            bp, bq = bp + real_dot(d, r), bq + real_dot(d, s)
        forms[mask, early] += ap
        forms[mask, late] += aq
        forms[mask + 1, early] += bp
        forms[mask + 1, late] += bq


@Loop
def quadratic_forms(
    start: int, stop: int, signal: Any, matrices: Any, offsets: Any, lengths: Any, forms: Any
) -> None:
    channels, speakers = signal.shape[1], matrices[0].shape[1]
    masks = len(matrices) * speakers
    even_masks, entries = masks + masks % 2, channels * (channels + 1) // 2
    widest = widest_band(signal, even_masks * entries)
    x, result = scratch(signal, (channels, FRAMES)), scratch(forms[0], (even_masks, FRAMES))
    triangles = scratch(signal, (widest, entries, even_masks))
    constants = scratch(result, (widest, even_masks))
    while start < stop:
        item, first, groups = next_band(signal, start, stop, widest)
        start += groups
        for group in range(groups):
            freq = first_bin(signal, first + group)
            for mask in range(masks):
                which, speaker = divmod(mask, speakers)
                _fold(triangles[group], mask, matrices[which], item, speaker, freq)
                constants[group, mask] = read(offsets[which], (item, speaker, freq))
        for begin in range(0, lengths[item], FRAMES):
            frames = min(FRAMES, lengths[item] - begin)
            for group in range(groups):
                place = item, begin, frames, first_bin(signal, first + group)
                for mask in range(even_masks):
                    for frame in range(FRAMES):
                        result[mask, frame] = constants[group, mask]
                for row in range(channels):
                    load_row(x, row, signal, row, place)
                    for mask in range(0, masks, 2):
                        _add_row(triangles[group], x, row, result, mask)
                store_rows(result, forms, place)
        for array in forms:
            clear_padding(array, item, first, groups, lengths[item])


@inlined
def _blend_row(filters: Any, w: Any, x: Any, y: Any) -> None:
    """``filters`` is ``(column, mask)``: one row of every matrix."""
    for frame in range(FRAMES):
        total = zero(y)
        for mask in range(0, filters.shape[1], 2):
            for column in range(x.shape[0]):
                entry = filters[column, mask] * w[mask, frame]
                total += (entry + filters[column, mask + 1] * w[mask + 1, frame]) * x[column, frame]
        y[0, frame] = total


@Loop
def blended_filter(
    start: int, stop: int, signal: Any, matrices: Any, weights: Any, lengths: Any, output: Any
) -> None:
    channels, speakers = signal.shape[1], matrices[0].shape[1]
    masks = len(matrices) * speakers
    even_masks = masks + masks % 2
    widest = widest_band(signal, (even_masks * channels + 2 * FRAMES) * channels)
    x, y = scratch(signal, (channels, FRAMES)), scratch(signal, (1, FRAMES))
    w = scratch(weights[0], (even_masks, FRAMES))
    filters = scratch(signal, (widest, channels, channels, even_masks))
    while start < stop:
        item, first, groups = next_band(signal, start, stop, widest)
        start += groups
        for group in range(groups):
            freq = first_bin(signal, first + group)
            for mask in range(masks):
                which, speaker = divmod(mask, speakers)
                for row in range(channels):
                    for column in range(channels):
                        index = item, speaker, row, column, freq
                        filters[group, row, column, mask] = read(matrices[which], index)
        for begin in range(0, lengths[item], FRAMES):
            frames = min(FRAMES, lengths[item] - begin)
            for group in range(groups):
                place = item, begin, frames, first_bin(signal, first + group)
                load_rows(x, (signal,), place)
                load_rows(w, weights, place)
                for row in range(channels):
                    _blend_row(filters[group, row], w, x, y)
                    store_row(y, 0, output, row, place)
        clear_padding(output, item, first, groups, lengths[item])
