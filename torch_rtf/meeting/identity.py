"""Telling whether a stream's state was made with this array, sample rate and chain."""

import torch

from torch_rtf.meeting.plan import Plan
from torch_rtf.recordings.state import State

_POSITIONS, _N_FFT = 8, 32
# Of covariances with a unit diagonal. It lets another device, or half precision, round differently.
_TOLERANCE = 0.02


def identity_of(plan: Plan) -> State:
    """The sizes, and a few positions' covariances with the first microphone at a few bins."""
    dictionary, count = plan.dictionary, len(plan.dictionary.separation)
    sizes = plan.sample_rate, plan.n_fft, dictionary.channels, count, plan.chain == "paper"
    positions = list(range(0, count, -(-count // _POSITIONS)))
    covariances = dictionary.covariances_at(dictionary.sample_rate, _N_FFT, positions)
    return {
        "signature": torch.tensor(sizes, device="cpu"),
        "array": torch.view_as_real(covariances[..., 0].cpu().contiguous()),
    }


def check_identity(state: State, identity: State) -> None:
    """State saved by release 0.1.0 holds only the sizes."""
    own, theirs = identity["array"], state.get("array", identity["array"])
    if not (
        "signature" in state
        and state["signature"].tolist() == identity["signature"].tolist()
        and (theirs is own or torch.allclose(theirs.cpu(), own, 0, _TOLERANCE))
    ):
        raise ValueError(
            "This state is from a separator with another array, rate or chain. "
            "Resume with the same dictionary, or start anew with state=None."
        )
