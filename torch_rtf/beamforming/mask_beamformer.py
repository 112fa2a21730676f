"""From masks to a beamformed signal in one layer."""

from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.batching import conform, signal_and_lengths
from torch_rtf.beamforming.covariance import weighted_mean
from torch_rtf.beamforming.estimator import RTFEstimator
from torch_rtf.beamforming.mvdr import mvdr_weights_rtf
from torch_rtf.beamforming.reference import ReferencedLayer, pass_reference
from torch_rtf.beamforming.souden import mvdr_weights_souden
from torch_rtf.checks import batch_shape, check_reference
from torch_rtf.kernels.loading import DEFAULT_LOADING, is_negligible, trace

_BEAMFORMERS = ("mvdr", "souden")


class MaskBeamformer(ReferencedLayer):
    """Covariances from a speech and a noise mask, then an RTF, then MVDR.

    Args:
        reference_channel: The microphone whose speech is estimated. It passes through in bins
            that are silent or where either mask is empty.
        estimator: Gives the steering vector from the two covariances. The default is GEVD.
        beamformer: ``"mvdr"``, or ``"souden"`` for the form that needs no RTF.
        loading: Added to the noise covariance's diagonal, relative to its mean.
    """

    def __init__(
        self,
        reference_channel: int = 0,
        *,
        estimator: RTFEstimator | None = None,
        beamformer: str = "mvdr",
        loading: float = DEFAULT_LOADING,
    ) -> None:
        super().__init__(reference_channel, loading=loading)
        if beamformer not in _BEAMFORMERS:
            raise ValueError(f"beamformer is {beamformer!r}. Choose from {list(_BEAMFORMERS)}.")
        if estimator is not None and beamformer == "souden":
            raise ValueError("Souden's beamformer uses no RTF. Leave the estimator out.")
        self.estimator = estimator
        self.beamformer = beamformer

    def forward(
        self, specgram: Tensor, mask_s: Tensor, mask_n: Tensor, *, lengths: Tensor | None = None
    ) -> Tensor:
        """Beamform.

        Args:
            specgram: ``(..., channel, freq, time)``
            mask_s: ``(..., freq, time)``, not negative, large where there is speech.
            mask_n: The same for the noise.
            lengths: ``(...)``, the valid frames. The output is zero after them.

        Returns:
            ``(..., freq, time)``
        """
        batch = batch_shape(specgram=specgram, mask_s=mask_s, mask_n=mask_n, lengths=lengths)
        check_reference(self.reference_channel, specgram.shape[-3])
        signal, lengths = signal_and_lengths(batch, specgram, lengths)
        masks = [conform(mask, batch, signal.dtype.to_real()) for mask in (mask_s, mask_n)]
        weights = self._weights(*kernels.outer_sums(signal, masks, lengths))
        return kernels.beamform(signal, conform(weights, batch, signal.dtype), lengths)

    def _weights(self, sums: list[Tensor], totals: list[Tensor]) -> Tensor:
        reference, loading = self.reference_channel, self.loading
        if self.estimator is None and self.beamformer == "mvdr":
            # These weights do not depend on either covariance's scale, so the sums will do.
            return kernels.principal_eigenpair(sums[0], sums[1], loading, reference, totals).weights
        psd_s, psd_n = map(weighted_mean, sums, totals)
        if self.estimator is None:
            return mvdr_weights_souden(psd_s, psd_n, reference, loading=loading)
        steering = self.estimator(psd_s, psd_n).steering
        weights = mvdr_weights_rtf(steering, psd_n, reference, loading=loading)
        return pass_reference(weights, is_negligible(trace(psd_s)), reference)
