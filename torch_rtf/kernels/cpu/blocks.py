"""Walking through a signal in memory order, a few frames of one group of bins at a time.

Arrays here are ``(item, row, time, freq)``. A unit of work is one item's group of ``WIDTH`` bins,
and a band is a run of an item's units. A block is a scratch array ``(row, FRAMES)`` of lanes, and
its place is ``(item, first frame, frames, first bin)``.

Touching a row also prefetches that row's next block, so memory and arithmetic overlap.
"""

from typing import Any

from torch_rtf.kernels.cpu.lanes import WIDTH
from torch_rtf.kernels.cpu.launch import helper, inlined, stay_out_of_line
from torch_rtf.kernels.cpu.memory import RUN, prefetch, read, read_runs, write, write_runs, zero

Place = tuple[int, int, int, int]

#: A constant, so that loops over a block's frames unroll.
FRAMES = RUN
# Memory is fastest in long runs. With frequency innermost those are whole frames, so bands are as
# wide as the second-level cache allows. With time innermost one group has them.
_BAND_BYTES = 512 << 10


@inlined
def _is_dense(array: Any) -> bool:
    return array.strides[3] == array.itemsize and array.shape[3] >= WIDTH


@helper
def widest_band(signal: Any, lanes_per_group: int) -> int:
    """Groups in a band, given how many lanes each keeps from block to block."""
    lanes_per_group += 2 * FRAMES * signal.shape[1]
    fit = _BAND_BYTES // (lanes_per_group * WIDTH * signal.itemsize) if _is_dense(signal) else 1
    return max(1, min(fit, -(-signal.shape[3] // WIDTH)))


@helper
def next_band(signal: Any, start: int, stop: int, widest: int) -> tuple[int, int, int]:
    """The item, first group and number of groups of the band that begins at unit ``start``."""
    groups = -(-signal.shape[3] // WIDTH)
    item, first = start // groups, start % groups
    left = min(groups - first, stop - start)
    bands = -(-left // widest)
    return item, first, -(-left // bands)


@inlined
def first_bin(signal: Any, group: int) -> int:
    """The last group overlaps its neighbour, which keeps it dense. Both write the same values."""
    return max(0, min(group * WIDTH, signal.shape[3] - WIDTH))


@helper
def load_row(block: Any, into: int, array: Any, row: int, place: Place) -> None:
    """Frames past the place's own are zeros."""
    stay_out_of_line()
    item, begin, frames, freq = place
    if frames == FRAMES and _is_dense(array):
        for frame in range(FRAMES):
            prefetch(array, (item, row, begin + FRAMES + frame, freq), True)
            block[into, frame] = read(array, (item, row, begin + frame, freq), True)
    elif frames == FRAMES and array.strides[3] == 0:
        for frame in range(FRAMES):
            block[into, frame] = zero(block) + array[item, row, begin + frame, 0]
    elif frames == FRAMES and array.strides[2] == array.itemsize:
        prefetch(array, (item, row, begin + 3 * FRAMES, freq))
        runs = read_runs(array, (item, row, begin, freq))
        for frame in range(FRAMES):
            block[into, frame] = runs[frame]
    else:
        for frame in range(frames):
            block[into, frame] = read(array, (item, row, begin + frame, freq))
        for frame in range(frames, FRAMES):
            block[into, frame] = zero(block)


@helper
def store_row(block: Any, out_of: int, array: Any, row: int, place: Place) -> None:
    stay_out_of_line()
    item, begin, frames, freq = place
    if frames == FRAMES and _is_dense(array):
        for frame in range(FRAMES):
            prefetch(array, (item, row, begin + FRAMES + frame, freq), True)
            write(array, (item, row, begin + frame, freq), block[out_of, frame], True)
    elif frames == FRAMES and array.strides[2] == array.itemsize:
        prefetch(array, (item, row, begin + 3 * FRAMES, freq))
        write_runs(array, (item, row, begin, freq), block[out_of])
    else:
        for frame in range(frames):
            write(array, (item, row, begin + frame, freq), block[out_of, frame])


@inlined
def load_rows(block: Any, arrays: tuple[Any, ...], place: Place) -> None:
    """Stack the rows of equally shaped arrays in one block."""
    rows = arrays[0].shape[1]
    for which in range(len(arrays)):
        for row in range(rows):
            load_row(block, which * rows + row, arrays[which], row, place)


@inlined
def store_rows(block: Any, arrays: tuple[Any, ...], place: Place) -> None:
    rows = arrays[0].shape[1]
    for which in range(len(arrays)):
        for row in range(rows):
            store_row(block, which * rows + row, arrays[which], row, place)


@helper
def clear_padding(array: Any, item: int, first: int, groups: int, length: int) -> None:
    """Zero a band's frames from ``length`` on."""
    for row in range(array.shape[1]):
        for frame in range(length, array.shape[2]):
            for group in range(first, first + groups):
                write(array, (item, row, frame, first_bin(array, group)), zero(array))
