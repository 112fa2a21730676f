"""Offline separation of one window: dereverberation, mixture EM guided by activity, and beams."""

import numpy as np
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.covariance import weighted_mean
from torch_rtf.beamforming.wpe import wpe
from torch_rtf.mixture import densities
from torch_rtf.mixture.em import fit_mixture
from torch_rtf.pipelines.meeting.beams import DELAY, TAPS, speaker_beams, with_noise

_WPE_ITERATIONS, _EM_STEPS = 2, 5
_WIENER_SHARE = 0.4
# With fewer frames for each tap, the prediction would fit the speech itself.
_FRAMES_PER_PREDICTOR = 5


def separate_window(
    specgram: Tensor, starts: Tensor, active: np.ndarray, core: slice, reference: int
) -> Tensor:
    """``(speaker, freq, time)`` over ``core``. ``starts`` are the classes' first covariances."""
    channels, _, frames = specgram.shape
    if taps := min(TAPS, frames // (channels * _FRAMES_PER_PREDICTOR)):
        specgram = wpe(specgram, taps=taps, delay=DELAY, iterations=_WPE_ITERATIONS)
    allowed, z = with_noise(active, specgram), densities.directions_of(specgram)
    masks = fit_mixture(z, densities.cacg(starts), _EM_STEPS, adapt=True, allowed=allowed)[
        0
    ].posteriors
    (sums,), _ = kernels.outer_sums(specgram, [masks])
    psds = weighted_mean(sums, allowed.sum(-1, keepdim=True).to(masks.dtype).expand(sums.shape[:2]))
    return speaker_beams(
        specgram[..., core], psds, masks[..., core], active[core], reference, _WIENER_SHARE
    )
