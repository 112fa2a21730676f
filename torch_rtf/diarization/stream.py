"""Chunks of any size, cut into the online mode's blocks so that all chunkings agree."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf.diarization.frames import Frames
from torch_rtf.diarization.online import DiarizerState, OnlineDiarizer
from torch_rtf.diarization.segments import Diarization, joined

BLOCKS_AT_ONCE = 25


class StreamState(NamedTuple):
    waiting: Tensor  #: ``(channel, sample)``, less than a block
    sample_rate: Tensor
    diarizer: DiarizerState


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Sets torch's threads for a while."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def step(
    online: OnlineDiarizer, frames: Frames, chunk: Tensor, state: StreamState, *, is_last: bool
) -> tuple[Diarization, StreamState]:
    """Decides all whole blocks. After the last chunk, zeros fill them up."""
    waiting, inner = torch.cat([state.waiting, chunk], -1), state.diarizer
    samples = int(inner.frame) * frames.hop + waiting.shape[-1]
    if is_last:
        waiting = pad(waiting, (0, frames.overlap + -(samples + frames.overlap) % frames.block))
    parts, size = [], BLOCKS_AT_ONCE * frames.block
    whole = waiting.shape[-1] // frames.block * frames.block
    for start in range(0, whole, size):
        blocks = waiting[:, start : min(start + size, whole)]
        with threads(1):  # the steps are so small that a second thread halves the speed
            part, after = online.advance(blocks, inner, samples)
        # The zeros after the last chunk are no fault of the microphones.
        for notice in () if is_last else online.notices(inner, after):
            warnings.warn(notice, stacklevel=3)
        parts.append(part)
        inner = after
    if is_last:
        parts.append(online.finish(inner, samples))
    rest = waiting[:, whole:].clone()
    return joined(parts or [online.so_far(inner)]), StreamState(rest, state.sample_rate, inner)
