"""Simulated shoebox rooms."""

from collections.abc import Sequence

import numpy as np
import pyroomacoustics
import torch
from torch import Tensor


def simulate(
    size: Sequence[float], t60: float, microphones: Tensor, sources: Tensor, sample_rate: int
) -> Tensor:
    """``(source, channel, tap)`` responses by the image method, for ``(n, 3)`` positions."""
    absorption, order = pyroomacoustics.inverse_sabine(t60, size)
    room = pyroomacoustics.ShoeBox(
        size, sample_rate, materials=pyroomacoustics.Material(absorption), max_order=order
    )
    room.add_microphone_array(microphones.T.numpy())
    for source in sources.tolist():
        room.add_source(source)
    room.compute_rir()
    rirs = np.zeros((len(sources), len(microphones), int(t60 * sample_rate)), np.float32)
    for source, channel in np.ndindex(rirs.shape[:2]):
        taps = room.rir[channel][source][: rirs.shape[-1]]
        rirs[source, channel, : len(taps)] = taps
    return torch.from_numpy(rirs)
