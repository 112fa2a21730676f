"""What ``MaskBeamformer`` asks of a beamformer. Its table lists those that there are."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.estimator import RTFEstimator
from torch_rtf.beamforming.reference import pass_references
from torch_rtf.numerics import is_negligible, trace


class Observation(NamedTuple):
    """The frames behind a pair of covariances. A stream has none to give."""

    specgram: Tensor  #: ``(..., channel, freq, time)``, as the caller gave it
    frames: Tensor  #: from :meth:`Method.frames`, without the batch axes that only masks span
    mask_s: Tensor  #: ``(..., freq, time)``, with every batch axis
    lengths: Tensor | None  #: with the batch axes of ``frames``


class Statistics(NamedTuple):
    """What a beamformer is designed from."""

    psd_s: Tensor  #: ``(..., freq, channel, channel)``
    psd_n: Tensor
    loading: float
    estimator: RTFEstimator | None
    observation: Observation | None  #: ``None`` only for methods that say ``is_causal``


@dataclass(frozen=True)
class Method(ABC):
    """A beamformer. A subclass's fields are its options, which ``MaskBeamformer`` passes on."""

    #: Whether the covariances are all that it needs, so that it can run on a stream.
    is_causal: ClassVar[bool] = True

    @abstractmethod
    def filters(self, statistics: Statistics) -> Tensor:
        """``(..., freq, weight, channel)``: a column of weights for each reference microphone."""

    def frames(self, specgram: Tensor, lengths: Tensor | None) -> Tensor:
        """What the weights apply to, ``(..., weight, freq, time)``: by default the specgram."""
        return specgram

    def fused_weights(
        self, sums: list[Tensor], totals: list[Tensor], loading: float, reference: int
    ) -> Tensor | None:
        """One column of :meth:`filters` with no estimator, or ``None`` if there is no short cut.

        ``sums`` and ``totals`` are as for ``MaskBeamformer.weights``.
        """
        return None


@dataclass(frozen=True)
class SteeredMethod(Method):
    """A beamformer that passes a steering vector undistorted: GEVD's, or an estimator's."""

    @abstractmethod
    def steer(self, steering: Tensor, statistics: Statistics) -> Tensor:
        """``(..., freq, weight)`` with wᴴa = 1, for ``(..., freq, channel)`` that is 0 if empty."""

    def filters(self, statistics: Statistics) -> Tensor:
        """w aᴴ, ``(..., freq, weight, channel)``, which never divides by an entry of a."""
        psd_s, psd_n, loading, estimator, _ = statistics
        is_empty = is_negligible(trace(psd_s)) | is_negligible(trace(psd_n))
        if estimator is None:
            steering = kernels.principal_eigenpair(psd_s, psd_n, loading).steering
        else:
            steering = estimator(psd_s, psd_n).steering.to(psd_s.dtype)
        steering = steering.masked_fill(is_empty.unsqueeze(-1), 0)
        weights = self.steer(steering, statistics)
        return pass_references(weights.unsqueeze(-1) * steering.conj().unsqueeze(-2), is_empty)
