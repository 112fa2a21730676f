"""What the stages of the meeting pipeline remember, in one flat dictionary.

A stage may bind new tensors there but never changes one, so a shallow copy is a snapshot.
"""

from torch import Tensor

State = dict[str, Tensor]

# For each frame of 16 ms.
_FORGETTING = 0.9995


def accumulate(
    state: State, name: str, classes: list[int], sums: Tensor, frames: Tensor
) -> list[Tensor]:
    """Adds to these classes' sums, each of which fades only while its class is heard."""
    keys = [f"{name}_{each}" for each in classes]
    for key, new, kept in zip(keys, sums, (_FORGETTING**frames).tolist(), strict=True):
        state[key] = new.add(state[key], alpha=kept) if key in state else new.clone()
    return [state[key] for key in keys]
