"""From masks to a beamformed signal in one layer."""

from torch import Tensor

from torch_rtf.beamforming.batching import Folding
from torch_rtf.beamforming.covariance import masked_psds
from torch_rtf.beamforming.estimator import RTFEstimator
from torch_rtf.beamforming.filtering import filter_folded
from torch_rtf.beamforming.gevd import gevd_mvdr_weights
from torch_rtf.beamforming.loading import DEFAULT_LOADING, is_negligible, trace
from torch_rtf.beamforming.mvdr import mvdr_weights_rtf
from torch_rtf.beamforming.reference import ReferencedLayer, pass_reference
from torch_rtf.beamforming.souden import mvdr_weights_souden
from torch_rtf.checks import batch_shape, check_reference, check_tensor

_BEAMFORMERS = {"mvdr": gevd_mvdr_weights, "souden": mvdr_weights_souden}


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
        check_tensor("mask_s", mask_s)
        check_tensor("mask_n", mask_n)
        batch = batch_shape(specgram=specgram, mask_s=mask_s, mask_n=mask_n, lengths=lengths)
        check_reference(self.reference_channel, specgram.shape[-3])
        folding = Folding(batch, specgram, lengths)
        return filter_folded(folding, self._weights(*masked_psds(folding, [mask_s, mask_n])))

    def _weights(self, psd_s: Tensor, psd_n: Tensor) -> Tensor:
        reference = self.reference_channel
        if self.estimator is None:
            return _BEAMFORMERS[self.beamformer](psd_s, psd_n, reference, loading=self.loading)
        steering = self.estimator(psd_s, psd_n).steering
        weights = mvdr_weights_rtf(steering, psd_n, reference, loading=self.loading)
        return pass_reference(weights, is_negligible(trace(psd_s)), reference)
