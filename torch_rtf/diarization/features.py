"""How strongly each frame points to each position of the dictionary."""

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.diarization.activity import Features
from torch_rtf.diarization.salience import salience
from torch_rtf.diarization.voicing import Voicing
from torch_rtf.mixture import densities
from torch_rtf.mixture.densities import Components, Directions
from torch_rtf.mixture.dictionary import SpatialDictionary
from torch_rtf.mixture.em import frame_weights
from torch_rtf.numerics import scale
from torch_rtf.recordings.channel_health import check_microphones
from torch_rtf.recordings.state import State, forgetting_factor

_BAND_HZ = (200, 4000)
# Neighbouring bins of a Hann window say much the same about direction.
_EVERY = 2
_EM_STEPS = 6
_PRIOR_FRAMES = 10
# The learned noise entry is renewed after this many frames, or sooner while it has seen few.
_RENEWAL = 96
# More for large arrays, whose learned entry would be sharp enough to win the talkers' bins.
_NOISE_LOADING = 0.01
# No one speaks within this many degrees of a position while their spectrum stays below this.
_NEARBY, _IDLE, _IDLE_FRAMES = 25, 0.035, 13


def _in_front(first: Tensor, rest: Tensor) -> Tensor:
    """Joins ``(entry, freq, ...)`` tensors with frequency innermost, as the kernels read best."""
    return torch.cat([first.movedim(1, -1), rest.movedim(1, -1)]).contiguous().movedim(-1, 1)


class FeatureExtractor:
    """Runs EM on the bins that rise above the noise and above their own echo.

    Beside the dictionary's noise entry stands one that is learned from the quiet bins, so that a
    source which never pauses does not become a speaker.
    """

    def __init__(self, dictionary: SpatialDictionary, sample_rate: int, n_fft: int) -> None:
        self._dictionary = dictionary
        self._nearby = (dictionary.separation.float().numpy(force=True) <= _NEARBY).astype(
            np.float32
        )
        factors = dictionary.factors_at(sample_rate, n_fft, slice(None))
        low, high = (hz * n_fft // sample_rate for hz in _BAND_HZ)
        self._band = slice(low, min(high, factors.shape[1] - 1))
        self._factors = factors[:, self._band][:, ::_EVERY].clone()
        indices = torch.arange(self._band.start, self._band.stop, device=factors.device)
        self._voicing = Voicing(indices.float() * (sample_rate / n_fft))
        self._fixed: tuple[list[int], Components, Tensor] | None = None
        self._joined: tuple[Tensor, Components] | None = None

    def _equalised(self, band: Tensor, state: State) -> tuple[Tensor, Tensor, list[int]]:
        """Every other bin of the live microphones, the ``(time, freq)`` power, and which live."""
        squares = torch.view_as_real(band.mT).square()
        squares, band = squares[..., 0] + squares[..., 1], band.mT[..., ::_EVERY]
        live, levels = check_microphones(squares.sum((1, 2)), band.shape[1], state), state["levels"]
        if len(live) < len(band):
            band, squares, levels = band[live], squares[live], levels[live]
        if self._dictionary.is_physical:
            # In free space all microphones hear the same level, so differences are gain errors.
            band = scale(band, (levels.mean() / levels).nan_to_num(1, 1).sqrt())
        return band.mT, squares.mean(0), live

    def _components(self, learned: Tensor, live: list[int]) -> Components:
        """An entry for the noise of this scatter, and then the dictionary's."""
        if self._fixed is None or self._fixed[0] != live:
            fixed = self._dictionary.components_of(self._factors[:, :, live])
            self._fixed = (live, fixed, kernels.hermitian_inverse(fixed.matrices[0]))
            self._joined = None
        _, fixed, diffuse = self._fixed
        if self._joined is None or self._joined[0] is not learned:
            noise = Components(fixed.matrices[:1], fixed.offsets[:1], fixed.density)
            if fixed.density == "cacg":
                loading = _NOISE_LOADING * max(1, len(live) / 8) ** 3
                noise = densities.cacg(learned + diffuse * (_PRIOR_FRAMES / len(live)), loading)
            matrices, offsets = map(_in_front, noise[:2], fixed[:2])
            self._joined = learned, Components(matrices, offsets, fixed.density)
        return self._joined[1]

    def _learned_noise(self, z: Directions, quiet: Tensor, state: State) -> Tensor:
        """``(1, freq, channel, channel)``: the scatter of the quiet bins, as last renewed."""
        sums, (old, new) = kernels.outer_sums(z.vectors, [quiet.T[None]])[0][0], (0, 0)
        if "noise_scatter" in state and state["noise_scatter"].shape == sums.shape:
            sums = sums.add(state["noise_scatter"], alpha=forgetting_factor(len(quiet)))
            old, new = state["noise_frames"].tolist()
        if (new := new + len(quiet)) >= min(_RENEWAL, old / 4):
            state["noise_entry"], old, new = sums, old + new, 0
        state["noise_scatter"], state["noise_frames"] = sums, torch.tensor([old, new], device="cpu")
        return state["noise_entry"]

    def _above_background(self, spectrum: np.ndarray, state: State) -> np.ndarray:
        """Less each position's mean while no one speaks there: real noise is never all diffuse."""
        is_idle = uniform_filter1d(spectrum @ self._nearby, _IDLE_FRAMES, 0) < _IDLE
        sums = np.array([(spectrum * is_idle).sum(0), is_idle.sum(0)], np.float32)
        if "background" in state:
            sums += state["background"].numpy(force=True) * forgetting_factor(len(spectrum))
        state["background"] = torch.from_numpy(sums)
        return spectrum - sums[0] / (sums[1] + _PRIOR_FRAMES)

    def __call__(self, specgram: Tensor, state: State) -> Features:
        """From ``(channel, freq, time)``. The spatial spectrum is a share of the frame's bins."""
        band, power, live = self._equalised(specgram[:, self._band], state)
        speech, quiet, noise = salience(power, state)
        z, speech, quiet = densities.directions_of(band), speech[:, ::_EVERY], quiet[:, ::_EVERY]
        components = self._components(self._learned_noise(z, quiet, state), live)
        weights = frame_weights(z, components, _EM_STEPS, speech.T)
        spectrum = (weights[:, 2:] * speech.mean(1, keepdim=True)).numpy(force=True)
        voicing = self._voicing(power / noise).numpy(force=True)
        return Features(self._above_background(spectrum, state), voicing)
