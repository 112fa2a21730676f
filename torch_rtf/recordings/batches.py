"""A batch of waveforms as groups of equally long items."""

from collections.abc import Iterator
from itertools import groupby

import torch
from torch import Tensor

from torch_rtf.checks import MOST_CHANNELS, check_tensor

# On the CPU, a group is about what the cache holds.
_GROUP_SAMPLES = {"cpu": 1 << 20}


def check_channels(channels: int) -> None:
    if channels < 2:
        raise ValueError(
            f"Beamforming needs at least 2 channels, but the recording has {channels}."
        )
    if channels > MOST_CHANNELS:
        raise ValueError(
            f"The recording has {channels} channels, but the limit is {MOST_CHANNELS}. "
            "A waveform is (..., channel, sample): transpose it if its samples come first."
        )


def as_items(waveform: Tensor) -> Tensor:
    """``(item, channel, sample)``, in at least float32."""
    check_tensor("waveform", waveform, ("channel", "sample"))
    check_channels(waveform.shape[-2])
    if not waveform.shape[-1]:
        raise ValueError(f"waveform has no samples: its shape is {tuple(waveform.shape)}.")
    dtype = torch.promote_types(waveform.dtype, torch.float32)
    return waveform.reshape(-1, *waveform.shape[-2:]).to(dtype)


def in_groups(items: Tensor, lengths: Tensor | None, batch: torch.Size) -> Iterator[Tensor]:
    """Runs of items in their order, without their padding."""
    count, channels, samples = items.shape
    valid = [samples] * count
    if lengths is not None:
        check_tensor("lengths", lengths)
        valid = lengths.flatten().tolist()
        if lengths.shape != batch or not all(0 < each <= samples for each in valid):
            raise ValueError(
                f"lengths must have the shape {tuple(batch)} and lie from 1 to {samples}."
            )
    start = 0
    for length, run in groupby(valid):
        stop = start + len(list(run))
        size = _GROUP_SAMPLES.get(items.device.type, 1 << 26) // (channels * length)
        yield from items[start:stop, :, :length].split(max(1, size))
        start = stop
