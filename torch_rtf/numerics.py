"""Arithmetic that holds at any signal level: loading, traces, precision, power and padding."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from torch_rtf.checks import check_number

#: About a hundred times complex64's rounding, so that a singular covariance stays definite.
DEFAULT_LOADING = 1e-5


class Loaded(NamedTuple):
    matrices: Tensor  #: definite, with a mean diagonal near 1; the identity where ``is_empty``
    gain: Tensor  #: what the covariance was multiplied by; a constant to autograd
    is_empty: Tensor


def negligible_power(dtype: torch.dtype) -> float:
    """Below this, underflow has eaten a power's digits."""
    limits = torch.finfo(dtype)
    return limits.tiny / limits.eps


def is_negligible(power: Tensor) -> Tensor:
    """NaN is not negligible, so it is never passed off as silence."""
    return power < negligible_power(power.dtype)


def negligible_weight(dtype: torch.dtype) -> float:
    """A mask whose sum over time is below this is empty: its gradient could overflow."""
    return torch.finfo(dtype).tiny ** 0.5


def effective_loading(loading: float, dtype: torch.dtype) -> float:
    """Less than a rounding error would leave a singular matrix singular."""
    return max(check_number("loading", loading, 0), torch.finfo(dtype).eps)


def scale(values: Tensor, factors: Tensor) -> Tensor:
    """Complex ``values`` times real ``factors``, one for each index of their leading axes.

    Several times faster than ``*``, which makes the factors complex and does not vectorise.
    """
    pairs = torch.view_as_real(values.resolve_conj())
    factors = factors.reshape(factors.shape + (1,) * (pairs.ndim - factors.ndim))
    return torch.view_as_complex(pairs * factors)


def unit_gain(power: Tensor) -> tuple[Tensor, Tensor]:
    """1 / power, or 0 where it is negligible, and where that is.

    The gain is detached. Callers' results do not depend on it, so their derivatives stay exact.
    """
    power = power.detach()
    is_empty = is_negligible(power)
    return power.reciprocal().masked_fill(is_empty, 0), is_empty


def trace(psd: Tensor) -> Tensor:
    """The real part of the trace."""
    return psd.diagonal(0, -2, -1).real.sum(-1)


def outer(left: Tensor, right: Tensor) -> Tensor:
    """left rightᴴ, for vectors along the last axis."""
    return left.unsqueeze(-1) * right.conj().unsqueeze(-2)


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """A v. For many small matrices this is faster than ``matmul``."""
    return (matrices * vectors.unsqueeze(-2)).sum(-1)


def load_diagonal(psd: Tensor, loading: float) -> Loaded:
    """Scale to a mean diagonal of 1, then add ``loading`` to the diagonal."""
    power = trace(psd) / psd.shape[-1]
    gain, is_empty = unit_gain(power)
    matrices = scale(psd, gain)
    load = power * gain * effective_loading(loading, psd.dtype) + is_empty
    matrices.diagonal(0, -2, -1).real.add_(load.unsqueeze(-1))
    return Loaded(matrices, gain, is_empty)


_REAL = {torch.complex64: torch.float32, torch.complex128: torch.float64}


def real_dtype(like: Tensor) -> torch.dtype:
    """``dtype.to_real``, which the compiler cannot trace."""
    return _REAL.get(like.dtype, like.dtype)


def no_autocast(like: Tensor) -> AbstractContextManager[object]:
    kind = like.device.type
    is_on = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if is_on else nullcontext()


def _is_rounded(is_cuda: bool) -> bool:
    """Whether float32 products would run in TF32 or bfloat16."""
    backend = torch.backends.cuda if is_cuda else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("tf32", "bf16")


# What torch.compiler.assume_constant_result does, without its second-long import.
_is_rounded._dynamo_marked_constant = True  # type: ignore[attr-defined]


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right``, in double precision where single precision would be cut short."""
    if _is_rounded(left.is_cuda):
        wide = torch.promote_types(left.dtype, torch.float64)
        return (left.to(wide) @ right.to(wide)).to(left.dtype)
    with no_autocast(left):
        return left @ right


def channel_power(specgram: Tensor) -> Tensor:
    """``(..., freq, time)``, summed over the channels."""
    squares = torch.view_as_real(specgram.resolve_conj().mT).square().sum(-4)
    return (squares[..., 0] + squares[..., 1]).mT


def length_mask(lengths: Tensor, size: int, like: Tensor) -> Tensor:
    """Marks the first ``lengths`` of ``size`` steps on the last axis of ``like``.

    The axes of ``lengths`` are the leading ones of ``like``.
    """
    lengths = lengths.to(like.device).reshape(*lengths.shape, *[1] * (like.ndim - lengths.ndim))
    return torch.arange(size, device=like.device) < lengths


def zero_padding(steps: Tensor, lengths: Tensor | None) -> Tensor:
    """Zero from ``lengths`` on along the last axis, whatever the padding held."""
    if lengths is None:
        return steps
    return steps.where(length_mask(lengths, steps.shape[-1], steps), 0)
