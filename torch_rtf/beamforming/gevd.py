"""Relative transfer functions by generalised eigendecomposition (Sofer et al., eq. 4-6)."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.batching import match_batch
from torch_rtf.beamforming.estimator import RTFEstimate
from torch_rtf.beamforming.loading import (
    DEFAULT_LOADING,
    LoadedPSD,
    is_negligible,
    load_diagonal,
    trace,
)
from torch_rtf.beamforming.reference import ReferencedLayer, one_hot, pass_reference
from torch_rtf.checks import batch_shape, check_reference


class _Source(NamedTuple):
    """The source that stands out most from the noise."""

    pair: kernels.Eigenpair  #: against ``noise.matrices``
    noise: LoadedPSD
    is_empty: Tensor  #: where either covariance holds nothing


def _find_source(psd_x: Tensor, psd_n: Tensor, loading: float) -> _Source:
    noise = load_diagonal(psd_n, loading)
    pair = kernels.principal_eigenpair(psd_x, noise.matrices)
    return _Source(pair, noise, is_negligible(pair.value) | noise.is_empty)


def _check_and_find_source(
    psd_x: Tensor, psd_n: Tensor | None, reference_channel: int, loading: float
) -> _Source:
    batch = batch_shape(psd_x=psd_x, psd_n=psd_n)
    channels = psd_x.shape[-1]
    check_reference(reference_channel, channels)
    if psd_n is None:
        psd_n = torch.eye(channels, dtype=psd_x.dtype, device=psd_x.device).expand_as(psd_x)
    return _find_source(*match_batch(batch, psd_x, psd_n), loading)


def _direction(source: _Source, reference: int) -> Tensor:
    """a = Φn φ. Empty bins take φ = e_ref, for which MVDR passes the reference channel."""
    fallback = source.noise.matrices[..., reference]
    return torch.where(source.is_empty.unsqueeze(-1), fallback, source.pair.dual)


def _relative(direction: Tensor, reference: int) -> tuple[Tensor, Tensor]:
    """The RTF, and the entry it was divided by. A reference that hears nothing gives e_ref and 1."""
    pivot = direction[..., reference, None]
    # The direction's norm lies between the roots of the loading and of the channel count.
    is_deaf = pivot.detach().abs() < torch.finfo(pivot.dtype).eps ** 1.5
    pivot = pivot.masked_fill(is_deaf, 1)
    rtf = direction * pivot.reciprocal().masked_fill(is_deaf, 0)
    return rtf.masked_fill(one_hot(reference, rtf), 1), pivot


def _confidence(source: _Source, psd_x: Tensor, has_noise_psd: bool) -> Tensor:
    power = source.pair.value.masked_fill(source.is_empty, 1)
    if has_noise_psd:
        noise_power = source.noise.gain.masked_fill(source.is_empty, 1).reciprocal()
    else:
        noise_power = (trace(psd_x) - power) / max(psd_x.shape[-1] - 1, 1)
    return (1 - noise_power / power).clamp(0, 1).masked_fill(source.is_empty, 0)


def gevd_mvdr_weights(psd_x: Tensor, psd_n: Tensor, reference: int, *, loading: float) -> Tensor:
    """MVDR weights for the GEVD's RTF, from covariances of one shape and dtype.

    With a = Φn φ and φᴴ Φn φ = 1, the weights Φn⁻¹ a conj(a_ref) / (aᴴ Φn⁻¹ a) are φ conj(a_ref):
    no further solve, and no division.
    """
    pair, _, is_empty = _find_source(psd_x, psd_n, loading)
    return pass_reference(pair.vector * pair.dual[..., reference, None].conj(), is_empty, reference)


def rtf_gevd(
    psd_x: Tensor,
    psd_n: Tensor | None = None,
    reference_channel: int = 0,
    *,
    loading: float = DEFAULT_LOADING,
) -> Tensor:
    """The relative transfer function of the source that stands out most from the noise.

    Args:
        psd_x: ``(..., freq, channel, channel)``, of the mixture or of the speech.
        psd_n: The same for the noise. Without it, this is a plain eigendecomposition.
        reference_channel: The microphone that the RTF is relative to.
        loading: Added to the diagonal of ``psd_n``, relative to its mean.

    Returns:
        ``(..., freq, channel)``, 1 at the reference channel. Where either covariance is zero, it
        is the RTF for which MVDR passes the reference channel.
    """
    source = _check_and_find_source(psd_x, psd_n, reference_channel, loading)
    return _relative(_direction(source, reference_channel), reference_channel)[0]


class GEVD(ReferencedLayer):
    """:func:`rtf_gevd` as a layer that also gives a steering vector and a confidence.

    The confidence is 1 - 1/μ for the top eigenvalue μ: the share of the beamformed mixture's
    power that is not noise. Without ``psd_n``, the minor eigenvalues' mean stands for the noise.
    """

    def forward(self, psd_x: Tensor, psd_n: Tensor | None = None) -> RTFEstimate:
        source = _check_and_find_source(psd_x, psd_n, self.reference_channel, self.loading)
        direction = _direction(source, self.reference_channel)
        rtf, pivot = _relative(direction, self.reference_channel)
        aligned = direction * pivot.conj()
        energy = torch.view_as_real(aligned).square().sum((-2, -1))
        steering = kernels.scale(aligned, energy.rsqrt())
        return RTFEstimate(rtf, steering, _confidence(source, psd_x, psd_n is not None))
