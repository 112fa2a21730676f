"""A meeting as it happens. Audio is handled in fixed blocks, so chunks of any size agree."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf import kernels
from torch_rtf.diarization.activity import Tracker
from torch_rtf.diarization.segments import Meeting, Segment, Speaker, name_of
from torch_rtf.meeting.plan import Plan
from torch_rtf.recordings.state import State
from torch_rtf.recordings.synthesis import BlockSynthesis

_LONGEST_LATENCY = 0.25
# Transformed together, which is faster as long as they stay in cache.
_BLOCKS_AT_ONCE = 8


# The tracker's fields as saved streams name them.
_TRACKER_KEYS = ("evidence", "voicing", "votes", "positions", "profiles", "silence", "frames")


def _as_state(tracker: Tracker) -> State:
    return dict(zip(_TRACKER_KEYS, map(torch.from_numpy, tracker), strict=True))


def _tracker_in(state: State) -> Tracker:
    return Tracker(*(state[name].numpy(force=True) for name in _TRACKER_KEYS))


class OnlineMeeting:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._delay = plan, plan.n_fft - plan.hop
        self._extract = plan.feature_extractor()
        self._separate = plan.causal_chain()
        hop = plan.beam_n_fft // 4
        self._history = plan.beam_n_fft - hop
        self._block = (int(_LONGEST_LATENCY * plan.sample_rate) - self._delay) // hop * hop
        like = plan.dictionary.separation.float()
        self._synthesis = BlockSynthesis(plan.beam_n_fft, hop, self._block, self._delay, like)

    @property
    def latency(self) -> float:
        return (self._block + self._delay) / self._plan.sample_rate

    def start(self, like: Tensor) -> State:
        seats = self._plan.seats or []
        return _as_state(Tracker.start(self._plan.seating.at(seats))) | {
            "waiting": like.new_zeros(len(like), self._history),
            "tail": like.new_zeros(len(seats), self._delay),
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
        changes = np.diff(active, axis=0, prepend=[np.array(opened) >= 0])
        for frame, seat in np.argwhere(changes).tolist():
            if opened[seat] >= 0:
                ended += self._plan.segment(opened[seat], first + frame, name_of(seat), samples)
            opened[seat] = -1 if opened[seat] >= 0 else first + frame
        state["opened"] = torch.tensor(opened, dtype=torch.int64, device="cpu")
        return ended

    def _handle(self, short: Tensor, long: Tensor, state: State) -> tuple[np.ndarray, Tensor]:
        """One block in both STFTs, to ``(time, speaker)`` activity and the beams."""
        plan, features = self._plan, self._extract(short, state)
        tracker, active = _tracker_in(state).advance(features, plan.seating, plan.seats is None)
        state.update(_as_state(tracker))
        asked = plan.reference_channel
        reference = int(state["live"][0]) if asked is None else asked
        # A turn that begins within the block is heard from the block's start.
        heard = np.broadcast_to(active.any(0), (long.shape[-1], active.shape[1]))
        return active, self._separate(long, heard, tracker.positions.tolist(), reference, state)

    def _unit(self, samples: Tensor, state: State) -> float:
        """A power of two from the first block with sound, which keeps squares in range."""
        if not state["unit"]:
            blocks = samples.unfold(-1, self._block + self._history, self._block)
            if peak := next(filter(None, blocks.abs().amax((0, 2)).tolist()), 0):
                unit = 2.0 ** round(math.log2(peak))
                state["unit"] = torch.tensor(unit, dtype=torch.float32, device="cpu")
        return float(state["unit"]) or 1.0

    @torch.inference_mode()  # about a tenth faster than no_grad, with so many small steps
    def _advance(self, samples: Tensor, state: State) -> tuple[list[Segment], Tensor]:
        """Whole blocks with the history before them, to ended segments and finished samples."""
        plan, unit = self._plan, self._unit(samples, state)
        received, handled = state["clock"].tolist()
        samples, count = samples / unit, samples.shape[-1] - self._history
        short, long = (
            kernels.analyse(samples[:, -count - n_fft * 3 // 4 :], n_fft, n_fft // 4)
            for n_fft in (plan.n_fft, plan.beam_n_fft)
        )
        starts, segments, parts = range(handled, handled + count, self._block), [], []
        blocks = short.chunk(len(starts), -1), long.chunk(len(starts), -1)
        for start, own_short, own_long in zip(starts, *blocks, strict=True):
            active, beams = self._handle(own_short, own_long, state)
            segments += self._segments(active, start // plan.hop, received, state)
            parts.append(beams.mT.flatten(1))
        beams = joined_tracks(parts, len(parts[-1]), long).unflatten(1, long.mT.shape[1:]).mT
        tracks, state["tail"] = self._synthesis(beams, state["tail"])
        state["clock"] = torch.tensor([received, handled + count], device="cpu")
        inside = slice(max(0, self._delay - handled), received + self._delay - handled)
        return segments, tracks[:, inside] * unit

    def step(self, chunk: Tensor, state: State, *, is_last: bool = False) -> tuple[Meeting, State]:
        state, (received, handled) = dict(state), state["clock"].tolist()
        received += chunk.shape[-1]
        state["clock"] = torch.tensor([received, handled], device="cpu")
        waiting = torch.cat([state["waiting"], chunk], -1)
        if is_last:
            waiting = pad(waiting, (0, self._delay + -(received + self._delay) % self._block))
        segments, parts = [], []
        while count := min((waiting.shape[-1] - self._history) // self._block, _BLOCKS_AT_ONCE):
            ended, tracks = self._advance(waiting[:, : count * self._block + self._history], state)
            segments += ended
            parts.append(tracks)
            waiting = waiting[:, count * self._block :]
        state["waiting"], speakers = waiting.clone(), self.speakers(state)
        if is_last:
            end = int(state["clock"][1]) // self._plan.hop
            silent = np.zeros((1, len(speakers)), bool)
            segments += self._segments(silent, end, received, state)
        return Meeting(segments, joined_tracks(parts, len(speakers), chunk), speakers), state


def joined_tracks(parts: list[Tensor], speakers: int, like: Tensor) -> Tensor:
    """Speakers who are found later are silent in earlier parts."""
    joined, start = like.new_zeros(speakers, sum(each.shape[-1] for each in parts)), 0
    for each in parts:
        joined[: len(each), start : start + each.shape[-1]] = each
        start += each.shape[-1]
    return joined
