"""Making a covariance safe to invert, at any signal level."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.checks import check_number

#: About a hundred times complex64's rounding, so that a singular covariance stays definite.
DEFAULT_LOADING = 1e-5


class LoadedPSD(NamedTuple):
    matrices: Tensor  #: definite, with a mean diagonal near 1; the identity where ``is_empty``
    gain: Tensor  #: what the covariance was multiplied by; a constant to autograd
    is_empty: Tensor


def is_negligible(power: Tensor) -> Tensor:
    """Where a power is so small that underflow has eaten its digits. NaN is not negligible."""
    limits = torch.finfo(power.dtype)
    return power < limits.tiny / limits.eps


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


def load_diagonal(psd: Tensor, loading: float) -> LoadedPSD:
    """Scale to a mean diagonal of 1, then add ``loading`` to the diagonal."""
    # Less than a rounding error would leave a singular matrix singular.
    loading = max(check_number("loading", loading, 0), torch.finfo(psd.dtype).eps)
    power = trace(psd) / psd.shape[-1]
    gain, is_empty = unit_gain(power)
    matrices = kernels.scale(psd, gain)
    load = torch.addcmul(is_empty, power, gain, value=loading)
    matrices.diagonal(0, -2, -1).real.add_(load.unsqueeze(-1))
    return LoadedPSD(matrices, gain, is_empty)
