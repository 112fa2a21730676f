"""Guided source separation (GSS) of one window: WPE, mixture EM guided by activity, and beams."""

import numpy as np
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.covariance import weighted_mean
from torch_rtf.beamforming.wpe import dereverberate
from torch_rtf.mixture import densities
from torch_rtf.mixture.em import fit_mixture
from torch_rtf.separation import beams
from torch_rtf.separation.beams import EVERY, Beams, WPEShape

_WPE = WPEShape(taps=4, delay=2)
_WPE_ITERATIONS, _EM_STEPS = 2, 4


def _learned(specgram: Tensor, init: Tensor, active: np.ndarray) -> tuple[Tensor, Tensor]:
    """The classes' covariances without reverberation, and the filter that predicts it."""
    loading = _WPE.loading(len(specgram), len(active))
    dry, wpe_filter = dereverberate(specgram, *_WPE, _WPE_ITERATIONS, loading, every=EVERY)
    # A skipped frame lends its speakers to the frame before, so that none goes unheard.
    heard = np.logical_or.reduceat(active, range(0, len(active), EVERY))
    activity, z = beams.with_noise(heard, dry), densities.directions_of(dry)
    mixture = fit_mixture(z, densities.cacg(init), _EM_STEPS, activity)
    (sums,), _ = kernels.outer_sums(dry, [mixture.posteriors])
    return weighted_mean(
        sums, activity.sum(-1, keepdim=True).float().expand(sums.shape[:2])
    ), wpe_filter


def _with_history(specgram: Tensor, start: int, stop: int) -> Tensor:
    """``(history + time, channel, freq)``, with silence before the window."""
    frames = specgram.new_zeros(_WPE.history + stop - start, *specgram.shape[:2])
    known = specgram[..., max(0, start - _WPE.history) : stop].permute(2, 0, 1)
    frames[-len(known) :] = known
    return frames


def separate_window(
    specgram: Tensor, init: Tensor, active: np.ndarray, core: slice, reference: int
) -> Tensor:
    """``(speaker, time, freq)`` over ``core``. ``init`` are the classes' first covariances."""
    psds, wpe_filter = _learned(specgram, init, active)
    active, designs = active[core], dict[bytes, Beams]()
    output = specgram.new_zeros(active.shape[1], len(active), specgram.shape[1])
    changes = (np.flatnonzero((active[1:] != active[:-1]).any(1)) + 1).tolist()
    for start, stop in zip([0, *changes], [*changes, len(active)], strict=True):
        if not (talking := np.flatnonzero(active[start]).tolist()):
            continue
        if (key := active[start].tobytes()) not in designs:
            classes = [0, *(each + 1 for each in talking)]
            designs[key] = beams.design(psds[classes], wpe_filter, _WPE.delay, reference)
        frames = _with_history(specgram, core.start + start, core.start + stop)
        output[talking, start:stop] = beams.apply(designs[key], frames)
    return output
