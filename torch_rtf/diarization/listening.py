"""Online features: each block's directions, and their salience over a causal noise floor."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_rtf.diarization.parts import Parts
from torch_rtf.mixture.densities import directions_of
from torch_rtf.mixture.salience import FLOOR_BLOCKS, HISTORY, Features, block_minima, smoothed
from torch_rtf.recordings.conditioning import ConditionerState, condition
from torch_rtf.recordings.faults import Fault
from torch_rtf.recordings.health import HealthJudge, HealthState, Outage


class ListenerState(NamedTuple):
    health: HealthState
    conditioner: ConditionerState
    samples: Tensor  #: ``(channel, sample)``, which the next frames overlap
    power: Tensor  #: ``(time, freq)`` of the latest frames
    minima: Tensor  #: ``(block, freq)``, the least power in each of the latest blocks


class Block(NamedTuple):
    #: From channels to their ``(channel, freq, time)`` directions and ``(time, freq)`` power.
    analyse: Callable[[tuple[int, ...]], tuple[Tensor, Tensor]]
    working: list[int]  #: the channels that work at its end
    is_restart: bool
    reference: int  #: the best of the channels that work
    waveform: Tensor  #: ``(channel, sample)`` with no DC offset, divided by ``scale``
    scale: float


class Listener:
    def __init__(self, parts: Parts) -> None:
        self._frames, self._band = parts.frames, parts.band
        self._judge = HealthJudge(parts.frames.sample_rate)

    def start(self, channels: int, device: torch.device) -> ListenerState:
        health = self._judge.start(channels)
        samples = torch.zeros(channels, self._frames.overlap, dtype=torch.float32, device=device)
        conditioner = condition(
            samples, None, block=self._frames.hop, sample_rate=self._frames.sample_rate
        )[1]
        power = samples.new_zeros(HISTORY, self._band.width)
        return ListenerState(health, conditioner, samples, power, power[:0])

    def ready(self, blocks: Tensor, state: ListenerState) -> tuple[list[Block], ListenerState]:
        """Judges and conditions whole blocks at once."""
        frames, size, judge = self._frames, self._frames.block, self._judge
        verdicts, health = judge.step(blocks, state.health)
        hop, rate = frames.hop, frames.sample_rate
        ready, conditioner = condition(blocks, state.conditioner, block=hop, sample_rate=rate)
        samples = torch.cat([state.samples, ready.waveform], -1)

        @cache
        def whole(channels: tuple[int, ...]) -> tuple[Tensor, Tensor]:
            band, power = self._band.analyse(samples[list(channels)])
            return directions_of(band).vectors, power

        def part(own: slice, channels: tuple[int, ...]) -> tuple[Tensor, Tensor]:
            z, power = whole(channels)
            return z[..., own], power[own]

        found = []
        for start in range(0, blocks.shape[-1], size):
            row = (state.health.pending.shape[-1] + start + size) // judge.frame - 1
            working = np.flatnonzero(verdicts.faults[row] == 0).tolist()
            own = slice(start // hop, (start + size) // hop)
            is_restart, reference = any(ready.is_restart[own]), int(verdicts.reference[row])
            sound = ready.waveform[:, start : start + size], ready.scale[own][-1]
            found.append(Block(partial(part, own), working, is_restart, reference, *sound))
        return found, ListenerState(
            health, conditioner, samples[:, -frames.overlap :].clone(), *state[3:]
        )

    def notices(self, before: HealthState, after: HealthState) -> list[str]:
        starts, faults = (after.since * self._judge.frame).tolist(), after.faults.tolist()
        lost = sorted({*before.working} - {*after.working})
        outages = (Outage(each, Fault(faults[each]), starts[each], None) for each in lost)
        return [outage.describe(self._frames.sample_rate) for outage in outages]

    def listen(
        self, block: Block, channels: list[int], state: ListenerState
    ) -> tuple[Features, ListenerState]:
        """The features of some channels of the next block."""
        z, power = block.analyse(tuple(channels))
        # What lay 120 dB under this sound was no noise to measure it by.
        kept = 0 if block.is_restart else 1
        power = torch.cat([state.power * kept, power])
        smooth = smoothed(power)
        past, least = state.minima[: kept * FLOOR_BLOCKS], block_minima(smooth)
        floor = torch.cat([past, least]).amin(0)
        features = self._band.features(z, power, smooth, floor)
        # Sound fades in after silence, so that block's least is no floor for later ones.
        least = least.where(power.amax(1).amin() > 0, torch.inf)
        minima = torch.cat([past, least])[1 - FLOOR_BLOCKS :]
        return features, ListenerState(*state[:3], power[-HISTORY:], minima)
