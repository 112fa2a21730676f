"""What an estimator of relative transfer functions takes and returns."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torch_rtf.kernels.perturbation import is_deaf
from torch_rtf.numerics import scale, unit_gain


class RTFEstimate(NamedTuple):
    """A source's relative transfer function in each bin, and how far to trust it."""

    rtf: Tensor  #: ``(..., freq, channel)``, 1 at the reference channel
    steering: Tensor  #: the same direction with unit norm, and real at the reference channel
    confidence: Tensor  #: ``(..., freq)``, from 0 to 1


class RTFEstimator(Protocol):
    """Anything that ``MaskBeamformer`` can steer by."""

    def __call__(self, psd_x: Tensor, psd_n: Tensor) -> RTFEstimate:
        """Estimate.

        Args:
            psd_x: ``(..., freq, channel, channel)``, a weighted mean, of the mixture or the speech.
            psd_n: The same for the noise.

        Returns:
            ``rtf`` and ``steering`` of ``(..., freq, channel)``, and ``confidence``.
        """
        ...


def estimate_along(direction: Tensor, reference: int, confidence: Tensor) -> RTFEstimate:
    """From ``(..., freq, channel)`` of any scale. The RTF is huge where the reference is deaf."""
    direction = scale(
        direction, unit_gain(torch.view_as_real(direction.resolve_conj()).abs().amax((-2, -1)))[0]
    )
    pivot = direction[..., reference, None]
    rtf = direction / pivot.masked_fill(is_deaf(pivot), torch.finfo(pivot.dtype).eps)
    rtf = rtf.masked_fill(torch.arange(rtf.shape[-1], device=rtf.device) == reference, 1)
    return RTFEstimate(rtf, unit_norm(rtf), confidence)


def unit_norm(vectors: Tensor) -> Tensor:
    """Complex ``(..., channel)`` vectors, each divided by its Euclidean norm."""
    pairs = torch.view_as_real(vectors)
    return torch.view_as_complex(pairs / torch.linalg.vector_norm(pairs, 2, (-2, -1), True))
