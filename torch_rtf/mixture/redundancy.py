"""Which microphones add nothing to the others."""

from torch import Tensor

from torch_rtf import kernels
from torch_rtf.numerics import load_diagonal, scale, trace, unit_gain

# Relative to the channels' mean power.
_LEAST_NOVELTY, _LOADING = 1e-5, 1e-6


def is_redundant(psd: Tensor) -> Tensor:
    """``(..., channel)``: whether in all bins a microphone is dead, or a sum of those before it.

    ``psd`` is ``(..., freq, channel, channel)``. In silence none is redundant.
    """
    gain, _ = unit_gain(trace(psd))
    pooled = load_diagonal(scale(psd.detach(), gain).sum(-3), _LOADING).matrices
    return kernels.cholesky_factors(pooled)[0].diagonal(0, -2, -1).real.square() < _LEAST_NOVELTY
