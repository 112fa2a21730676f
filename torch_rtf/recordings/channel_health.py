"""Which microphones work, and how loud each one is."""

import numpy as np
import torch
from torch import Tensor

from torch_rtf.recordings.state import State, forgetting_factor

# Of the median microphone's power; and the difference in power between two copies of one signal.
_DEAD, _SAME = 1e-3, 1e-6


def _are_same(levels: np.ndarray) -> np.ndarray:
    return np.abs(levels[:, None] - levels) <= _SAME * levels


def check_microphones(energies: Tensor, frames: int, state: State) -> list[int]:
    """Takes a block's ``(channel,)`` energies, and gives the channels that can be trusted.

    Of two that carry one signal, neither is: there is no telling whose it is.
    """
    state["levels"] = energies + state.get("levels", 0) * forgetting_factor(frames)
    latest, overall = energies.numpy(force=True), state["levels"].numpy(force=True)
    if latest.any() or "live" not in state:
        is_heard = latest > _DEAD * np.sort(latest)[len(latest) // 2]
        is_own = (_are_same(latest) & _are_same(overall)).sum(1) == 1
        # It takes two microphones to hear a direction.
        choices = (each for each in (is_heard & is_own, is_heard) if each.sum() >= 2)
        state["live"] = torch.from_numpy(np.flatnonzero(next(choices, np.ones_like(is_heard))))
    return state["live"].tolist()
