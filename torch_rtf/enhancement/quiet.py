"""A first guess at where a recording holds noise alone: it is what never pauses."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad

from torch_rtf import kernels
from torch_rtf.numerics import channel_power, load_diagonal

_REFINEMENTS, _SHARPNESS, _BINS_PER_BAND = 3, 3, 8
# Keeps the whitening from fitting the very frames that it was estimated on.
_WHITENING_LOADING = 1e-2


def _in_bands(power: Tensor) -> Tensor:
    """``(freq, time)`` to ``(band, time)``, smoothed over three frames."""
    bands = avg_pool1d(power.T, _BINS_PER_BAND, ceil_mode=True).T
    return avg_pool1d(pad(bands, (1, 1), "replicate"), 3, 1)


def _over_floor(power: Tensor, share: float) -> Tensor:
    """Each band over its own low quantile."""
    floor = power.kthvalue(1 + int(share * (power.shape[-1] - 1)), keepdim=True).values
    return (power / (floor + 1e-6 * power.mean(-1, keepdim=True) + 1e-15)).clamp(min=1e-6)


def _quiet_mask(power: Tensor, speech_bands: slice, share: float) -> Tensor:
    """Near 1 where a band, and the frame as a whole, is as quiet as it usually gets."""
    excess = _over_floor(_in_bands(power), share)
    in_frame = excess[speech_bands].log().mean(0)
    excess = _over_floor(excess * (in_frame / 2).exp(), share)
    mask = (-_SHARPNESS * excess.log()).sigmoid()
    return mask.T.repeat_interleave(_BINS_PER_BAND, -1).T[: len(power)]


def quiet_bins(specgram: Tensor, speech_bins: slice, share: float) -> Tensor:
    """A ``(freq, time)`` noise mask for ``(channel, freq, time)``.

    The quietest moments give a first covariance. Whitening by it shrinks the noise, loud clatter
    from the same place included, and leaves the talker standing out, so the quietest moments of
    the whitened signal give a better one.
    """
    bands = slice(speech_bins.start // _BINS_PER_BAND, speech_bins.stop // _BINS_PER_BAND + 1)
    mask = _quiet_mask(channel_power(specgram), bands, share)
    for _ in range(_REFINEMENTS):
        (sums,), (totals,) = kernels.outer_sums(specgram, [mask])
        whitening = kernels.hermitian_inverse(load_diagonal(sums, _WHITENING_LOADING).matrices)
        (power,) = kernels.quadratic_forms(specgram, [whitening], [torch.zeros_like(totals)])
        mask = _quiet_mask(power, bands, share)
    return mask
