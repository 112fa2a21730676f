"""Online features: each block's directions, and their salience over a causal noise floor."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_rtf.diarization.parts import Parts
from torch_rtf.mixture.densities import directions_of
from torch_rtf.mixture.salience import FLOOR_BLOCKS, HISTORY, Features, block_minima, smoothed
from torch_rtf.recordings.conditioning import ConditionerState, condition
from torch_rtf.recordings.health import HealthState


class ListenerState(NamedTuple):
    health: HealthState
    conditioner: ConditionerState
    samples: Tensor  #: ``(channel, sample)``, which the next frames overlap
    power: Tensor  #: ``(time, freq)`` of the latest frames
    minima: Tensor  #: ``(block, freq)``, the least power in each of the latest blocks


class Listener:
    def __init__(self, parts: Parts) -> None:
        self._frames, self._band = parts.frames, parts.band

    def start(self, health: HealthState, device: torch.device) -> ListenerState:
        samples = torch.zeros(
            len(health.faults), self._frames.overlap, dtype=torch.float32, device=device
        )
        conditioner = condition(
            samples, None, block=self._frames.hop, sample_rate=self._frames.sample_rate
        )[1]
        power = samples.new_zeros(HISTORY, self._band.width)
        return ListenerState(health, conditioner, samples, power, power[:0])

    def listen(
        self, block: Tensor, channels: list[int], state: ListenerState
    ) -> tuple[Features, ListenerState]:
        """The features of some channels of a ``(channel, sample)`` block."""
        hop, rate = self._frames.hop, self._frames.sample_rate
        ready, conditioner = condition(block, state.conditioner, block=hop, sample_rate=rate)
        samples = torch.cat([state.samples, ready.waveform], -1)
        band, power = self._band.analyse(samples[channels])
        # What lay 120 dB under this sound was no noise to measure it by.
        kept = 0 if any(ready.is_restart) else 1
        power = torch.cat([state.power * kept, power])
        smooth = smoothed(power)
        past, least = state.minima[: kept * FLOOR_BLOCKS], block_minima(smooth)
        floor = torch.cat([past, least]).amin(0)
        features = self._band.features(directions_of(band).vectors, power, smooth, floor)
        # Sound fades in after silence, so that block's least is no floor for later ones.
        least = least.where(power.amax(1).amin() > 0, torch.inf)
        minima = torch.cat([past, least])[1 - FLOOR_BLOCKS :]
        latest = samples[:, -self._frames.overlap :].clone(), power[-HISTORY:], minima
        return features, ListenerState(state.health, conditioner, *latest)
