"""Applying beamformer weights."""

from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.batching import conform, signal_and_lengths
from torch_rtf.checks import batch_shape


def apply_beamforming(
    beamform_weights: Tensor, specgram: Tensor, *, lengths: Tensor | None = None
) -> Tensor:
    """wᴴx in every bin and frame.

    Args:
        beamform_weights: ``(..., freq, channel)``
        specgram: ``(..., channel, freq, time)``
        lengths: ``(...)``, the valid frames. The output is zero after them.

    Returns:
        ``(..., freq, time)``, with the dtype of ``specgram``.
    """
    batch = batch_shape(specgram=specgram, beamform_weights=beamform_weights, lengths=lengths)
    signal, lengths = signal_and_lengths(batch, specgram, lengths)
    return kernels.beamform(signal, conform(beamform_weights, batch, signal.dtype), lengths)
