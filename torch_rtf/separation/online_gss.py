"""Block-online guided source separation (GSS).

Filtering a block is cheap and learning is not, so blocks wait and are learned from together.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.separation import beams
from torch_rtf.separation.beams import Beams, WPEShape
from torch_rtf.separation.config import SeparationConfig
from torch_rtf.separation.recursive import Classes, Prediction

# Frames wait at most this long, and at most this share of what the newest speaker has said.
_LONGEST_WAIT, _WAIT_SHARE = 160, 0.7
# From so many frames on, every other one is enough.
_PLENTY = 48
# A turn is noticed late, so it may have begun this many blocks before.
_LATE_BLOCKS = 2


class GSSState(NamedTuple):
    channels: Tensor  #: the microphones that the sums are of
    prediction: Prediction
    classes: Classes
    waiting: Tensor  #: ``(channel, sample)``: the blocks not yet learned from, after their history
    active: Tensor  #: ``(block, speaker)``, for those blocks
    designed_for: Tensor  #: the reference, and then the speakers of the beams
    beams: Beams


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
        no_beams = Beams(sums[1].power[0], waiting[0, :0], waiting[0, :0])
        return GSSState(none, *sums, waiting, none.bool().view(0, 0), none, no_beams)

    def _no_sums(self, channels: int, like: Tensor) -> tuple[Prediction, Classes]:
        bins = like.new_zeros(self.n_fft // 2 + 1, dtype=torch.complex64)
        return Prediction.start(channels, self.wpe.taps, bins), Classes.start(channels, bins)

    def _frames(self, samples: Tensor, channels: list[int]) -> Tensor:
        """``(time, channel, freq)``"""
        samples = samples if len(channels) == len(samples) else samples[channels]
        return kernels.analyse(samples, self.n_fft, self._hop).permute(2, 0, 1).contiguous()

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
        channels = torch.tensor(kept, device="cpu")
        return GSSState(channels, *sums, state.waiting, state.active, channels[:0], state.beams)

    def _learned(self, state: GSSState) -> GSSState:
        frames = self._frames(state.waiting, state.channels.tolist())
        count, active = len(frames) - self.wpe.history, state.active.numpy()
        every = beams.EVERY if count >= _PLENTY else 1
        prediction, dry = state.prediction.after(frames, self.wpe, every, self._memory)
        flags = active.repeat(count // len(active), 0)[::every]
        classes = state.classes.after(dry, flags, every, self._memory, self._config.iterations)
        waiting, none = state.waiting[:, -self.history :].clone(), state.channels[:0]
        return GSSState(
            state.channels, prediction, classes, waiting, state.active[:0], none, state.beams
        )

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
        classes = state.classes.with_speakers(len(is_talking))
        state = state._replace(classes=classes, waiting=waiting, active=torch.from_numpy(queue))
        channels, talking = state.channels.tolist(), np.flatnonzero(is_talking).tolist()
        frames = self._frames(waiting[:, -self.history - block.shape[-1] :], channels)
        heard = classes.frames.tolist()
        known = min((heard[each + 1] for each in talking), default=math.inf)
        if len(queue) * count >= min(_LONGEST_WAIT, _WAIT_SHARE * known):
            state = self._learned(state)

        prediction, classes = state.prediction, state.classes
        output = frames.new_zeros(len(is_talking), count, frames.shape[-1])
        if speakers := talking or classes.frames[1:].nonzero().flatten().tolist():
            if state.designed_for.tolist() != (key := [reference, *speakers]):
                psds = classes.psds([0, *(each + 1 for each in speakers)])
                row, filters = channels.index(reference), prediction.filter.mT
                made = beams.design(psds, filters, self.wpe.delay, row)
                state = state._replace(designed_for=torch.tensor(key, device="cpu"), beams=made)
            gain = self._config.least_gain
            output[speakers] = beams.apply(state.beams, frames, gain, is_gap=not talking)
        return output.mT, state
