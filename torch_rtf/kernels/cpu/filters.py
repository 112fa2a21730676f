"""Loops that apply each bin's matrices to every frame. Frequency is the arrays' last axis."""

from typing import Any

from torch_rtf.kernels.cpu.lanes import WIDTH, conj, real_dot
from torch_rtf.kernels.cpu.launch import Loop, helper
from torch_rtf.kernels.cpu.memory import read, scratch, zero
from torch_rtf.kernels.cpu.tiles import (
    FRAMES,
    clear_padding,
    load_tile,
    load_tiles,
    next_band,
    store_tile,
    widest_band,
)


@helper
def _load_matrices(tile: Any, matrices: Any, band: tuple[int, int, int]) -> None:
    item, first, groups = band
    for group in range(groups):
        for index in range(matrices.shape[1]):
            for row in range(matrices.shape[2]):
                for column in range(matrices.shape[3]):
                    place = (item, index, row, column, first + group * WIDTH)
                    tile[group, index, row, column] = read(matrices, place)


@helper
def _row_times_four_frames(matrix: Any, row: int, columns: int, x: Any, frame: int) -> Any:
    """Four frames share each load of the matrix. Those past a tile's valid end are never stored."""
    a = b = c = d = zero(x)
    for column in range(columns):
        entry = matrix[row, column]
        a += entry * x[column, frame]
        b += entry * x[column, frame + 1]
        c += entry * x[column, frame + 2]
        d += entry * x[column, frame + 3]
    return a, b, c, d


@helper
def _fold_into_lower_triangle(matrix: Any) -> None:
    """Re(xᴴAx) keeps its value, for half the products."""
    for row in range(matrix.shape[0]):
        for column in range(row):
            matrix[row, column] += conj(matrix[column, row])


@helper
def _quadratic_form(triangle: Any, offset: Any, x: Any, frames: int, forms: Any) -> None:
    for frame in range(0, frames, 4):
        for step in range(4):
            forms[frame + step] = offset
        for row in range(x.shape[0]):
            a, b, c, d = _row_times_four_frames(triangle, row, row + 1, x, frame)
            forms[frame] += real_dot(x[row, frame], a)
            forms[frame + 1] += real_dot(x[row, frame + 1], b)
            forms[frame + 2] += real_dot(x[row, frame + 2], c)
            forms[frame + 3] += real_dot(x[row, frame + 3], d)


@Loop
def quadratic_forms(
    start: int, stop: int, signal: Any, matrices: Any, offsets: Any, lengths: Any, forms: Any
) -> None:
    channels, count = signal.shape[1], matrices.shape[1]
    widest = widest_band(signal, stop - start, (channels + count) * FRAMES + count * channels**2)
    x = scratch(signal, (widest, channels, FRAMES))
    triangles = scratch(signal, (widest, count, channels, channels))
    result = scratch(forms, (widest, count, FRAMES))
    while start < stop:
        band = item, first, groups = next_band(signal, start, stop, widest)
        start += groups
        _load_matrices(triangles, matrices, band)
        for group in range(groups):
            for index in range(count):
                _fold_into_lower_triangle(triangles[group, index])
        for begin in range(0, lengths[item], FRAMES):
            frames = min(FRAMES, lengths[item] - begin)
            load_tile(x, 0, signal, band, begin, frames)
            for group in range(groups):
                for index in range(count):
                    offset = read(offsets, (item, index, first + group * WIDTH))
                    _quadratic_form(
                        triangles[group, index], offset, x[group], frames, result[group, index]
                    )
            store_tile(result, forms, band, begin, frames)
        clear_padding(forms, band, lengths[item])


@helper
def _filter(matrix: Any, x: Any, frames: int, y: Any) -> None:
    for row in range(matrix.shape[0]):
        for frame in range(0, frames, 4):
            a, b, c, d = _row_times_four_frames(matrix, row, x.shape[0], x, frame)
            y[row, frame], y[row, frame + 1], y[row, frame + 2], y[row, frame + 3] = a, b, c, d


@helper
def _blend_filters(matrices: Any, w: Any, x: Any, frames: int, term: Any, y: Any) -> None:
    for index in range(matrices.shape[0]):
        _filter(matrices[index], x, frames, term)
        for row in range(y.shape[0]):
            for frame in range(frames):
                earlier = y[row, frame] if index else zero(y)
                y[row, frame] = earlier + term[row, frame] * w[index, frame]


@Loop
def filter_frames(
    start: int, stop: int, signal: Any, matrices: Any, weights: Any, lengths: Any, output: Any
) -> None:
    """``weights`` holds one array without rows where there are none."""
    channels, count, rows = signal.shape[1], matrices.shape[1], matrices.shape[2]
    widest = widest_band(signal, stop - start, (channels + rows + count) * FRAMES + count * rows * channels)
    x = scratch(signal, (widest, channels, FRAMES))
    w = scratch(weights[0], (widest, count, FRAMES))
    filters = scratch(signal, (widest, count, rows, channels))
    y = scratch(signal, (widest, rows, FRAMES))
    term = scratch(signal, (rows, FRAMES))
    while start < stop:
        band = item, _, groups = next_band(signal, start, stop, widest)
        start += groups
        _load_matrices(filters, matrices, band)
        for begin in range(0, lengths[item], FRAMES):
            frames = min(FRAMES, lengths[item] - begin)
            load_tile(x, 0, signal, band, begin, frames)
            load_tiles(w, weights, band, begin, frames)
            for group in range(groups):
                if weights[0].shape[1]:
                    _blend_filters(filters[group], w[group], x[group], frames, term, y[group])
                else:
                    _filter(filters[group, 0], x[group], frames, y[group])
            store_tile(y, output, band, begin, frames)
        clear_padding(output, band, lengths[item])
