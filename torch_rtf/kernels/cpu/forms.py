"""Each bin's square matrices applied to every frame. Frequency is the arrays' last axis."""

from typing import Any

from torch_rtf.kernels.cpu.lanes import WIDTH, conj, real, real_dot, squared_magnitude
from torch_rtf.kernels.cpu.launch import Loop, helper
from torch_rtf.kernels.cpu.memory import read, scratch, zero
from torch_rtf.kernels.cpu.tiles import (
    FRAMES,
    Band,
    clear_padding,
    load_tile,
    next_band,
    store_tile,
    widest_band,
)


@helper
def _load_matrices(tile: Any, matrices: Any, band: Band) -> None:
    item, first, groups = band
    speakers = matrices[0].shape[1]
    for mask in range(len(matrices) * speakers):
        array, speaker = matrices[mask // speakers], mask % speakers
        for group in range(groups):
            for row in range(tile.shape[2]):
                for column in range(tile.shape[3]):
                    index = (item, speaker, row, column, first + group * WIDTH)
                    tile[group, mask, row, column] = read(array, index)


@helper
def _quadratic_forms(matrices: Any, x: Any, frames: int, forms: Any) -> None:
    """Adds Re(xᴴAx) to ``forms``, two masks at a time so that they share each product."""
    for mask in range(0, matrices.shape[0], 2):
        a, b = matrices[mask], matrices[mask + 1]
        first, second = forms[mask], forms[mask + 1]
        for row in range(x.shape[0]):
            for column in range(row):
                a_entry = a[row, column] + conj(a[column, row])
                b_entry = b[row, column] + conj(b[column, row])
                for frame in range(frames):
                    product = x[row, frame] * conj(x[column, frame])
                    first[frame] += real_dot(a_entry, product)
                    second[frame] += real_dot(b_entry, product)
            a_power, b_power = real(a[row, row]), real(b[row, row])
            for frame in range(frames):
                power = squared_magnitude(x[row, frame])
                first[frame] += a_power * power
                second[frame] += b_power * power


@Loop
def quadratic_forms(
    start: int, stop: int, signal: Any, matrices: Any, offsets: Any, lengths: Any, forms: Any
) -> None:
    channels, speakers = signal.shape[1], matrices[0].shape[1]
    masks = len(matrices) * speakers
    widest = widest_band(signal, stop - start, (channels + masks) * FRAMES + masks * channels**2)
    x = scratch(signal, (widest, channels, FRAMES))
    squares = scratch(signal, (widest, masks + masks % 2, channels, channels))
    result = scratch(forms[0], (widest, masks + masks % 2, FRAMES))
    while start < stop:
        band = item, first, groups = next_band(signal, start, stop, widest)
        start += groups
        _load_matrices(squares, matrices, band)
        for begin in range(0, lengths[item], FRAMES):
            frames = min(FRAMES, lengths[item] - begin)
            load_tile(x, (signal,), band, (begin, frames))
            for group in range(groups):
                for mask in range(masks):
                    index = (item, mask % speakers, first + group * WIDTH)
                    offset = read(offsets[mask // speakers], index)
                    for frame in range(frames):
                        result[group, mask, frame] = offset
                _quadratic_forms(squares[group], x[group], frames, result[group])
            store_tile(result, forms, band, (begin, frames))
        for array in forms:
            clear_padding(array, band, lengths[item])


@helper
def _blend(matrices: Any, w: Any, x: Any, frames: int, y: Any) -> None:
    for row in range(x.shape[0]):
        for frame in range(frames):
            y[row, frame] = zero(y)
        for column in range(x.shape[0]):
            for mask in range(0, matrices.shape[0], 2):
                a, b = matrices[mask, row, column], matrices[mask + 1, row, column]
                for frame in range(frames):
                    entry = a * w[mask, frame] + b * w[mask + 1, frame]
                    y[row, frame] += entry * x[column, frame]


@Loop
def blended_filter(
    start: int, stop: int, signal: Any, matrices: Any, weights: Any, lengths: Any, output: Any
) -> None:
    channels, masks = signal.shape[1], len(matrices) * matrices[0].shape[1]
    lanes_per_group = (2 * channels + masks) * FRAMES + masks * channels**2
    widest = widest_band(signal, stop - start, lanes_per_group)
    x = scratch(signal, (widest, channels, FRAMES))
    w = scratch(weights[0], (widest, masks + masks % 2, FRAMES))
    filters = scratch(signal, (widest, masks + masks % 2, channels, channels))
    y = scratch(signal, (widest, channels, FRAMES))
    while start < stop:
        band = item, _, groups = next_band(signal, start, stop, widest)
        start += groups
        _load_matrices(filters, matrices, band)
        for begin in range(0, lengths[item], FRAMES):
            frames = min(FRAMES, lengths[item] - begin)
            load_tile(x, (signal,), band, (begin, frames))
            load_tile(w, weights, band, (begin, frames))
            for group in range(groups):
                _blend(filters[group], w[group], x[group], frames, y[group])
            store_tile(y, (output,), band, (begin, frames))
        clear_padding(output, band, lengths[item])
