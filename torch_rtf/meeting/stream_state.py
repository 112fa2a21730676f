"""A stream's state at the public edge: flat, marked as this separator's, and from any release."""

from operator import is_

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf.meeting.online import OnlineMeeting, States, StreamState
from torch_rtf.numerics import load_diagonal, scale
from torch_rtf.recordings.typed_state import flattened, restored
from torch_rtf.separation.online_gss import GSSState, OnlineGSS
from torch_rtf.separation.paper_chain import PaperChain, PaperState
from torch_rtf.separation.recursive import Classes, Prediction

State = dict[str, Tensor]

_POSITIONS, _N_FFT = 8, 32
# Of covariances with a unit diagonal. It lets another device, or half precision, round differently.
_TOLERANCE = 0.02
_VERSION_1_TAPS = 2


def _identity_of(meeting: OnlineMeeting) -> State:
    """The sizes, and a few positions' covariances with the first microphone at a few bins."""
    diarizer, chain, count = meeting.diarizer, meeting.chain, 0
    array = torch.zeros(0, device="cpu")
    if (dictionary := diarizer.dictionary) is not None:
        count = len(dictionary.separation)
        positions = list(range(0, count, -(-count // _POSITIONS)))
        covariances = dictionary.covariances_at(dictionary.sample_rate, _N_FFT, positions)
        array = torch.view_as_real(covariances[..., 0].cpu().contiguous())
    taps = chain.wpe.taps if isinstance(chain, OnlineGSS) else 0
    sizes = diarizer.sample_rate, diarizer.frames.n_fft, meeting.channels, count, not taps, taps
    return {"signature": torch.tensor(sizes, device="cpu"), "array": array}


def _stacked(old: State, name: str, classes: range, like: Tensor) -> Tensor:
    """Version 1 has a key for each class that has been heard."""
    sums = [old.get(f"{name}_{each}", like).to(like) for each in classes]
    return torch.stack(sums) if sums else like[None][:0]


def _migrated_gss(old: State, chain: OnlineGSS, fresh: GSSState, history: Tensor) -> GSSState:
    """The sums carry over. WPE's older taps, which version 1 lacks, start at zero."""
    if "power_0" not in old:
        return fresh._replace(waiting=pad(history, (chain.history - history.shape[-1], 0)))
    channels, classes = len(history), range(1 + len(old["positions"]))
    empty = torch.zeros_like(old["power_0"], device=history.device)
    scatter, power = (_stacked(old, name, classes, empty) for name in ("scatter", "power"))
    frames = _stacked(old, "frames", classes, history.new_zeros(()))
    mixture = Classes(scale(load_diagonal(scatter, 0).matrices, frames), power, frames)
    prediction = Prediction.start(channels, chain.wpe.taps, empty[:, 0, 0])
    if "auto_0" in old:
        new = (chain.wpe.taps - _VERSION_1_TAPS) * channels
        auto, cross = pad(old["auto_0"], (new, 0, new, 0)), pad(old["cross_0"], (0, 0, new, 0))
        auto, cross, heard = (each.to(history.device) for each in (auto, cross, old["predicted_0"]))
        prediction = Prediction(auto, cross, heard, prediction.filter).solved(chain.wpe)
    return chain.resumed(history, prediction, mixture)


def _migrated_paper(old: State, fresh: PaperState, history: Tensor) -> PaperState:
    speakers, empty = range(1, 1 + len(old["positions"])), fresh.everything
    own, rest = (_stacked(old, name, speakers, empty) for name in ("power", "rest"))
    return PaperState(history, old.get("power_0", empty).to(empty), own, rest)


def _migrated(old: State, meeting: OnlineMeeting) -> States:
    """From format version 1, of release 0.1.0. Its seats become the diarizer's first speakers."""
    chain, device = meeting.start()[1], meeting.device
    kept, unit = meeting.chain.n_fft * 3 // 4, float(old["unit"])
    history, waiting = old["waiting"].to(device).tensor_split([kept], -1)
    diarizer = meeting.diarizer.online.start(
        meeting.channels,
        device,
        frame=int(old["clock"][1]) // meeting.diarizer.frames.hop,
        seats=old["positions"].tolist(),
        opened=old["opened"].tolist(),
    )
    levels = diarizer.listener.conditioner
    levels = levels._replace(scale=levels.scale.new_tensor(unit))
    diarizer = diarizer._replace(listener=diarizer.listener._replace(conditioner=levels))
    state = StreamState(old["clock"].cpu(), waiting, diarizer, old["tail"].to(device))
    if isinstance(meeting.chain, PaperChain):
        return state, _migrated_paper(old, chain, history / (unit or 1))
    return state, _migrated_gss(old, meeting.chain, chain, history / (unit or 1))


class StateCodec:
    """Turns one kind of stream's typed state into a flat dictionary of tensors, and back."""

    def __init__(self, meeting: OnlineMeeting) -> None:
        self.meeting, self._identity = meeting, _identity_of(meeting)
        self._fresh = meeting.start()
        # Most short chunks only wait for their block, and should not pay for all the other fields.
        self._latest: tuple[States, State] | None = None

    def flat(self, states: States) -> State:
        (stream, chain), latest = states, self._latest
        if latest and stream.diarizer is latest[0][0].diarizer and chain is latest[0][1]:
            flat = latest[1] | {"clock": stream.clock, "waiting": stream.waiting}
        else:
            flat = flattened(stream) | flattened(chain, "separation.") | self._identity
        self._latest = states, flat
        return dict(flat)

    def _check(self, state: State) -> None:
        """Version 1 has no array, and its signature lacks the taps."""
        own, theirs = self._identity["array"], state.get("array", self._identity["array"])
        signature = self._identity["signature"].tolist()
        if not (
            state["signature"].tolist() in (signature, signature[:-1])
            and (theirs is own or torch.allclose(theirs.cpu(), own, 0, _TOLERANCE))
        ):
            raise ValueError(
                "This state is from a separator with another array, rate, chain or predictors. "
                "Resume with the same dictionary and options, or start anew with state=None."
            )

    def typed(self, state: State | None) -> States:
        if state is None:
            return self._fresh
        latest = self._latest
        if latest and all(map(is_, map(state.get, latest[1]), latest[1].values())):
            return latest[0]
        self._check(state)
        if "positions" in state:
            return _migrated(state, self.meeting)
        if state["waiting"].device != self.meeting.device:
            state = {k: state[k].to(like.device) for k, like in self.flat(self._fresh).items()}
        return restored(StreamState, state), restored(type(self._fresh[1]), state, "separation.")
