"""A meeting as it happens. Audio is handled in fixed blocks, so chunks of any size agree."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf import kernels
from torch_rtf.mixture.activity import Tracker
from torch_rtf.pipelines.meeting.evidence import Evidence, live_channels
from torch_rtf.pipelines.meeting.paper_chain import PaperChain
from torch_rtf.pipelines.meeting.plan import Plan
from torch_rtf.pipelines.meeting.records import Meeting, Segment, Speaker
from torch_rtf.pipelines.meeting.recursive import Recursive
from torch_rtf.pipelines.meeting.state import State
from torch_rtf.pipelines.sections import ENVELOPE

_LONGEST_LATENCY = 0.25


def _as_state(tracker: Tracker) -> State:
    return {name: torch.from_numpy(each) for name, each in tracker._asdict().items()}


def _tracker_in(state: State) -> Tracker:
    return Tracker(*(state[name].numpy(force=True) for name in Tracker._fields))


class OnlineMeeting:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._overlap = plan, plan.n_fft - plan.hop
        self._block = (
            max(1, int(_LONGEST_LATENCY * plan.sample_rate - self._overlap) // plan.hop) * plan.hop
        )
        self._evidence = Evidence(plan.dictionary, plan.bins)
        self._separate = (Recursive if plan.chain == "default" else PaperChain)(plan)

    @property
    def latency(self) -> float:
        return (self._block + self._overlap) / self._plan.sample_rate

    def start(self, like: Tensor) -> State:
        seats = self._plan.seats or []
        return _as_state(Tracker.start(self._plan.seating.at(seats))) | {
            "waiting": like.new_zeros(len(like), self._overlap),
            "tail": like.new_zeros(len(seats), self._overlap),
            "opened": torch.full((len(seats),), -1),
            # The samples that have come in, and those that have been handled.
            "clock": torch.tensor([0, 0]),
            "unit": torch.tensor(0.0),
        }

    def speakers(self, state: State) -> list[Speaker]:
        return self._plan.speakers(_tracker_in(state).seats)

    def _segments(
        self, active: np.ndarray, first: int, samples: int, state: State
    ) -> list[Segment]:
        """Those that end in this block."""
        opened, ended = state["opened"].tolist(), []
        opened += [-1] * (active.shape[1] - len(opened))
        for frame, seat in np.argwhere(
            np.diff(active, axis=0, prepend=[np.array(opened) >= 0])
        ).tolist():
            if opened[seat] >= 0:
                ended += self._plan.segment(
                    opened[seat], first + frame, f"speaker{seat + 1}", samples
                )
            opened[seat] = -1 if opened[seat] >= 0 else first + frame
        state["opened"] = torch.tensor(opened, dtype=torch.int64, device="cpu")
        return ended

    def _handle(self, samples: Tensor, state: State) -> tuple[np.ndarray, Tensor]:
        """One block's ``(time, speaker)`` activity and its finished ``(speaker, sample)``."""
        plan, unit = self._plan, float(state["unit"])
        if not unit and (peak := float(samples.abs().max())):
            # A power of two from the first sound keeps squares in range at any gain.
            unit = 2.0 ** round(math.log2(peak))
            state["unit"] = torch.tensor(unit, dtype=torch.float32, device="cpu")
        block = kernels.analyse(samples / (unit or 1), plan.n_fft, plan.hop)
        cues = self._evidence(block, state)
        tracker, active = _tracker_in(state).advance(cues, plan.seating, plan.seats is None)
        state.update(_as_state(tracker))
        reference = (
            live_channels(state)[0] if plan.reference_channel is None else plan.reference_channel
        )
        # A turn that begins within the block is heard from the block's start.
        heard = np.broadcast_to(active.any(0), active.shape)
        beams = self._separate(block, heard, tracker.positions.tolist(), reference, state)
        tracks = kernels.synthesise(beams, plan.n_fft, plan.hop) * (unit / ENVELOPE)
        tracks[: len(state["tail"]), : self._overlap] += state["tail"]
        state["tail"] = tracks[:, self._block :]
        return active, tracks[:, : self._block]

    def step(self, chunk: Tensor, state: State, *, is_last: bool = False) -> tuple[Meeting, State]:
        state, (received, handled) = dict(state), state["clock"].tolist()
        received, waiting = (
            received + chunk.shape[-1],
            torch.cat([state["waiting"].to(chunk.device), chunk], -1),
        )
        if is_last:
            waiting = pad(waiting, (0, self._overlap + -waiting.shape[-1] % self._block))
        segments, parts, start = [], [], 0
        for start in range(self._block, waiting.shape[-1] - self._overlap + 1, self._block):
            active, tracks = self._handle(
                waiting[:, start - self._block : start + self._overlap], state
            )
            segments += self._segments(active, handled // self._plan.hop, received, state)
            parts.append(
                tracks[:, max(0, self._overlap - handled) : received + self._overlap - handled]
            )
            handled += self._block
        speakers = self.speakers(state)
        if is_last:
            segments += self._segments(
                np.zeros((1, len(speakers)), bool), handled // self._plan.hop, received, state
            )
        state["waiting"] = waiting[:, start:].clone()
        state["clock"] = torch.tensor([received, handled], device="cpu")
        return Meeting(segments, joined_tracks(parts, len(speakers), chunk), speakers), state


def joined_tracks(parts: list[Tensor], speakers: int, like: Tensor) -> Tensor:
    """Speakers who are found later are silent in earlier parts."""
    rows = [
        pad(each, (0, 0, 0, speakers - len(each)))
        if len(each)
        else like.new_zeros(speakers, each.shape[-1])
        for each in parts
    ]
    return torch.cat([like.new_zeros(speakers, 0), *rows], -1)
