"""Which bins say something about the talkers, and which about the noise."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from torch_rtf.numerics import matmul
from torch_rtf.recordings.state import State, forgetting_factor

# In frames of 16 ms.
_HISTORY, _SMOOTHING, _FLOOR_FRAMES = 14, 8, 250
_ONSET_POLE, _ONSET_LAG = 0.7, 2
# A bin counts half where it is this far over the floor, and over its own recent past.
_OVER_FLOOR, _OVER_PAST = 8, 1.5
# The noise's level over its lowest.
_QUIET = 3
# A floor further below the mean power is no noise worth learning: it may be the talker's own hiss.
_NEGLIGIBLE_FLOOR = 3e-3


class Salience(NamedTuple):
    speech: Tensor  #: ``(time, freq)``: how far a bin rises above the noise and its own echo
    quiet: Tensor  #: ``(time, freq)``: how surely it holds only noise
    noise: Tensor  #: ``(freq,)``: the noise's power


@lru_cache(maxsize=8)
def _filters(frames: int, device: torch.device) -> Tensor:
    """``(2 · frames, history + frames)``: a moving mean, and the recent past for onsets."""
    steps = torch.arange(_HISTORY + frames, device=device, dtype=torch.float32)
    lags = steps[_HISTORY:, None] - steps
    mean = ((lags >= 0) & (lags < _SMOOTHING)) / _SMOOTHING
    decay = (1 - _ONSET_POLE) * _ONSET_POLE ** (lags - _ONSET_LAG).clamp(0, _HISTORY)
    return torch.cat([mean, decay * ((lags >= _ONSET_LAG) & (lags <= _HISTORY))])


def _half_at(power: Tensor, level: Tensor) -> Tensor:
    return (level / power).square_().add_(1).reciprocal_().nan_to_num_(0)


def salience(power: Tensor, state: State) -> Salience:
    """For the next ``(time, freq)`` frames."""
    frames = len(power)
    joined = torch.cat([state.get("past_power", power.new_zeros(_HISTORY, power.shape[1])), power])
    state["past_power"] = joined[-_HISTORY:]
    # Digital silence says nothing about the floor: what follows it starts afresh.
    filled = joined.where(joined > 0, power.mean(0))
    smooth, recent = matmul(_filters(frames, power.device), filled).chunk(2)
    smooth = avg_pool1d(smooth, 3, 1, 1, count_include_pad=False)
    lowest = smooth.masked_fill(smooth <= 0, torch.inf).amin(0, keepdim=True)
    minima = torch.cat([state.get("minima", lowest[:0]), lowest])
    state["minima"] = minima[-max(1, _FLOOR_FRAMES // frames) :]
    floor = minima.amin(0)
    state["loudness"] = smooth.mean().clamp(
        min=state.get("loudness", 0.0) * forgetting_factor(frames)
    )
    matters = _half_at(floor.mean(), _NEGLIGIBLE_FLOOR * state["loudness"])
    speech = _half_at(power, _OVER_FLOOR * floor) * _half_at(power, _OVER_PAST * recent)
    return Salience(speech, (1 - _half_at(smooth, _QUIET * floor)) * matters, _QUIET * floor)


def restart(state: State) -> None:
    """Forgets the latest frames, before going over a recording again from its start."""
    del state["past_power"], state["minima"]
