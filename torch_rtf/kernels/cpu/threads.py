"""Running one job on several threads.

Torch's OpenMP threads spin for milliseconds after each op, and any other thread has to fight them
for a core. So the job borrows them where it can, and uses a pool of its own elsewhere. Numba's
``parallel=True`` is no option: it kills forked workers, or aborts when two threads call it.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import torch

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_openmp_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


@lru_cache(maxsize=1)
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="torch_rtf")


def _forget_threads() -> None:
    """No thread survives a fork, and OpenMP would wait for its own for ever."""
    global _openmp_parallel
    _openmp_parallel = None
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def run_together(job: Callable[[], None], threads: int) -> None:
    """Call ``job`` on up to ``threads`` threads at once. Any one call must be able to finish it."""
    if _openmp_parallel is None:
        helpers = [_pool(torch.get_num_threads() - 1).submit(job) for _ in range(threads - 1)]
        job()
        for future in helpers:
            if not future.cancel():
                future.result()
        return

    failures: list[BaseException] = []

    def guarded(_: object) -> None:
        try:
            job()
        except BaseException as failure:  # ctypes would print it and carry on
            failures.append(failure)

    # A smaller team than torch's own would make OpenMP stop threads and start them again.
    _openmp_parallel(_Callback(guarded), None, torch.get_num_threads(), 0)
    if failures:
        raise failures[0]
