"""Compiling serial loops once, and sharing their ranges between threads."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import torch
from numba.extending import register_jitable

from torch_rtf.kernels.cpu.threads import run_together

#: A function that loops call. Division follows IEEE rules instead of raising.
helper = register_jitable(error_model="numpy")
#: A helper for the body of a hot loop.
inlined = register_jitable(error_model="numpy", forceinline=True)

# Rough count of multiply-adds that repay waking a thread, or one more trip through the GIL.
_WORK_PER_SHARE = 1_500_000
# Several shares each, so that a thread that starts late or is preempted does not hold up the rest.
_SHARES_PER_THREAD = 4


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]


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

        run_together(drain, min(threads, shares))
