"""Running one job on several threads.

Torch's OpenMP threads spin for milliseconds after each op, and any other thread has to fight them
for a core. So the job borrows them where it can, and uses a pool of its own elsewhere. Numba's
``parallel=True`` is no option: it kills forked workers, or aborts when two threads call it.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import torch

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_openmp_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_this_thread = threading.local()

# In multiply-adds: the least work that repays a second thread, and a second trip through the GIL.
_WORK_PER_THREAD = 600_000
_WORK_PER_SHARE = 20_000_000
# Several shares each, so that a thread that starts late or is preempted does not hold up the rest.
_SHARES_PER_THREAD = 4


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


def _keep_thread_state() -> None:
    """Otherwise Python builds and destroys its state for this thread on every call: 25 µs."""
    if not hasattr(_this_thread, "is_kept"):
        _this_thread.is_kept = True
        ctypes.pythonapi.PyGILState_Ensure()


def _run_on_openmp(job: Callable[[], None], parallel: Callable[..., None]) -> None:
    caller = threading.get_ident()
    failures: list[BaseException] = []

    def guarded(_: object) -> None:
        try:
            if threading.get_ident() != caller:
                _keep_thread_state()
            job()
        except BaseException as failure:  # ctypes would print it and carry on
            failures.append(failure)

    # A smaller team than torch's own would make OpenMP stop threads and start them again.
    parallel(_Callback(guarded), None, torch.get_num_threads(), 0)
    if failures:
        raise failures[0]


def _run_on_pool(job: Callable[[], None]) -> None:
    workers = torch.get_num_threads() - 1
    helpers = [_pool(workers).submit(job) for _ in range(workers)]
    job()
    for future in helpers:
        if not future.cancel():
            future.result()


def share_out(run: Callable[..., None], units: int, work: int, *arguments: object) -> None:
    """Cover ``units`` independent units with calls of ``run(start, stop, *arguments)``.

    ``work`` estimates the multiply-adds in all of them. Small jobs run inline.
    """
    threads = min(torch.get_num_threads(), units, work // _WORK_PER_THREAD)
    if threads < 2:
        run(0, units, *arguments)
        return
    each = min(_SHARES_PER_THREAD, 1 + work // (threads * _WORK_PER_SHARE))
    shares = min(units, threads * each)
    waiting = iter(range(shares))

    def drain() -> None:
        for share in waiting:
            run(units * share // shares, units * (share + 1) // shares, *arguments)

    if _openmp_parallel is None:
        _run_on_pool(drain)
    else:
        _run_on_openmp(drain, _openmp_parallel)
