"""Compiling serial loops once, on first use."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.extending import intrinsic, register_jitable

from torch_rtf.kernels.cpu.threads import share_out

#: A function that loops call. Division follows IEEE rules instead of raising. It only borrows its
#: arrays, so it does without reference counting, whose atomic updates would stall the pipeline.
helper = register_jitable(error_model="numpy", _nrt=False, forceinline=False)
#: A helper for the body of a hot loop.
inlined = register_jitable(error_model="numpy", _nrt=False, forceinline=True)


@intrinsic
def stay_out_of_line(context: Any) -> Any:
    """Keeps the calling helper a function. Inlined, each address in it becomes a loop counter."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return numba.types.none(), lower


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
        self._dispatcher = numba.njit(function, nogil=True, error_model="numpy")
        # With no folder that can be written to, each process compiles afresh.
        with suppress(RuntimeError):
            self._dispatcher.enable_caching()
        self._compiled: dict[tuple[Any, ...], Callable[..., None]] = {}

    def _compile(self, arguments: tuple[Any, ...]) -> Callable[..., None]:
        key = (arguments[0].dtype, *(len(each) for each in arguments if type(each) is tuple))
        if key not in self._compiled:
            signature = tuple(map(_any_strides, (0, 0, *arguments)))
            self._compiled[key] = self._dispatcher.compile(signature)
        return self._compiled[key]

    def __call__(self, units: int, work: int, *arguments: Any) -> None:
        """Run ``units`` independent units that take about ``work`` multiply-adds in all."""
        share_out(self._compile(arguments), units, work, *arguments)
