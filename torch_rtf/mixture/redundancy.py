"""Which microphones add nothing to the others."""

from torch import Tensor

from torch_rtf import kernels
from torch_rtf.numerics import load_diagonal

# Relative to the channels' mean power.
_LEAST_NOVELTY, _LOADING = 1e-5, 1e-6


def is_redundant(psd: Tensor) -> Tensor:
    """``(..., channel)``: whether in all bins a microphone is dead, or a sum of those before it.

    ``psd`` is ``(..., freq, channel, channel)``. In silence none is redundant.
    """
    matrices, _, is_empty = load_diagonal(psd.detach(), 0.0)
    pooled = load_diagonal((matrices * ~is_empty[..., None, None]).sum(-3), _LOADING).matrices
    return kernels.cholesky_factors(pooled)[0].diagonal(0, -2, -1).real.square() < _LEAST_NOVELTY
