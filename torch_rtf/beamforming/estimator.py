"""What an estimator of relative transfer functions takes and returns."""

from typing import NamedTuple, Protocol

from torch import Tensor


class RTFEstimate(NamedTuple):
    rtf: Tensor  #: ``(..., freq, channel)``, 1 at the reference channel
    steering: Tensor  #: the same direction with unit norm, and real at the reference channel
    confidence: Tensor  #: ``(..., freq)``, from 0 to 1


class RTFEstimator(Protocol):
    """Anything that ``MaskBeamformer`` can steer by."""

    def __call__(self, psd_x: Tensor, psd_n: Tensor) -> RTFEstimate:
        """Both covariances are ``(..., freq, channel, channel)`` weighted means."""
        ...
