"""How strongly each frame points to each position of the dictionary."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from torch_rtf import kernels
from torch_rtf.kernels.loading import scale
from torch_rtf.kernels.precision import matmul
from torch_rtf.mixture import densities
from torch_rtf.mixture.activity import Cues
from torch_rtf.mixture.densities import Components, Directions
from torch_rtf.mixture.dictionary import SpatialDictionary
from torch_rtf.mixture.em import frame_weights
from torch_rtf.pipelines.meeting.state import State
from torch_rtf.pipelines.meeting.voicing import Voicing

_BAND_HZ = (200, 4000)
_EM_STEPS = 6
# Neighbouring bins of a Hann window say much the same about direction.
_EVERY = 2
# All in frames of 16 ms.
_HISTORY, _SMOOTHING, _FLOOR_FRAMES, _MEMORY = 14, 8, 250, 1500
_ONSET_POLE, _ONSET_LAG = 0.7, 2
# A bin counts half where it is this far over the floor, and over its own recent past.
_OVER_FLOOR, _OVER_PAST = 8, 1.5
_QUIET = 3
# A floor further below the mean power is no noise worth learning: it may be the talker's own hiss.
_NEGLIGIBLE_FLOOR = 3e-3
_PRIOR_FRAMES = 10
# More for large arrays, whose learned entry would otherwise be sharp enough to win the
# talkers' bins.
_NOISE_LOADING = 0.01
# No one speaks within this many degrees of a position while their evidence stays below this.
_NEARBY, _IDLE = 25, 0.035
_DEAD = 1e-3


def _filters(frames: int, like: Tensor) -> Tensor:
    """``(2, frames, history + frames)``: a moving mean, and the recent past for onsets."""
    steps = torch.arange(_HISTORY + frames, device=like.device, dtype=like.dtype)
    lags = steps[_HISTORY:, None] - steps
    mean = ((lags >= 0) & (lags < _SMOOTHING)) / _SMOOTHING
    past = ((lags >= _ONSET_LAG) & (lags <= _HISTORY)) * _ONSET_POLE ** (lags - _ONSET_LAG).clamp(
        0, _HISTORY
    )
    return torch.stack([mean, past * (1 - _ONSET_POLE)])


def _half_at(power: Tensor, level: Tensor) -> Tensor:
    return (1 / (1 + (level / power).square())).nan_to_num(0)


def live_channels(state: State) -> list[int]:
    """The microphones that are not dead; all of them if that would leave fewer than two."""
    levels = state["levels"].numpy(force=True)
    live = np.flatnonzero(levels > _DEAD * np.sort(levels)[len(levels) // 2]).tolist()
    return live if len(live) >= 2 else list(range(len(levels)))


class Evidence:
    """Weighs bins that rise above the noise and above their own echo, and runs EM on those.

    Beside the dictionary's noise entry stands one that is learned from the quiet bins, so that a
    source which never pauses does not become a speaker.
    """

    def __init__(self, dictionary: SpatialDictionary, bins: int) -> None:
        self._dictionary, self._nearby = dictionary, (dictionary.separation <= _NEARBY).float()
        low, high = (hz * dictionary.n_fft // dictionary.sample_rate for hz in _BAND_HZ)
        self._band = slice(low, min(high, bins - 1, dictionary.n_fft // 2))
        indices = torch.arange(self._band.start, self._band.stop).to(self._nearby)
        self._voicing = Voicing(indices * (dictionary.sample_rate / dictionary.n_fft))
        self._prepared: tuple[list[int], Components, Tensor] | None = None

    def _components(self, live: list[int]) -> tuple[Components, Tensor]:
        """The dictionary for the live microphones, with a spare entry in front, and its noise."""
        if self._prepared is None or self._prepared[0] != live:
            roots = self._dictionary.complex_roots().detach()[:, self._band][:, ::_EVERY, live]
            parts = self._dictionary.components_of(torch.cat([roots[:1], roots]))
            self._prepared = live, parts, kernels.hermitian_inverse(parts.matrices[0])
        return self._prepared[1:]

    def _equalised(self, band: Tensor, state: State) -> tuple[Tensor, Tensor, list[int]]:
        """The live microphones, their power ``(time, freq)``, and which they are."""
        squares = torch.view_as_real(band.mT).square()
        squares = squares[..., 0] + squares[..., 1]
        levels = state["levels"] = state.get("levels", 0) * (
            1 - band.shape[-1] / _MEMORY
        ) + squares.sum((1, 2))
        if len(live := live_channels(state)) < len(band):
            band, squares, levels = band.mT[live].mT, squares[live], levels[live]
        if self._dictionary.is_physical:
            # In free space all microphones hear the same level, so differences are gain errors.
            band = scale(band.mT, (levels.mean() / levels).nan_to_num(1, 1).sqrt()).mT
        return band, squares.mean(0), live

    def _bin_weights(self, power: Tensor, state: State) -> tuple[Tensor, Tensor, Tensor]:
        """``(time, freq)``: how much each bin says about talkers and noise; and the floor."""
        frames = len(power)
        # Digital silence says nothing about the floor: what follows it starts afresh.
        past = state.get("past_power", torch.zeros_like(power[:1]).expand(_HISTORY, -1))
        joined = torch.cat([past, power])
        state["past_power"] = joined[-_HISTORY:]
        filled = joined.where(joined > 0, power.mean(0))
        smooth, recent = matmul(_filters(frames, power), filled)
        smooth = avg_pool1d(smooth, 3, 1, 1, count_include_pad=False)
        lowest = smooth.masked_fill(smooth <= 0, torch.inf).amin(0, keepdim=True)
        minima = torch.cat([state.get("minima", lowest[:0]), lowest])
        state["minima"] = minima[-max(1, _FLOOR_FRAMES // frames) :]
        floor = minima.amin(0)
        loudness = state["loudness"] = torch.maximum(
            state.get("loudness", floor.new_zeros(())) * (1 - frames / _MEMORY), smooth.mean()
        )
        matters = _half_at(floor.mean(), _NEGLIGIBLE_FLOOR * loudness)
        speech = _half_at(power, _OVER_FLOOR * floor) * _half_at(power, _OVER_PAST * recent)
        return speech, (1 - _half_at(smooth, _QUIET * floor)) * matters, floor

    def _learn_noise(
        self, z: Directions, quiet: Tensor, live: list[int], state: State
    ) -> Components:
        components, diffuse = self._components(live)
        sums = kernels.outer_sums(z.vectors, [quiet.T])[0][0]
        if "noise_scatter" in state and state["noise_scatter"].shape == sums.shape:
            sums = sums + state["noise_scatter"] * (1 - len(quiet) / _MEMORY)
        state["noise_scatter"] = sums
        if components.density == "watson":
            return components
        learned = densities.cacg(
            sums + diffuse * (_PRIOR_FRAMES / len(live)),
            _NOISE_LOADING * max(1, len(live) / 8) ** 3,
        )
        matrices, offsets = (
            torch.cat([new[None], old[1:]])
            for new, old in zip(learned[:2], components[:2], strict=True)
        )
        return Components(matrices, offsets, components.density)

    def _above_background(self, evidence: Tensor, state: State) -> Tensor:
        """Less each position's mean while no one speaks there: real noise is never all diffuse."""
        level = avg_pool1d(matmul(evidence, self._nearby).T, 13, 1, 6, count_include_pad=False).T
        is_idle = level < _IDLE
        sums = torch.stack([(evidence * is_idle).sum(0), is_idle.sum(0)])
        sums = state["background"] = sums + state.get("background", 0) * (
            1 - len(evidence) / _MEMORY
        )
        return evidence - sums[0] / (sums[1] + _PRIOR_FRAMES)

    def __call__(self, specgram: Tensor, state: State) -> Cues:
        """From ``(channel, freq, time)``. Evidence is a share of the frame's bins."""
        band, power, live = self._equalised(specgram[:, self._band], state)
        speech, quiet, floor = self._bin_weights(power, state)
        z = densities.directions_of(band[:, ::_EVERY])
        speech, quiet = speech[:, ::_EVERY], quiet[:, ::_EVERY]
        weights = frame_weights(z, self._learn_noise(z, quiet, live, state), _EM_STEPS, speech.T)
        evidence = self._above_background(weights[:, 2:] * speech.mean(1, keepdim=True), state)
        voicing = self._voicing(power / (_QUIET * floor))
        return Cues(evidence.numpy(force=True), voicing.numpy(force=True))
