"""A meeting as it happens. Audio is handled in fixed blocks, so chunks of any size agree."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_rtf.diarization.diarizer import Diarizer
from torch_rtf.diarization.online import DiarizerState
from torch_rtf.diarization.segments import Speaker
from torch_rtf.meeting.result import Meeting
from torch_rtf.recordings.faults import Fault
from torch_rtf.recordings.health import HealthJudge, HealthState, Outage
from torch_rtf.separation.config import SeparationConfig
from torch_rtf.separation.online_gss import OnlineGSS
from torch_rtf.separation.paper_chain import PaperChain
from torch_rtf.separation.synthesis import BlockSynthesis


class StreamState(NamedTuple):
    """All that a stream remembers, except for the state of its chain of separation."""

    clock: Tensor  #: the samples that have come in, and those that have been handled
    waiting: Tensor  #: ``(channel, sample)``, less than a block
    diarizer: DiarizerState
    tail: Tensor  #: ``(speaker, sample)``, what the next block's frames are added to


#: With a ``GSSState`` or a ``PaperState``.
States = tuple[StreamState, Any]


def _offsets(state: DiarizerState, like: Tensor) -> Tensor:
    """``(channel, 1)``: what each channel gives in silence."""
    return state.listener.conditioner.offset.to(like).unsqueeze(-1)


class OnlineMeeting:
    """Each block is judged, diarized, separated and overlap-added."""

    def __init__(
        self,
        diarizer: Diarizer,
        config: SeparationConfig,
        chain: str,
        channels: int,
        reference: int | None,
        device: torch.device,
    ) -> None:
        self.diarizer, self.channels, self.device = diarizer, channels, device
        self._rate, frames = diarizer.sample_rate, diarizer.frames
        self._block, self._delay = frames.block, frames.overlap
        self._reference = -1 if reference is None else reference
        self.chain: OnlineGSS | PaperChain
        if chain == "paper":
            assert diarizer.dictionary is not None
            self.chain = PaperChain(diarizer.dictionary, self._rate, frames.n_fft)
        else:
            # Longer frames hold the early reflections, which then stay part of the speech.
            self.chain = OnlineGSS(self._rate, 2 * frames.n_fft, channels, config)
        self._known: tuple[DiarizerState, list[Speaker]] | None = None
        self._none = torch.zeros(channels, 0, dtype=torch.float32, device=device)
        self._synthesis = BlockSynthesis(self.chain.n_fft, self._block, self._delay, self._none)

    def start(self) -> States:
        stream = StreamState(
            torch.zeros(2, dtype=torch.int64, device="cpu"),
            self._none,
            self.diarizer.online.start(self.channels, self.device),
            self._none.new_zeros(0, self._delay),
        )
        return stream, self.chain.start(self.device)

    def _report(self, before: HealthState, after: HealthState) -> None:
        for channel in sorted({*before.working} - {*after.working}):
            start = int(after.since[channel]) * HealthJudge(self._rate).frame
            outage = Outage(channel, Fault(int(after.faults[channel])), start, None)
            warnings.warn(outage.describe(self._rate), stacklevel=2)

    def _speakers(self, state: DiarizerState) -> list[Speaker]:
        if (known := self._known) is None or known[0] is not state:
            known = self._known = state, self.diarizer.online.so_far(state).speakers
        return known[1]

    def _advance(self, block: Tensor, states: States) -> tuple[Meeting, States]:
        state, chain = states
        (received, handled), tail = state.clock.tolist(), state.tail
        found, diarizer = self.diarizer.online.advance(block, state.diarizer, samples=received)
        before, after = state.diarizer.listener, diarizer.listener
        health = after.health
        # The silence that pads the last blocks says nothing about the microphones.
        if handled + self._block <= received:
            self._report(before.health, health)
        reference = self._reference if self._reference in health.working else health.reference
        # The diarizer has found the DC offsets, a scale that keeps squares in range, and mutes.
        unit, is_heard = (
            float(after.conditioner.scale) or 1.0,
            after.samples.any() | before.samples.any(),
        )
        block = (block - _offsets(diarizer, block)).mul_(is_heard / unit)
        if float(before.conditioner.scale) not in (0, unit):
            chain, tail = self.chain.start(self.device), tail[:0]
        active = found.activity.T.numpy(force=True)
        arguments = block, active, health.working, int(reference), chain
        if isinstance(self.chain, PaperChain):
            beams, chain = self.chain.advance(
                *arguments, seats=[s.position for s in found.speakers]
            )
        else:
            beams, chain = self.chain.advance(*arguments)
        tracks, tail = self._synthesis(beams, tail)
        tracks = tracks[:, max(0, self._delay - handled) : received + self._delay - handled]
        clock = state.clock.new_tensor([received, handled + self._block])
        state = StreamState(clock, state.waiting, diarizer, tail)
        return Meeting.of(found, tracks * unit), (state, chain)

    def step(
        self, chunk: Tensor, states: States, *, is_last: bool = False
    ) -> tuple[Meeting, States]:
        state, chain = states
        received, handled = state.clock.tolist()
        received += chunk.shape[-1]
        samples = torch.cat([state.waiting, chunk], -1)
        if is_last and received:
            count = self._delay + -(received + self._delay) % self._block
            samples = torch.cat([samples, _offsets(state.diarizer, chunk).expand(-1, count)], -1)
        whole = samples.shape[-1] // self._block * self._block
        waiting = samples[:, whole:].clone() if whole else samples
        clock, parts = state.clock.new_tensor([received, handled]), []
        states = StreamState(clock, waiting, state.diarizer, state.tail), chain
        if not (whole or is_last):
            speakers = self._speakers(state.diarizer)
            return Meeting([], chunk.new_zeros(len(speakers), 0), list(speakers)), states
        for start in range(0, whole, self._block):
            with torch.inference_mode():  # about a tenth faster, with so many small steps
                part, states = self._advance(samples[:, start : start + self._block], states)
            parts.append(part)
        if is_last:
            found = self.diarizer.online.finish(states[0].diarizer, received)
            parts.append(Meeting.of(found, chunk.new_zeros(len(found.speakers), 0)))
        return Meeting.joined(parts), states
