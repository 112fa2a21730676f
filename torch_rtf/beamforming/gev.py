"""The maximum-SNR beamformer with blind analytic normalisation (Warsitz and Haeb-Umbach, 2007)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.batching import match_batch
from torch_rtf.beamforming.method import Method, Statistics
from torch_rtf.beamforming.reference import pass_references
from torch_rtf.checks import batch_shape, check_reference
from torch_rtf.numerics import DEFAULT_LOADING, scale


def gev_filters(psd_s: Tensor, psd_n: Tensor, loading: float) -> Tensor:
    """:func:`gev_weights` with a column for each reference: ``(..., channel, channel)``."""
    pair = kernels.principal_eigenpair(psd_s, psd_n, loading)
    power = torch.view_as_real(pair.steering).square().sum(-1)
    mean = power.mean(-1, keepdim=True)
    # The floor keeps the phase's gradient bounded where a microphone hears nothing.
    phases = scale(pair.steering.conj(), (mean / (power + 1e-8 * mean)).sqrt())
    return pass_references(pair.vector.unsqueeze(-1) * phases.unsqueeze(-2), pair.value == 0)


def gev_weights(
    psd_s: Tensor, psd_n: Tensor, reference_channel: int = 0, *, loading: float = DEFAULT_LOADING
) -> Tensor:
    """Weights that maximise the SNR, scaled by blind analytic normalisation.

    w = φ √(φᴴ Φn Φn φ / C) / (φᴴ Φn φ), for the top solution of Φs φ = μ Φn φ and C microphones.

    Args:
        psd_s: ``(..., freq, channel, channel)``, of the speech.
        psd_n: The same for the noise.
        reference_channel: The microphone whose phase the speech keeps. It passes through where
            either covariance is zero.
        loading: Added to the diagonal of ``psd_n``, relative to its mean.

    Returns:
        ``(..., freq, channel)``
    """
    psd_s, psd_n = match_batch(batch_shape(psd_s=psd_s, psd_n=psd_n), psd_s, psd_n)
    return gev_filters(psd_s, psd_n, loading)[
        ..., check_reference(reference_channel, psd_s.shape[-1])
    ]


@dataclass(frozen=True)
class GEVMethod(Method):
    """``beamformer="gev"``"""

    def filters(self, statistics: Statistics) -> Tensor:
        """:func:`gev_filters`, ``(..., freq, channel, channel)``."""
        return gev_filters(statistics.psd_s, statistics.psd_n, statistics.loading)
