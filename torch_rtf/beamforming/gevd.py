"""Relative transfer functions by generalised eigendecomposition (Sofer et al., eq. 4-6)."""

from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.batching import match_batch
from torch_rtf.beamforming.estimator import RTFEstimate, unit_norm
from torch_rtf.beamforming.reference import ReferencedLayer
from torch_rtf.checks import batch_shape, check_reference
from torch_rtf.numerics import DEFAULT_LOADING, trace


def _solve(
    psd_x: Tensor, psd_n: Tensor | None, reference_channel: int, loading: float
) -> kernels.Eigenpair:
    batch = batch_shape(psd_x=psd_x, psd_n=psd_n, optional=("psd_n",))
    channels = psd_x.shape[-1]
    reference = check_reference(reference_channel, channels)
    if psd_n is None:
        psd_n = kernels.identity_like(psd_x)
    return kernels.principal_eigenpair(*match_batch(batch, psd_x, psd_n), loading, reference)


def _confidence(pair: kernels.Eigenpair, psd_x: Tensor, has_noise_psd: bool) -> Tensor:
    if has_noise_psd:
        return 1 - (pair.value * pair.gain).clamp(min=1).reciprocal()
    is_empty = pair.value == 0
    total = trace(psd_x) / pair.value.masked_fill(is_empty, 1)
    return (1 - (total - 1) / max(psd_x.shape[-1] - 1, 1)).clamp(0, 1).masked_fill(is_empty, 0)


def rtf_gevd(
    psd_x: Tensor,
    psd_n: Tensor | None = None,
    reference_channel: int = 0,
    *,
    loading: float = DEFAULT_LOADING,
) -> Tensor:
    """The relative transfer function of the source that stands out most from the noise.

    h = Φn φ / (Φn φ)_ref, for the solution of Φx φ = μ Φn φ with the largest μ, as in Sofer et al.
    (2021), eq. 4-6.

    Args:
        psd_x: ``(..., freq, channel, channel)``, of the mixture or of the speech.
        psd_n: The same for the noise. Without it, this is a plain eigendecomposition.
        reference_channel: The microphone that the RTF is relative to.
        loading: Added to the diagonal of ``psd_n``, relative to its mean.

    Returns:
        ``(..., freq, channel)``, 1 at the reference channel. Where either covariance is zero, it
        is the RTF for which MVDR passes the reference channel.
    """
    return _solve(psd_x, psd_n, reference_channel, loading).rtf


class GEVD(ReferencedLayer):
    """:func:`rtf_gevd` as a layer that also gives a steering vector and a confidence.

    The confidence is 1 - 1/μ for the top eigenvalue μ: the share of the beamformed mixture's
    power that is not noise. Without ``psd_n``, the minor eigenvalues' mean stands for the noise.

    Args:
        reference_channel: The microphone that the RTF is relative to.
        loading: Added to the diagonal of ``psd_n``, relative to its mean.
    """

    def forward(self, psd_x: Tensor, psd_n: Tensor | None = None) -> RTFEstimate:
        """Estimate.

        Args:
            psd_x: ``(..., freq, channel, channel)``, of the mixture or of the speech.
            psd_n: The same for the noise. Without it, this is a plain eigendecomposition.

        Returns:
            ``rtf`` and ``steering`` of ``(..., freq, channel)``, and ``confidence`` of
            ``(..., freq)``.
        """
        pair = _solve(psd_x, psd_n, self.reference_channel, self.loading)
        return RTFEstimate(
            pair.rtf, unit_norm(pair.rtf), _confidence(pair, psd_x, psd_n is not None)
        )
