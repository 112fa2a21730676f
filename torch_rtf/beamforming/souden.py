"""MVDR without an RTF (Souden, Benesty and Affes, 2010)."""

from dataclasses import dataclass

from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.batching import match_batch
from torch_rtf.beamforming.filtering import apply_beamforming
from torch_rtf.beamforming.method import Method, Statistics
from torch_rtf.beamforming.reference import ReferencedLayer, pass_references
from torch_rtf.checks import batch_shape, check_reference
from torch_rtf.numerics import (
    DEFAULT_LOADING,
    is_negligible,
    load_diagonal,
    scale,
    trace,
    unit_gain,
)


def souden_filters(psd_s: Tensor, psd_n: Tensor, loading: float) -> Tensor:
    """:func:`mvdr_weights_souden` with a column for each reference: ``(..., channel, channel)``."""
    noise = load_diagonal(psd_n, loading)
    ratio = kernels.hermitian_solve(noise.matrices, scale(psd_s, unit_gain(trace(psd_s))[0]))
    total = trace(ratio)
    is_empty = is_negligible(total) | noise.is_empty
    return pass_references(scale(ratio, total.masked_fill(is_empty, 1).reciprocal()), is_empty)


def mvdr_weights_souden(
    psd_s: Tensor, psd_n: Tensor, reference_channel: int = 0, *, loading: float = DEFAULT_LOADING
) -> Tensor:
    """Φn⁻¹ Φs e_ref / tr(Φn⁻¹ Φs), which is MVDR when the speech covariance has rank one.

    Args:
        psd_s: ``(..., freq, channel, channel)``, of the speech.
        psd_n: The same for the noise.
        reference_channel: The microphone whose speech is estimated. It passes through where
            either covariance is zero.
        loading: Added to the diagonal of ``psd_n``, relative to its mean.

    Returns:
        ``(..., freq, channel)``
    """
    psd_s, psd_n = match_batch(batch_shape(psd_s=psd_s, psd_n=psd_n), psd_s, psd_n)
    return souden_filters(psd_s, psd_n, loading)[
        ..., check_reference(reference_channel, psd_s.shape[-1])
    ]


class SoudenMVDR(ReferencedLayer):
    """:func:`mvdr_weights_souden`, applied to a specgram: wᴴx for w = Φn⁻¹ Φs e_ref / tr(Φn⁻¹ Φs).

    Args:
        reference_channel: The microphone whose speech is estimated.
        loading: Added to the diagonal of ``psd_n``, relative to its mean.
    """

    def forward(
        self, specgram: Tensor, psd_s: Tensor, psd_n: Tensor, *, lengths: Tensor | None = None
    ) -> Tensor:
        """Beamform.

        Args:
            specgram: ``(..., channel, freq, time)``
            psd_s: ``(..., freq, channel, channel)``, of the speech.
            psd_n: The same for the noise.
            lengths: ``(...)``, the valid frames. The output is zero after them.

        Returns:
            ``(..., freq, time)``
        """
        batch_shape(specgram=specgram, psd_s=psd_s, psd_n=psd_n)
        weights = mvdr_weights_souden(psd_s, psd_n, self.reference_channel, loading=self.loading)
        return apply_beamforming(weights, specgram, lengths=lengths)


@dataclass(frozen=True)
class SoudenMethod(Method):
    """``beamformer="souden"``"""

    def filters(self, statistics: Statistics) -> Tensor:
        """:func:`souden_filters`, ``(..., freq, channel, channel)``."""
        return souden_filters(statistics.psd_s, statistics.psd_n, statistics.loading)
