"""What the stages of the meeting pipeline remember, in one flat dictionary.

A stage may bind new tensors there but never changes one, so a shallow copy is a snapshot.
"""

import math

from torch import Tensor

State = dict[str, Tensor]

# In frames: half a minute of the diarization's, or a minute of the separation's.
_MEMORY = 1800


def forgetting_factor(frames: float) -> float:
    """What is left of a statistic after so many frames."""
    return math.exp(-frames / _MEMORY)


def accumulate(
    state: State, name: str, classes: list[int], sums: Tensor, frames: Tensor
) -> list[Tensor]:
    """Adds to these classes' sums, each of which fades only while its class is heard."""
    keys = [f"{name}_{each}" for each in classes]
    for key, new, kept in zip(keys, sums, map(forgetting_factor, frames.tolist()), strict=True):
        state[key] = new.add(state[key], alpha=kept) if key in state else new.clone()
    return [state[key] for key in keys]
