"""Which implementation of a primitive runs."""

import os
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from torch import Tensor

SWITCH = "TORCH_RTF_BACKEND"

#: The most channels that each back end's loops take. Past them, BLAS or the registers win.
_MOST_CHANNELS = {"numba": 192, "triton": 64}


@cache
def _loops(backend: str) -> ModuleType:
    return import_module(f"torch_rtf.kernels.{'cpu' if backend == 'numba' else 'cuda'}")


@cache
def _triton_works() -> bool:
    if not find_spec("triton"):
        return False
    try:
        import_module("triton.runtime").driver.active.get_current_target()
    except Exception as error:  # it builds its driver with the system's C compiler
        warnings.warn(f"Triton cannot run ({error}), so torch_rtf will be slower.", stacklevel=1)
        return False
    return True


def _check_forced(backend: str, first: Tensor, channels: int) -> None:
    if backend not in _MOST_CHANNELS:
        raise ValueError(f"{SWITCH} is {backend!r}. Set it to auto, torch, numba or triton.")
    is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if not (first.is_cpu if backend == "numba" else first.is_cuda or is_interpreted):
        raise RuntimeError(f"{SWITCH}={backend} cannot run on {first.device}.")
    if channels > _MOST_CHANNELS[backend]:
        limit = _MOST_CHANNELS[backend]
        raise RuntimeError(f"{SWITCH}={backend} takes at most {limit} channels, not {channels}.")


def loops_for(primitive: str, first: Tensor, channels: int) -> Callable[..., None] | None:
    """The tuned loops for a call with this first argument, or ``None`` for the torch definition."""
    backend = os.environ.get(SWITCH) or "auto"
    if backend == "auto":
        backend = "numba" if first.is_cpu else "triton" if first.is_cuda and _triton_works() else ""
        if channels > _MOST_CHANNELS.get(backend, -1):
            return None
    elif backend == "torch":
        return None
    else:
        _check_forced(backend, first, channels)
    # The ops that Triton lacks are made of FFTs, elementwise steps and the other primitives.
    return getattr(_loops(backend), primitive, None)
