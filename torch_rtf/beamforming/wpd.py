"""The weighted power minimisation distortionless response beamformer (Nakatani and Kinoshita).

It is MVDR over a frame and its past, so it removes reverberation and noise in one filter.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf import kernels
from torch_rtf.beamforming.mvdr import mvdr_weights_rtf
from torch_rtf.beamforming.wpe import LEAST_LOADING, inverse_of, past_frames


def with_past(specgram: Tensor, taps: int, delay: int) -> Tensor:
    """``(..., (1 + tap) · channel, freq, time)``, the present frame first."""
    return torch.cat([specgram.mT, past_frames(specgram, taps, delay).mT], -3).mT


def wpd_weights(
    stacked: Tensor, steering: Tensor, power: Tensor, lengths: Tensor | None, loading: float
) -> Tensor:
    """Weights over ``with_past`` with wᴴ steering = 1. ``power`` is the speech's, in each bin."""
    if lengths is not None:
        spread = lengths.reshape(*lengths.shape, *[1] * (power.ndim - 2 - lengths.ndim))
    (sums,), _ = kernels.outer_sums(
        stacked, [inverse_of(power, None if lengths is None else spread)], lengths
    )
    padded = pad(steering, (0, stacked.shape[-3] - steering.shape[-1]))
    return mvdr_weights_rtf(
        padded, sums, loading=max(loading, LEAST_LOADING * torch.finfo(sums.dtype).eps)
    )
