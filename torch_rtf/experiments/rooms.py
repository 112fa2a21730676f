"""Shoebox rooms by pyroomacoustics' image method, with a reverberation time that is measured."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import pyroomacoustics
import torch
from torch import Tensor

from torch_rtf.checks import check_number
from torch_rtf.evaluation.cache import cached_tensor, code_digest, digest

_RECEIVERS_AT_ONCE = 128
_CALIBRATION_STEPS = 8


@dataclass
class Room:
    """``size`` is in metres. The walls absorb whatever makes the responses decay in ``t60``."""

    size: Sequence[float]
    t60: float
    sample_rate: int = 16_000

    def __post_init__(self) -> None:
        self.t60 = check_number("t60", self.t60, 0.05, 1.5)
        self.size = [check_number("Each side of the room", each, 1, 50) for each in self.size]

    def _responses(self, absorption: float, source: Tensor, receivers: Tensor) -> np.ndarray:
        # Late reflections run along the room's longer sides. This order follows them 40 dB down.
        order = round(8 + 240 * self.t60 / sorted(self.size)[1])
        material = pyroomacoustics.Material(absorption)
        room = pyroomacoustics.ShoeBox(
            self.size, self.sample_rate, materials=material, max_order=order
        )
        room.add_source(source.tolist())
        room.add_microphone_array(receivers.T.numpy())
        room.compute_rir()
        seconds = 0.75 * self.t60 + float(np.linalg.norm(self.size)) / 343
        rirs = np.zeros((len(receivers), int(seconds * self.sample_rate)), np.float32)
        for row, (taps,) in zip(rirs, room.rir, strict=True):
            row[: len(taps)] = taps[: len(row)]
        return rirs

    def _absorption(self, source: Tensor, receivers: Tensor) -> float:
        """By bisection: in a shoebox, Sabine's formula misses by up to half."""
        low, high = 0.02, 0.99
        for _ in range(_CALIBRATION_STEPS):
            middle = (low * high) ** 0.5
            rirs = self._responses(middle, source, receivers)
            is_too_live = measured_t60(torch.from_numpy(rirs), self.sample_rate) > self.t60
            low, high = (middle, high) if is_too_live else (low, middle)
        return (low * high) ** 0.5

    def simulate(self, microphones: Tensor, sources: Tensor) -> Tensor:
        """``(source, channel, tap)`` responses, for positions of ``(n, 3)`` in metres."""
        points = torch.cat([microphones, sources])
        if not ((points > 0) & (points < torch.tensor(self.size))).all():
            raise ValueError(f"A microphone or source lies outside the room of {self.size} m.")
        absorption = self._absorption(microphones[0], sources[:: -(-len(sources) // 6)])
        # By reciprocity, with the microphones as the few sources whose images are needed.
        blocks = [
            np.stack([self._responses(absorption, each, block) for each in microphones], 1)
            for block in sources.split(_RECEIVERS_AT_ONCE)
        ]
        return torch.from_numpy(np.concatenate(blocks))

    def cached(self, microphones: Tensor, sources: Tensor) -> Tensor:
        """:meth:`simulate`, kept on disk."""
        code = code_digest("experiments/rooms"), pyroomacoustics.__version__
        key = digest(astuple(self), microphones, sources, code)
        return cached_tensor(f"responses-{key}", lambda: self.simulate(microphones, sources))


def measured_t60(rirs: Tensor, sample_rate: int) -> float:
    """From the mean energy decay curve of ``(..., tap)``, between 5 and 35 dB down."""
    remaining = rirs.double().square().flatten(0, -2).mean(0).flip(0).cumsum(0).flip(0)
    early, late = (int((remaining > remaining[0] * 10 ** (-db / 10)).sum()) for db in (5, 35))
    return 2 * (late - early) / sample_rate
