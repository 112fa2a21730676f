"""The multichannel Wiener filter with a speech distortion weight (Spriet et al., 2004)."""

from dataclasses import dataclass

from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.batching import match_batch
from torch_rtf.beamforming.method import Method, Statistics
from torch_rtf.beamforming.reference import pass_references
from torch_rtf.checks import batch_shape, check_number, check_reference
from torch_rtf.numerics import DEFAULT_LOADING, is_negligible, load_diagonal, scale, trace


def wiener_filters(psd_s: Tensor, psd_n: Tensor, noise_weight: float, loading: float) -> Tensor:
    """:func:`wiener_weights` with a column for each reference: ``(..., channel, channel)``."""
    both = load_diagonal(psd_s + noise_weight * psd_n, loading)
    filters = kernels.hermitian_solve(both.matrices, scale(psd_s, both.gain))
    return pass_references(filters, is_negligible(trace(psd_s)) | is_negligible(trace(psd_n)))


def wiener_weights(
    psd_s: Tensor,
    psd_n: Tensor,
    reference_channel: int = 0,
    *,
    noise_weight: float = 1.0,
    loading: float = DEFAULT_LOADING,
) -> Tensor:
    """Weights that trade the speech's distortion against the noise: (Φs + μ Φn)⁻¹ Φs e_ref.

    Args:
        psd_s: ``(..., freq, channel, channel)``, of the speech.
        psd_n: The same for the noise.
        reference_channel: The microphone whose speech is estimated. It passes through where
            either covariance is zero.
        noise_weight: μ. A larger one removes more noise, and more speech.
        loading: Added to the diagonal of Φs + μ Φn, relative to its mean.

    Returns:
        ``(..., freq, channel)``
    """
    psd_s, psd_n = match_batch(batch_shape(psd_s=psd_s, psd_n=psd_n), psd_s, psd_n)
    filters = wiener_filters(psd_s, psd_n, check_number("noise_weight", noise_weight, 0), loading)
    return filters[..., check_reference(reference_channel, psd_s.shape[-1])]


@dataclass(frozen=True)
class WienerMethod(Method):
    """``beamformer="wiener"``"""

    noise_weight: float = 1.0  #: μ

    def __post_init__(self) -> None:
        object.__setattr__(self, "noise_weight", check_number("noise_weight", self.noise_weight, 0))

    def filters(self, statistics: Statistics) -> Tensor:
        """:func:`wiener_filters`, ``(..., freq, channel, channel)``."""
        return wiener_filters(
            statistics.psd_s, statistics.psd_n, self.noise_weight, statistics.loading
        )
