"""The minimum variance distortionless response beamformer, steered by an RTF (Sofer, eq. 19)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from torch_rtf import kernels
from torch_rtf.beamforming.batching import match_batch
from torch_rtf.beamforming.filtering import apply_beamforming
from torch_rtf.beamforming.method import Statistics, SteeredMethod
from torch_rtf.beamforming.reference import pass_reference
from torch_rtf.checks import batch_shape, check_integer, check_number, check_reference
from torch_rtf.numerics import DEFAULT_LOADING, load_diagonal, scale, unit_gain


def mvdr_weights_rtf(
    rtf: Tensor,
    psd_n: Tensor,
    reference_channel: int | None = None,
    *,
    loading: float = DEFAULT_LOADING,
) -> Tensor:
    """Weights that pass the source undistorted and minimise the noise.

    w = Φn⁻¹ h / (hᴴ Φn⁻¹ h), as in Sofer et al. (2021), eq. 19.

    Args:
        rtf: ``(..., freq, channel)``
        psd_n: ``(..., freq, channel, channel)``
        reference_channel: If given, ``rtf`` may be a steering vector of any scale. The output is
            the source as this microphone hears it, or the microphone itself in empty bins.
        loading: Added to the diagonal of ``psd_n``, relative to its mean.

    Returns:
        ``(..., freq, channel)``, with ``wᴴ rtf = 1``, or ``rtf``'s reference entry if one is given.
    """
    rtf, psd_n = match_batch(batch_shape(rtf=rtf, psd_n=psd_n), rtf, psd_n)
    noise = load_diagonal(psd_n, loading)
    gain, is_zero = unit_gain(torch.view_as_real(rtf.resolve_conj()).abs().amax((-2, -1)))
    steering = scale(rtf, gain)
    direction = kernels.hermitian_solve(noise.matrices, steering.unsqueeze(-1)).squeeze(-1)
    response = torch.linalg.vecdot(steering, direction).real.masked_fill(is_zero, 1)
    if reference_channel is None:
        return scale(direction, gain / response)
    reference = check_reference(reference_channel, rtf.shape[-1])
    weights = direction * (steering[..., reference].conj() / response).unsqueeze(-1)
    return pass_reference(weights, is_zero | noise.is_empty, reference)


class MVDR(nn.Module):
    """:func:`mvdr_weights_rtf`, applied to a specgram: wᴴx for w = Φn⁻¹ h / (hᴴ Φn⁻¹ h).

    Args:
        reference_channel: If given, ``rtf`` may be a steering vector of any scale, and the output
            is the source as this microphone hears it.
        loading: Added to the diagonal of ``psd_n``, relative to its mean.
    """

    def __init__(
        self, reference_channel: int | None = None, *, loading: float = DEFAULT_LOADING
    ) -> None:
        super().__init__()
        if reference_channel is not None:
            reference_channel = check_integer("reference_channel", reference_channel, 0)
        self.reference_channel = reference_channel
        self.loading = check_number("loading", loading, 0)

    def forward(
        self, specgram: Tensor, rtf: Tensor, psd_n: Tensor, *, lengths: Tensor | None = None
    ) -> Tensor:
        """Beamform.

        Args:
            specgram: ``(..., channel, freq, time)``
            rtf: ``(..., freq, channel)``
            psd_n: ``(..., freq, channel, channel)``, of the noise.
            lengths: ``(...)``, the valid frames. The output is zero after them.

        Returns:
            ``(..., freq, time)``
        """
        batch_shape(specgram=specgram, rtf=rtf, psd_n=psd_n)
        weights = mvdr_weights_rtf(rtf, psd_n, self.reference_channel, loading=self.loading)
        return apply_beamforming(weights, specgram, lengths=lengths)

    def extra_repr(self) -> str:
        return f"reference_channel={self.reference_channel}, loading={self.loading}"


@dataclass(frozen=True)
class MVDRMethod(SteeredMethod):
    """``beamformer="mvdr"``"""

    def steer(self, steering: Tensor, statistics: Statistics) -> Tensor:
        """:func:`mvdr_weights_rtf`, ``(..., freq, channel)``."""
        return mvdr_weights_rtf(steering, statistics.psd_n, loading=statistics.loading)

    def fused_weights(
        self, sums: list[Tensor], totals: list[Tensor], loading: float, reference: int
    ) -> Tensor:
        """GEVD and MVDR in one kernel. Neither covariance's scale matters, so the sums will do."""
        return kernels.principal_eigenpair(sums[0], sums[1], loading, reference, totals).weights
