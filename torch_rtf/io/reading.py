"""Audio files as recordings that are read a stretch at a time."""

import re
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from torch_rtf.checks import MOST_CHANNELS, check_integer
from torch_rtf.files import AnyPath
from torch_rtf.io.source import Source

# Recorders stop their channels a buffer or two apart. More means that the files do not belong.
_MOST_PADDED_SECONDS = 0.1
# Across all channels. So few stay in cache while they are transposed.
_VALUES_AT_ONCE = 1 << 16


def natural_order(path: AnyPath) -> list[str | int]:
    """A sort key that puts ``mic10`` after ``mic2``."""
    pieces = re.split(r"([0-9]+)", str(path).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def pick_channels(channels: Sequence[int] | None, present: int, name: str) -> list[int]:
    """The indices that ``channels`` names, checked against those that are present."""
    if channels is None:
        channels = range(present)
    if isinstance(channels, str) or not isinstance(channels, Sequence) or not channels:
        raise ValueError(f"channels must be a list such as [1,2,3,4], not {channels!r}.")
    picked = [check_integer("Each entry of channels", each, 0) for each in channels]
    if max(picked) >= present or len(set(picked)) < len(picked):
        raise ValueError(
            f"channels is {picked}, but {name} has {present}. "
            f"Name each at most once, counting from 0 to {present - 1}."
        )
    if len(picked) > MOST_CHANNELS:
        raise ValueError(
            f"{name} has {len(picked)} channels, but the limit is {MOST_CHANNELS}. "
            "Pick some with channels=[0,1,2,3]."
        )
    return picked


def _common_length(sources: list[Source]) -> int:
    longest = max(sources, key=lambda each: each.samples)
    rate = longest.sample_rate
    for each in sources:
        if each.sample_rate != rate or longest.samples - each.samples > _MOST_PADDED_SECONDS * rate:
            raise ValueError(
                f"{each.path} has {each.samples} samples at {each.sample_rate} Hz, but "
                f"{longest.path} has {longest.samples} at {rate} Hz. One recording's microphones "
                f"need the same rate, and lengths within {_MOST_PADDED_SECONDS} s."
            )
    if short := [str(each.path) for each in sources if each.samples < longest.samples]:
        most = longest.samples - min(each.samples for each in sources)
        warnings.warn(
            f"Padded {', '.join(short)} with up to {most} samples of silence, "
            f"to the length of {longest.path}.",
            stacklevel=3,
        )
    return longest.samples


class AudioFiles:
    """One recording on disk, for the pipelines' ``stream`` methods. A context manager.

    Opening a sound WAV or FLAC file does not read its audio. A file that cannot be read whole is
    a ``ValueError`` that names it. One object serves one thread.

    Args:
        paths: A file, or several whose channels go side by side in the order given. Those that
            are up to 0.1 s shorter than the longest are padded, with a warning.
        channels: The ones to read, counted from 0 across the files. The default is all.
        device: Where :meth:`read` puts its result.

    Attributes:
        samples: The length.
        sample_rate: In Hz.
        present: How many channels the files have.
        channels: The indices of those that are read.
        paths: The files.
        name: What messages call the recording.
    """

    def __init__(
        self,
        paths: AnyPath | Sequence[AnyPath],
        *,
        channels: Sequence[int] | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        files = [Path(each) for each in ([paths] if isinstance(paths, str | PathLike) else paths)]
        if not files:
            raise ValueError("paths is empty. Name an audio file, or one for each microphone.")
        self.name = str(files[0]) if len(files) == 1 else f"{files[0]} to {files[-1].name}"
        self.paths, self._device = files, device
        with ExitStack() as stack:
            self._sources = [Source(path, stack) for path in files]
            self.sample_rate = self._sources[0].sample_rate
            self.samples = _common_length(self._sources)
            self.present = sum(each.channels for each in self._sources)
            self.channels = pick_channels(channels, self.present, self.name)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def read(self, start: int, stop: int) -> Tensor:
        """``(1, channel, sample)`` float32, from sample ``start`` up to ``stop``."""
        if not 0 <= start <= stop <= self.samples:
            raise ValueError(f"{self.name} has {self.samples} samples, not {start} to {stop}.")
        picked = np.empty((len(self.channels), stop - start), np.float32)
        size = max(_VALUES_AT_ONCE // max(each.channels for each in self._sources), 1024)
        for first in range(start, stop, size):
            last = min(first + size, stop)
            rows = [row for each in self._sources for row in each.read(first, last).T]
            for target, channel in zip(picked, self.channels, strict=True):
                target[first - start : last - start] = rows[channel]
        if not (all(each.is_integer for each in self._sources) or np.isfinite(picked).all()):
            sample, row = np.argwhere(~np.isfinite(picked.T))[0]
            raise ValueError(
                f"{self.name} has a NaN or infinite sample in channel {self.channels[row]} at "
                f"{(start + sample) / self.sample_rate:.3f} s. Repair it, or leave the channel out."
            )
        return torch.from_numpy(picked).to(self._device).unsqueeze(0)


def read_audio(
    path: AnyPath | Sequence[AnyPath], *, channels: Sequence[int] | None = None
) -> tuple[Tensor, int]:
    """Read a whole recording, whatever length its header states.

    Args:
        path: A file such as WAV, FLAC, Ogg, MP3, M4A or MP4, told by its content; or a list with
            a file for each microphone, as for :class:`AudioFiles`.
        channels: The ones to read, counted from 0. The default is all.

    Returns:
        ``(channel, sample)`` float32 with full scale at 1, and the sample rate in Hz.
    """
    with AudioFiles(path, channels=channels) as files:
        return files.read(0, files.samples)[0], files.sample_rate
