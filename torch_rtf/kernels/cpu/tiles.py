"""Cache-sized tiles of a signal, so that the arithmetic never sees the caller's strides.

Arrays here are ``(item, row, time, freq)``. A unit of work is one item's group of ``WIDTH`` bins,
a band is a run of groups, and a tile ``(group, row, frame)`` holds ``FRAMES`` frames of a band.
"""

from typing import Any

from torch_rtf.kernels.cpu.lanes import WIDTH
from torch_rtf.kernels.cpu.launch import helper
from torch_rtf.kernels.cpu.memory import read, write, zero

FRAMES = 48
# The hardware prefetches only long runs. With frequency innermost those are whole frames, so bands
# are wide; with time innermost any band has them, and a narrow one stays in a nearer cache.
_WIDE_BAND_BYTES = 4 << 20
_NARROW_BAND_BYTES = 128 << 10


@helper
def widest_band(signal: Any, units: int, lanes_per_group: int) -> int:
    """Groups in a band whose scratch arrays stay in cache."""
    budget = _WIDE_BAND_BYTES if signal.strides[3] <= signal.strides[2] else _NARROW_BAND_BYTES
    fit = budget // (lanes_per_group * WIDTH * signal.itemsize)
    return max(1, min(fit, units, -(-signal.shape[3] // WIDTH)))


@helper
def next_band(signal: Any, start: int, stop: int, widest: int) -> tuple[int, int, int]:
    """The item, first bin and group count of the band that begins at unit ``start``."""
    groups = -(-signal.shape[3] // WIDTH)
    item, group = start // groups, start % groups
    return item, group * WIDTH, min(widest, groups - group, stop - start)


@helper
def load_tile(
    tile: Any, top: int, array: Any, band: tuple[int, int, int], begin: int, frames: int
) -> None:
    """Copy ``frames`` frames into the tile's rows from ``top`` on, in the array's memory order."""
    item, first, groups = band
    for row in range(array.shape[1]):
        if array.strides[3] <= array.strides[2]:
            for frame in range(frames):
                for group in range(groups):
                    index = (item, row, begin + frame, first + group * WIDTH)
                    tile[group, top + row, frame] = read(array, index)
        else:
            for group in range(groups):
                for frame in range(frames):
                    index = (item, row, begin + frame, first + group * WIDTH)
                    tile[group, top + row, frame] = read(array, index)


@helper
def load_tiles(
    tile: Any, arrays: tuple[Any, ...], band: tuple[int, int, int], begin: int, frames: int
) -> None:
    """Stack the rows of several arrays in one tile."""
    top = 0
    for array in arrays:
        load_tile(tile, top, array, band, begin, frames)
        top += array.shape[1]


@helper
def store_tile(tile: Any, array: Any, band: tuple[int, int, int], begin: int, frames: int) -> None:
    """The reverse of ``load_tile``."""
    item, first, groups = band
    for row in range(array.shape[1]):
        if array.strides[3] <= array.strides[2]:
            for frame in range(frames):
                for group in range(groups):
                    index = (item, row, begin + frame, first + group * WIDTH)
                    write(array, index, tile[group, row, frame])
        else:
            for group in range(groups):
                for frame in range(frames):
                    index = (item, row, begin + frame, first + group * WIDTH)
                    write(array, index, tile[group, row, frame])


@helper
def clear_padding(array: Any, band: tuple[int, int, int], length: int) -> None:
    """Zero a band's frames from ``length`` on."""
    item, first, groups = band
    for row in range(array.shape[1]):
        for frame in range(length, array.shape[2]):
            for group in range(groups):
                write(array, (item, row, frame, first + group * WIDTH), zero(array))
