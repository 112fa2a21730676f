"""Cheaper first writes to large CPU tensors."""

import ctypes
import mmap
import sys

from torch import Tensor

_HUGE_PAGE = 2 << 20
_madvise = ctypes.CDLL(None).madvise if sys.platform == "linux" else None


def request_huge_pages(fresh: Tensor) -> None:
    """Advise Linux to back a new, dense tensor with huge pages, as NumPy does for its arrays.

    Faulting in an STFT 4 kB at a time takes longer than computing it.
    """
    if _madvise and fresh.nbytes >= 2 * _HUGE_PAGE and fresh.is_cpu:
        skip = -fresh.data_ptr() % _HUGE_PAGE
        start, size = ctypes.c_void_p(fresh.data_ptr() + skip), ctypes.c_size_t(fresh.nbytes - skip)
        _madvise(start, size, mmap.MADV_HUGEPAGE)
