"""Where a recording holds noise alone: from the user's intervals, or found in the recording."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad

from torch_rtf import kernels
from torch_rtf.checks import check_number
from torch_rtf.numerics import load_diagonal
from torch_rtf.recordings.blocks import HOPS_PER_FRAME

Intervals = Sequence[float] | Sequence[Sequence[float]]

_REFINEMENTS = 3
_QUIET_SHARE = 0.3
_SHARPNESS = 3
_BINS_PER_BAND = 8
# Keeps the whitening from fitting the very frames that it was estimated on.
_WHITENING_LOADING = 1e-2


def frames_within(noise: Intervals, samples: int, sample_rate: int, n_fft: int) -> list[range]:
    """For each interval, the frames of a ``BlockSTFT`` that lie wholly inside it."""
    listed: Any = noise.tolist() if hasattr(noise, "tolist") else noise
    if isinstance(listed, Sequence) and listed and isinstance(listed[0], Real):
        listed = [listed]
    is_pairs = isinstance(listed, Sequence) and all(
        isinstance(each, Sequence) and len(each) == 2 for each in listed
    )
    if not (is_pairs and listed):
        raise ValueError(
            f"noise must be (start, end) in seconds, or a list of those, not {noise!r}."
        )
    duration, hop, spans = samples / sample_rate, n_fft // HOPS_PER_FRAME, []
    for pair in listed:
        start, end = (check_number("A time in noise", each, 0) for each in pair)
        name = f"The noise interval from {start:g} to {end:g} s"
        if start >= end:
            raise ValueError(f"{name} does not end after it starts.")
        # An end that was rounded to the millisecond is still the end.
        if end > duration + 1e-3:
            raise ValueError(f"{name} lies outside the recording, which lasts {duration:g} s.")
        first, last = round(start * sample_rate), min(round(end * sample_rate), samples)
        spans.append(range(-(-(first + n_fft) // hop) - 1, last // hop))
    if not any(spans):
        raise ValueError(
            f"No noise interval holds a whole frame. Give one of at least "
            f"{(n_fft + hop) / sample_rate:.2f} s, or leave noise out to have it found."
        )
    return spans


def _in_bands(power: Tensor) -> Tensor:
    """``(item, freq, time)`` to ``(item, band, time)``, smoothed over three frames."""
    bands = avg_pool1d(power.mT, _BINS_PER_BAND, ceil_mode=True).mT
    return avg_pool1d(pad(bands, (1, 1), "replicate"), 3, 1)


def _over_floor(power: Tensor, is_live: Tensor) -> Tensor:
    """Each band over its own low quantile among the live frames."""
    rank = (is_live.sum(-1, keepdim=True) * _QUIET_SHARE).long().expand(-1, power.shape[1], 1)
    live = power.masked_fill(~is_live, torch.inf)
    # NumPy sorts with vector instructions, ten times faster than torch on the CPU.
    ordered = torch.from_numpy(np.sort(live.numpy())) if live.is_cpu else live.sort(-1).values
    return (power / ordered.gather(-1, rank)).nan_to_num(1).clamp(1e-6, 1e6)


def _quiet_mask(power: Tensor, is_live: Tensor, speech_bands: slice) -> Tensor:
    """Near 1 where a band, and the frame as a whole, is as quiet as it usually gets."""
    excess = _over_floor(_in_bands(power), is_live)
    in_frame = excess[:, speech_bands].log().mean(1, keepdim=True)
    excess = _over_floor(excess * (in_frame / 2).exp(), is_live)
    mask = is_live / (1 + excess**_SHARPNESS)
    return mask.mT.repeat_interleave(_BINS_PER_BAND, -1).mT[:, : power.shape[1]]


@torch.no_grad()
def find_noise(specgram: Tensor, is_live: Tensor, speech_bins: range) -> Tensor:
    """A noise mask for ``(item, channel, freq, time)``, from the recording alone.

    The noise is taken to be what never pauses. The quietest moments give a first covariance.
    Whitening by it shrinks the noise, loud clatter from the same place included, and leaves the
    talker standing out, so the quietest moments of the whitened signal give a better one.
    ``is_live`` is ``(item, 1, time)``, and false in frames that say nothing about the noise.
    """
    items, channels, bins, _ = specgram.shape
    low, high = speech_bins[0] // _BINS_PER_BAND, speech_bins[-1] // _BINS_PER_BAND
    identity = torch.eye(channels, dtype=specgram.dtype, device=specgram.device)
    whitening = identity = identity.expand(items, bins, -1, -1)
    offsets = [identity.real.new_zeros(items, bins)]
    for refinement in range(_REFINEMENTS + 1):
        (power,) = kernels.quadratic_forms(specgram, [whitening], offsets)
        mask = _quiet_mask(power, is_live, slice(low, high + 1))
        if refinement < _REFINEMENTS:
            noise = load_diagonal(kernels.outer_sums(specgram, [mask])[0][0], _WHITENING_LOADING)
            whitening = kernels.hermitian_solve(noise.matrices, identity)
    return mask
