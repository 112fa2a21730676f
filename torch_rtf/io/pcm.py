"""Raw audio from a pipe."""

import warnings
from collections.abc import Iterator
from io import BufferedIOBase

import numpy as np
import torch
from torch import Tensor


def read_pcm(stream: BufferedIOBase, channels: int) -> Iterator[Tensor]:
    """``(channel, sample)`` chunks of interleaved little-endian 16-bit samples, as they arrive."""
    waiting, frame, is_first = b"", 2 * channels, True
    while arrived := stream.read1(1 << 18):
        if is_first and arrived[:4] in (b"RIFF", b"RF64", b"fLaC", b"OggS"):
            raise ValueError("Standard input has a file header. Send raw PCM, or name the file.")
        waiting, is_first = waiting + arrived, False
        whole = len(waiting) // frame * frame
        samples = np.frombuffer(waiting[:whole], "<i2").reshape(-1, channels).T / np.float32(32768)
        waiting = waiting[whole:]
        yield torch.from_numpy(samples)
    if is_first:
        raise ValueError("Standard input held no audio.")
    if waiting:
        warnings.warn("Standard input ended inside a frame. Is channels_in right?", stacklevel=1)
