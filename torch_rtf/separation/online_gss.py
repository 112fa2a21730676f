"""Block-online guided source separation (GSS), from recursive statistics.

Filtering a block is cheap and learning is not, so blocks wait and are learned from together.
"""

import numpy as np
import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming import wpe
from torch_rtf.mixture import densities
from torch_rtf.mixture.dictionary import SpatialDictionary
from torch_rtf.mixture.em import fit_weights
from torch_rtf.numerics import channel_power, load_diagonal, scale, trace
from torch_rtf.recordings.state import State, accumulate
from torch_rtf.separation import beams
from torch_rtf.separation.beams import EVERY, Beams, WPEShape

_WPE = WPEShape(taps=2, delay=2)
# Frames of 32 ms wait at most this long, and at most this share of what a speaker has said.
_LONGEST_WAIT, _WAIT_SHARE = 96, 0.7
# Fewer frames are not worth solving WPE again for.
_WPE_FRAMES = 16
_PRIOR_FRAMES = 2
_EM_STEPS = 2
# A newcomer who knew nothing of the real noise field would lose every bin to the noise, and the
# lowest bins to anyone whose model had grown sharp.
_NOISE_BLEND, _LOADING = 0.8, 1e-3
# A bin this far above the noise's mean power is unlikely to be noise.
_LOUD = 6
_LEARNED = ("scatter_", "power_", "frames_", "auto_", "cross_", "predicted_", "unlearned_")


def _psd(state: State, entry: int) -> Tensor:
    return scale(state[f"power_{entry}"], 1 / state[f"frames_{entry}"])


def _without_loud_noise(masks: Tensor, dry: Tensor, state: State) -> Tensor:
    """Hands bins far above the noise's level to the speakers, or the noise would learn them."""
    level = _LOUD * trace(_psd(state, 0))
    doubt = (level[:, None] / channel_power(dry)).nan_to_num(1).clamp(1e-4, 1)
    masks = torch.cat([masks[:1].mT * doubt.T, masks[1:].mT]).mT
    return masks / masks.sum(0)


def _dereverberated(frames: Tensor, every: int, state: State) -> Tensor:
    """From ``(history + time, channel, freq)``, by the filter so far, which then learns them."""
    past = wpe.stacked(frames[: -_WPE.delay], _WPE.taps)[..., ::every]
    present = frames[_WPE.history :: every].permute(1, 2, 0)
    dry = present - kernels.beamform(past, state["echoes"].mT)
    if (count := len(frames) - _WPE.history) >= _WPE_FRAMES:
        counts = dry.real.new_tensor([count])
        sums = wpe.correlations(past, present, every * wpe.inverse_of(channel_power(dry)))
        auto, cross, heard = (
            accumulate(state, name, [0], new[None], counts)[0]
            for name, new in zip(("auto", "cross", "predicted"), (*sums, counts[0]), strict=True)
        )
        loading = _WPE.loading(len(dry), float(heard))
        # With frequency last, which the kernels read fastest.
        state["echoes"] = wpe.prediction_filter(auto, cross, loading).mT.contiguous()
    return dry


def _queued(frames: Tensor, active: np.ndarray, state: State) -> np.ndarray:
    """Puts a block among those that wait, and gives the ``(time, speaker)`` activity of all."""
    before = state["unlearned"].numpy(force=True)
    state[f"unlearned_{len(before) // len(active)}"] = frames[-len(active) if len(before) else 0 :]
    flags = np.zeros((len(before) + len(active), active.shape[1]), bool)
    flags[: len(before), : before.shape[1]], flags[len(before) :] = before, active
    state["unlearned"] = torch.from_numpy(flags)
    return flags


class BlockOnlineGSS:
    """WPE, a cACG mixture that adapts to each speaker, and a beam for each."""

    def __init__(self, dictionary: SpatialDictionary, sample_rate: int, n_fft: int) -> None:
        self._dictionary, self._stft = dictionary, (sample_rate, n_fft)
        self._priors: dict[tuple[int, ...], Tensor] = {}

    def _covariance(self, state: State, entry: int, seats: list[int]) -> Tensor:
        """What a class has learned, under a weak prior from the dictionary."""
        if (seat := tuple(seats[entry - 1 : entry] if entry else ())) not in self._priors:
            self._priors[seat] = self._dictionary.covariances_at(*self._stft, list(seat))[-1]
        prior = self._priors[seat]
        if self._dictionary.is_physical:
            gains = (state["levels"] / state["levels"].mean()).nan_to_num(1).sqrt()
            prior = scale(prior, (gains[:, None] * gains)[None])
        if f"scatter_{entry}" in state:
            return state[f"scatter_{entry}"].add(prior, alpha=_PRIOR_FRAMES / prior.shape[-1])
        if entry and "scatter_0" in state:
            return torch.lerp(prior, load_diagonal(state["scatter_0"], 0).matrices, _NOISE_BLEND)
        return prior

    def _learn(self, frames: Tensor, active: np.ndarray, seats: list[int], state: State) -> None:
        every = EVERY if len(active) >= _LONGEST_WAIT // 2 else 1
        dry = _dereverberated(frames, every, state)
        talking = np.flatnonzero(active[::every].any(0)).tolist()
        classes = [0, *(each + 1 for each in talking)]
        init = torch.stack([self._covariance(state, each, seats) for each in classes])
        activity, z = beams.with_noise(active[::every, talking], dry), densities.directions_of(dry)
        components = densities.cacg(init, _LOADING)
        mixture, forms = fit_weights(z, components, _EM_STEPS, activity)
        masks, counts = mixture.posteriors, every * activity.sum(-1).float()
        if talking and "power_0" in state:
            masks = _without_loud_noise(masks, dry, state)
        masks = every * masks
        sums = {
            "scatter": densities.scatter_sums(z, masks, forms, "cacg")[0],
            "power": kernels.outer_sums(dry, [masks])[0][0],
            "frames": counts,
        }
        for name, new in sums.items():
            accumulate(state, name, classes, new, counts)

    def __call__(
        self, block: Tensor, active: np.ndarray, seats: list[int], reference: int, state: State
    ) -> Tensor:
        """``(channel, freq, time)`` to ``(speaker, freq, time)``, while the same people speak."""
        channels, bins, count = block.shape
        if "echoes" not in state or state["live"].tolist() != state["learned_with"].tolist():
            # What was learned with other microphones would now steer wrongly.
            for key in [each for each in state if each.startswith(_LEARNED)]:
                del state[key]
            state["learned_with"] = state["live"]
            state["echoes"] = block.new_zeros(channels, _WPE.taps * channels, bins)
            state["latest"] = block.new_zeros(_WPE.history, channels, bins)
            state["unlearned"] = torch.zeros(0, 0, dtype=torch.bool, device="cpu")
        frames = torch.cat([state["latest"][-_WPE.history :], block.permute(2, 0, 1)])
        state["latest"], unlearned = frames, _queued(frames, active, state)
        talking = np.flatnonzero(active[0]).tolist()
        classes = [0, *(each + 1 for each in talking)]
        known = min(float(state.get(f"frames_{each}", 0)) for each in classes)
        if is_due := len(unlearned) >= min(_LONGEST_WAIT, _WAIT_SHARE * known):
            waiting = [state.pop(f"unlearned_{each}") for each in range(len(unlearned) // count)]
            state["unlearned"] = state["unlearned"][:0]
            self._learn(torch.cat(waiting), unlearned, seats, state)

        if is_due or state["designed_for"].tolist() != [reference, *talking]:
            state["designed_for"] = torch.tensor([reference, *talking], device="cpu")
            if talking:
                psds = torch.stack([_psd(state, each) for each in classes])
                made = beams.design(psds, state["echoes"].mT, _WPE.delay, reference)
                state.update(made._asdict())
        output = block.new_zeros(len(seats), count, bins)
        if talking:
            output[talking] = beams.apply(Beams(*(state[name] for name in Beams._fields)), frames)
        return output.mT
