"""Walking through a signal in memory order, a cache-sized tile at a time.

Arrays here are ``(item, row, time, freq)``. A unit of work is one item's group of ``WIDTH`` bins.
A band ``(item, first bin, groups)`` is a run of units, a span ``(first frame, frames)`` is a run of
frames, and a tile is a scratch array ``(group, row, frame)`` that holds a span of a band.
"""

from collections.abc import Callable
from typing import Any

from torch_rtf.kernels.cpu.lanes import WIDTH
from torch_rtf.kernels.cpu.launch import helper, inlined
from torch_rtf.kernels.cpu.memory import read, write, zero

Band = tuple[int, int, int]
Span = tuple[int, int]

# Odd, so that a tile's rows and groups do not all fall on the same cache sets.
FRAMES = 47
# The hardware prefetches only long runs. With frequency innermost those are whole frames, so bands
# are wide; with time innermost any band has them, and a narrow one stays in a nearer cache.
_WIDE_BAND_BYTES = 4 << 20
_NARROW_BAND_BYTES = 128 << 10


@helper
def has_dense_lanes(array: Any) -> bool:
    return array.strides[3] == array.itemsize


@helper
def widest_band(signal: Any, units: int, lanes_per_group: int) -> int:
    """Groups in a band whose scratch arrays stay in cache."""
    budget = _WIDE_BAND_BYTES if has_dense_lanes(signal) else _NARROW_BAND_BYTES
    fit = budget // (lanes_per_group * WIDTH * signal.itemsize)
    return max(1, min(fit, units, -(-signal.shape[3] // WIDTH)))


@helper
def next_band(signal: Any, start: int, stop: int, widest: int) -> Band:
    """The band that begins at unit ``start``."""
    groups = -(-signal.shape[3] // WIDTH)
    item, group = start // groups, start % groups
    return item, group * WIDTH, min(widest, groups - group, stop - start)


def sweep(visit: Callable[..., None]) -> Callable[..., None]:
    """Make a helper that calls ``visit`` on each group and frame of one row of an array."""
    visit = inlined(visit)

    @helper
    def run(array: Any, row: int, band: Band, span: Span, state: Any) -> None:
        item, first, groups = band
        begin, frames = span
        dense = min(groups, (array.shape[3] - first) // WIDTH) if has_dense_lanes(array) else 0
        for frame in range(frames):
            for group in range(dense):
                index = (item, row, begin + frame, first + group * WIDTH)
                visit(array, index, True, group, frame, state)
        for group in range(dense, groups):
            for frame in range(frames):
                index = (item, row, begin + frame, first + group * WIDTH)
                visit(array, index, False, group, frame, state)

    return run


@sweep
def load_row(array: Any, index: Any, is_dense: bool, group: int, frame: int, into: Any) -> None:
    tile, row = into
    tile[group, row, frame] = read(array, index, is_dense)


@sweep
def store_row(array: Any, index: Any, is_dense: bool, group: int, frame: int, of: Any) -> None:
    tile, row = of
    write(array, index, tile[group, row, frame], is_dense)


@helper
def load_tile(tile: Any, arrays: tuple[Any, ...], band: Band, span: Span) -> None:
    """Stack the rows of equally shaped arrays in one tile."""
    rows = arrays[0].shape[1]
    for row in range(len(arrays) * rows):
        load_row(arrays[row // rows], row % rows, band, span, (tile, row))


@helper
def store_tile(tile: Any, arrays: tuple[Any, ...], band: Band, span: Span) -> None:
    """The reverse of ``load_tile``."""
    rows = arrays[0].shape[1]
    for row in range(len(arrays) * rows):
        store_row(arrays[row // rows], row % rows, band, span, (tile, row))


@helper
def clear_padding(array: Any, band: Band, length: int) -> None:
    """Zero a band's frames from ``length`` on."""
    item, first, groups = band
    for row in range(array.shape[1]):
        for frame in range(length, array.shape[2]):
            for group in range(groups):
                write(array, (item, row, frame, first + group * WIDTH), zero(array))
