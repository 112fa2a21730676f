"""Chunks of any size, cut into the online mode's blocks so that all chunkings agree."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf.diarization.frames import Frames
from torch_rtf.diarization.online import DiarizerState, OnlineDiarizer
from torch_rtf.diarization.segments import Diarization


class StreamState(NamedTuple):
    waiting: Tensor  #: ``(channel, sample)``, less than a block
    sample_rate: Tensor
    diarizer: DiarizerState


def joined(parts: Sequence[Diarization]) -> Diarization:
    """Consecutive parts as one. Speakers who are found later are silent in earlier parts."""
    *_, last = parts
    activity = [pad(p.activity, (0, 0, 0, len(last.speakers) - len(p.speakers))) for p in parts]
    directions = {
        name: [each for part in parts for each in part.directions.get(name, ())]
        for name in last.directions
    }
    segments = sorted(each for part in parts for each in part.segments)
    return Diarization(segments, last.speakers, torch.cat(activity, 1), last.told_by, directions)


def step(
    online: OnlineDiarizer, frames: Frames, chunk: Tensor, state: StreamState, *, is_last: bool
) -> tuple[Diarization, StreamState]:
    """Decides all whole blocks. After the last chunk, zeros fill them up."""
    waiting, inner = torch.cat([state.waiting, chunk], -1), state.diarizer
    samples = int(inner.frame) * frames.hop + waiting.shape[-1]
    if is_last:
        waiting = pad(waiting, (0, frames.overlap + -(samples + frames.overlap) % frames.block))
    parts, count = [], waiting.shape[-1] // frames.block
    for start in range(0, count * frames.block, frames.block):
        part, inner = online.advance(waiting[:, start : start + frames.block], inner, samples)
        parts.append(part)
    if is_last:
        parts.append(online.finish(inner, samples))
    rest = waiting[:, count * frames.block :].clone()
    return joined(parts or [online.so_far(inner)]), StreamState(rest, state.sample_rate, inner)
