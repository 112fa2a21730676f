"""Making a covariance safe to invert, at any signal level."""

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


def load_diagonal(psd: Tensor, loading: float) -> Loaded:
    """Scale to a mean diagonal of 1, then add ``loading`` to the diagonal."""
    power = trace(psd) / psd.shape[-1]
    gain, is_empty = unit_gain(power)
    matrices = scale(psd, gain)
    load = power * gain * effective_loading(loading, psd.dtype) + is_empty
    matrices.diagonal(0, -2, -1).real.add_(load.unsqueeze(-1))
    return Loaded(matrices, gain, is_empty)
