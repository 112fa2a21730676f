"""Offline separation of one window: dereverberation, mixture EM guided by activity, and beams."""

import numpy as np
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.covariance import weighted_mean
from torch_rtf.beamforming.wpe import dereverberate
from torch_rtf.mixture import densities
from torch_rtf.mixture.em import fit_mixture
from torch_rtf.pipelines.meeting import beams
from torch_rtf.pipelines.meeting.beams import EVERY, Beams, Prediction

_PREDICTION = Prediction(taps=4, delay=2)
_WPE_ITERATIONS, _EM_STEPS = 2, 4


def _learned(specgram: Tensor, starts: Tensor, active: np.ndarray) -> tuple[Tensor, Tensor]:
    """The classes' covariances without echoes, and the filter that predicts the echoes."""
    loading = _PREDICTION.loading(len(specgram), len(active))
    dry, echoes = dereverberate(specgram, *_PREDICTION, _WPE_ITERATIONS, loading, every=EVERY)
    # A skipped frame lends its speakers to the frame before, so that none goes unheard.
    heard = np.logical_or.reduceat(active, range(0, len(active), EVERY))
    allowed, z = beams.with_noise(heard, dry), densities.directions_of(dry)
    mixture, _ = fit_mixture(z, densities.cacg(starts), _EM_STEPS, adapt=True, allowed=allowed)
    (sums,), _ = kernels.outer_sums(dry, [mixture.posteriors])
    return weighted_mean(sums, allowed.sum(-1, keepdim=True).float().expand(sums.shape[:2])), echoes


def _with_reach(specgram: Tensor, start: int, stop: int) -> Tensor:
    """``(reach + time, channel, freq)``, with silence before the window."""
    frames = specgram.new_zeros(_PREDICTION.reach + stop - start, *specgram.shape[:2])
    known = specgram[..., max(0, start - _PREDICTION.reach) : stop].permute(2, 0, 1)
    frames[-len(known) :] = known
    return frames


def separate_window(
    specgram: Tensor, starts: Tensor, active: np.ndarray, core: slice, reference: int
) -> Tensor:
    """``(speaker, time, freq)`` over ``core``. ``starts`` are the classes' first covariances."""
    psds, echoes = _learned(specgram, starts, active)
    active, designs = active[core], dict[bytes, Beams]()
    output = specgram.new_zeros(active.shape[1], len(active), specgram.shape[1])
    changes = (np.flatnonzero((active[1:] != active[:-1]).any(1)) + 1).tolist()
    for start, stop in zip([0, *changes], [*changes, len(active)], strict=True):
        if not (talking := np.flatnonzero(active[start]).tolist()):
            continue
        if (key := active[start].tobytes()) not in designs:
            classes = [0, *(each + 1 for each in talking)]
            designs[key] = beams.design(psds[classes], echoes, _PREDICTION.delay, reference)
        frames = _with_reach(specgram, core.start + start, core.start + stop)
        output[talking, start:stop] = beams.apply(designs[key], frames)
    return output
