"""Block-online guided source separation (GSS).

Filtering a block is cheap and learning is not, so blocks wait and are learned from together.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf import kernels
from torch_rtf.separation import beams
from torch_rtf.separation.beams import Beams, WPEShape
from torch_rtf.separation.config import SeparationConfig
from torch_rtf.separation.recursive import Classes, Prediction

# Frames wait at most this long, and at most this share of what the newest speaker has said.
_LONGEST_WAIT, _WAIT_SHARE = 160, 0.7
# Frames overlap, so an update skips some as long as it keeps this many.
_PLENTY = 32
# A turn is noticed late, so it may have begun this many blocks before.
_LATE_BLOCKS = 2


class Designed(NamedTuple):
    key: Tensor  #: the reference and the speakers; empty if the beams are out of date
    beams: Beams

    def stale(self) -> "Designed":
        return Designed(self.key[:0], self.beams)


class GSSState(NamedTuple):
    channels: Tensor  #: the microphones that the sums are of
    prediction: Prediction
    classes: Classes
    latest: (
        Tensor  #: ``(time, channel, freq)``: the frames that the next block's beams look back on
    )
    waiting: Tensor  #: ``(channel, sample)``: the blocks not yet learned from, after their history
    active: Tensor  #: ``(block, speaker)``, for those blocks
    turn: Designed  #: for those who spoke last
    gap: Designed  #: for all speakers, between turns


class OnlineGSS:
    """WPE, a cACG mixture that adapts to each speaker, and a beam for each. It needs no geometry.

    Args:
        sample_rate: In Hz.
        n_fft: The frame. The hop is a quarter of it.
        channels: How many microphones there are.
        config: The settings.
    """

    def __init__(
        self, sample_rate: int, n_fft: int, channels: int, config: SeparationConfig
    ) -> None:
        self.n_fft, self._hop, self._config = n_fft, n_fft // 4, config
        self._channels, self._memory = channels, config.memory_seconds * sample_rate / self._hop
        self.wpe = WPEShape(-(-config.taps(min(channels, config.most_channels)) // 2), 2)
        #: The samples before a block that its beams read.
        self.history = n_fft + (self.wpe.history - 1) * self._hop

    def start(self, device: torch.device) -> GSSState:
        waiting = torch.zeros(self._channels, self.history, dtype=torch.float32, device=device)
        none, sums = torch.zeros(0, dtype=torch.int64, device="cpu"), self._no_sums(0, waiting)
        no_beams = Designed(none, Beams(sums[1].power[0], waiting[0, :0], waiting[0, :0]))
        return GSSState(
            none, *sums, sums[1].power[0], waiting, none.bool().view(0, 0), no_beams, no_beams
        )

    def resumed(self, samples: Tensor, prediction: Prediction, classes: Classes) -> GSSState:
        """A state with these sums of all channels, after ``(channel, sample)`` were heard."""
        waiting, channels = pad(samples, (self.history - samples.shape[-1], 0)), range(len(samples))
        sums = torch.tensor(channels, device="cpu"), prediction, classes
        return GSSState(
            *sums, self._frames(waiting, [*channels]), waiting, *self.start(samples.device)[-3:]
        )

    def _no_sums(self, channels: int, like: Tensor) -> tuple[Prediction, Classes]:
        bins = like.new_zeros(self.n_fft // 2 + 1, dtype=torch.complex64)
        return Prediction.start(channels, self.wpe.taps, bins), Classes.start(channels, bins)

    def _frames(self, samples: Tensor, channels: list[int]) -> Tensor:
        """``(time, channel, freq)``"""
        samples = samples if len(channels) == len(samples) else samples[channels]
        return kernels.analyse(samples, self.n_fft, self._hop).permute(2, 0, 1)

    def _with_channels(self, state: GSSState, working: list[int], reference: int) -> GSSState:
        """A microphone that fails is cut out of the sums.

        They start again if the reference is not in them, or over a quarter of those that work.
        """
        before = state.channels.tolist()
        kept = [each for each in before if each in working]
        if reference in kept and 4 * len(kept) >= 3 * min(len(working), self._config.most_channels):
            if kept == before:
                return state
            rows = list(map(before.index, kept))
            sums = state.prediction.of_rows(rows, self.wpe), state.classes.of_rows(rows)
        else:
            rows = self._config.rows(len(working), working.index(reference))
            kept, sums = (
                sorted(working[row] for row in rows),
                self._no_sums(len(rows), state.waiting),
            )
        channels, stale = torch.tensor(kept, device="cpu"), state.turn.stale()
        latest = self._frames(state.waiting[:, -self.history :], kept)
        return GSSState(channels, *sums, latest, state.waiting, state.active, stale, stale)

    def _learned(self, state: GSSState) -> GSSState:
        frames = self._frames(state.waiting, state.channels.tolist()).contiguous()
        count, active = len(frames) - self.wpe.history, state.active.numpy()
        every = min(max(1, count // _PLENTY), 3)
        prediction, dry = state.prediction.after(frames, self.wpe, every, self._memory)
        flags = active.repeat(count // len(active), 0)[::every]
        classes = state.classes.after(dry, flags, every, self._memory, self._config.iterations)
        waiting, stale = state.waiting[:, -self.history :].clone(), state.turn.stale()
        rest = state.latest, waiting, state.active[:0], stale, stale
        return GSSState(state.channels, prediction, classes, *rest)

    def _designed(
        self, last: Designed, state: GSSState, reference: int, speakers: list[int]
    ) -> Designed:
        if last.key.tolist() == (key := [reference, *speakers]):
            return last
        psds = state.classes.psds([0, *(each + 1 for each in speakers)])
        row, filters = state.channels.tolist().index(reference), state.prediction.filter.mT
        made = beams.design(psds, filters, self.wpe.delay, row)
        return Designed(torch.tensor(key, device="cpu"), made)

    def advance(
        self, block: Tensor, active: np.ndarray, working: list[int], reference: int, state: GSSState
    ) -> tuple[Tensor, GSSState]:
        """Separates the next block.

        Args:
            block: ``(channel, sample)``, whole hops and always as many.
            active: ``(time, speaker)`` in any frames. Whoever speaks is heard in the whole block.
            working: The channels that may be used.
            reference: One of them, whose sound the beams have.
            state: From the last call, or from :meth:`start`.

        Returns:
            ``(speaker, freq, time)`` for the frames that end in the block, and the new state.
        """
        is_talking, count = np.asarray(active.any(0)), block.shape[-1] // self._hop
        state = self._with_channels(state, working, reference)
        queue = np.zeros((len(state.active) + 1, len(is_talking)), bool)
        queue[:-1, : state.active.shape[1]] = state.active.numpy()
        queue[-1 - _LATE_BLOCKS :] |= is_talking
        waiting = torch.cat([state.waiting, block], -1)
        samples = waiting[:, -block.shape[-1] - self.n_fft + self._hop :]
        frames = torch.cat([state.latest, self._frames(samples, state.channels.tolist())])
        classes, talking = (
            state.classes.with_speakers(len(is_talking)),
            np.flatnonzero(is_talking).tolist(),
        )
        state = state._replace(
            classes=classes, latest=frames[count:], waiting=waiting, active=torch.from_numpy(queue)
        )
        heard = classes.frames.tolist()
        known = min((heard[each + 1] for each in talking), default=math.inf)
        if len(queue) * count >= min(_LONGEST_WAIT, _WAIT_SHARE * known):
            state = self._learned(state)

        output = frames.new_zeros(len(is_talking), count, frames.shape[-1])
        if speakers := talking or state.classes.frames[1:].nonzero().flatten().tolist():
            made = self._designed(state.turn if talking else state.gap, state, reference, speakers)
            state = state._replace(turn=made) if talking else state._replace(gap=made)
            gain = self._config.least_gain
            output[speakers] = beams.apply(made.beams, frames, gain, is_gap=not talking)
        return output.mT, state
