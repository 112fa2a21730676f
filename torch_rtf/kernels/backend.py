"""Which implementation of a primitive runs."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType

from torch import Tensor

SWITCH = "TORCH_RTF_BACKEND"


@cache
def _numba_loops() -> ModuleType:
    return import_module("torch_rtf.kernels.cpu")


def loops_for(primitive: str, first_argument: Tensor) -> Callable[..., None] | None:
    """The tuned loops for this call, or ``None`` for the torch definition."""
    forced = os.environ.get(SWITCH) or "auto"
    if forced not in ("auto", "torch", "numba"):
        raise ValueError(f"{SWITCH} is {forced!r}. Set it to auto, torch or numba.")
    if forced == "numba" and not first_argument.is_cpu:
        raise RuntimeError(
            f"{SWITCH}=numba runs on the CPU, but the tensors are on {first_argument.device}."
        )
    if forced == "torch" or not first_argument.is_cpu:
        return None
    return getattr(_numba_loops(), primitive)
