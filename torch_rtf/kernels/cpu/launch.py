"""Compiling serial loops once, and sharing their ranges between threads.

Numba's own ``parallel=True`` is avoided: its OpenMP layer kills forked ``DataLoader`` workers,
and its fallback layer aborts when two threads call it.
"""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numba
import torch
from numba.extending import register_jitable

#: A function that loops call. Division follows IEEE rules instead of raising.
helper = register_jitable(error_model="numpy")

# Rough count of multiply-adds that repay waking a thread, or one more trip through the GIL.
_WORK_PER_SHARE = 1_500_000
# Several shares each, so that a thread that starts late or is preempted does not hold up the rest.
_SHARES_PER_THREAD = 4


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]


@lru_cache(maxsize=1)
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="torch_rtf")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _any_strides(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return numba.types.UniTuple(_any_strides(argument[0]), len(argument))
    kind = numba.typeof(argument)
    return kind.copy(layout="A") if isinstance(kind, numba.types.Array) else kind


class Loop:
    """Wraps ``function(start, stop, *arguments)``, which handles units ``start`` to ``stop``.

    It is compiled on first use for each dtype of its first array, whatever the strides.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        # Numba's cache watches only the function's own file; the name makes it follow the helpers.
        function.__qualname__ += f"_{_source_digest()}"
        self._dispatcher = numba.njit(function, nogil=True, cache=True, error_model="numpy")
        self._compiled: dict[tuple[Any, ...], Callable[..., None]] = {}

    def _compile(self, arguments: tuple[Any, ...]) -> Callable[..., None]:
        key = (arguments[0].dtype, *(len(each) for each in arguments if type(each) is tuple))
        if key not in self._compiled:
            signature = tuple(map(_any_strides, (0, 0, *arguments)))
            self._compiled[key] = self._dispatcher.compile(signature)
        return self._compiled[key]

    def __call__(self, units: int, work: int, *arguments: Any) -> None:
        """Run ``units`` independent units that take about ``work`` multiply-adds in all."""
        run = self._compile(arguments)
        threads = torch.get_num_threads()
        shares = min(units, work // _WORK_PER_SHARE, threads * _SHARES_PER_THREAD)
        if threads == 1 or shares < 2:
            run(0, units, *arguments)
            return
        waiting = iter(range(shares))

        def drain() -> None:
            for share in waiting:
                run(units * share // shares, units * (share + 1) // shares, *arguments)

        helpers = [_pool(threads - 1).submit(drain) for _ in range(min(threads, shares) - 1)]
        drain()
        for future in helpers:
            if not future.cancel():
                future.result()
