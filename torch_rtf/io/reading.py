"""Audio files as recordings that are read a stretch at a time."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
import soundfile
import torch
from torch import Tensor

from torch_rtf.checks import MOST_CHANNELS, SAMPLE_RATES, check_integer

# libsndfile reads what is there, and only logs that the header promised more.
_SHORT_CHUNK = re.compile(
    r"^\s*(?:data|SSND|riff|Data Size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_SHORT_RF64 = re.compile(r"Calculated frame count (\d+) does not match .* chunk of (\d+)")
# Recorders that write to a pipe put one of these in place of a size that they cannot know.
_UNKNOWN_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000))


def natural_order(path: Path) -> list[str | int]:
    """A sort key that puts ``mic10`` after ``mic2``."""
    pieces = re.split(r"([0-9]+)", str(path).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _is_truncated(log: str) -> bool:
    if found := _SHORT_CHUNK.search(log):
        promised, present = map(int, found.groups())
        return promised > present and not any(promised in each for each in _UNKNOWN_SIZES)
    found = _SHORT_RF64.search(log)
    return found is not None and int(found[1]) < int(found[2])


def _truncation(path: Path) -> ValueError:
    return ValueError(
        f"{path} is truncated or damaged: it holds less audio than its header states. "
        "Copy it again, or rewrite what is left with sox or ffmpeg."
    )


def _open(path: Path, stack: ExitStack) -> soundfile.SoundFile:
    if not path.is_file():
        cause = "is not a regular file" if path.exists() else "does not exist"
        raise FileNotFoundError(f"{path} {cause}. Name an audio file.")
    try:
        # By descriptor, so that the format comes from the content and any name works.
        file = soundfile.SoundFile(os.dup(stack.enter_context(path.open("rb")).fileno()))
    except soundfile.LibsndfileError as error:
        raise ValueError(
            f"{path} cannot be read as audio ({error.error_string.rstrip('.')}). "
            "Use WAV, FLAC or another format that libsndfile reads."
        ) from None
    stack.enter_context(file)
    if _is_truncated(file.extra_info):
        raise _truncation(path)
    if not file.frames:
        raise ValueError(f"{path} holds no samples.")
    if not SAMPLE_RATES[0] <= file.samplerate <= SAMPLE_RATES[1]:
        raise ValueError(
            f"{path} states a sample rate of {file.samplerate} Hz. "
            f"Rates from {SAMPLE_RATES[0]} to {SAMPLE_RATES[1]} Hz are supported."
        )
    return file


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


class AudioFiles:
    """One recording: the channels of one or more files, side by side. A context manager."""

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        channels: Sequence[int] | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.name = str(paths[0]) if len(paths) == 1 else f"{paths[0]} to {paths[-1].name}"
        self._device = device
        with ExitStack() as stack:
            self._files = [(path, _open(path, stack)) for path in paths]
            first = self._files[0][1]
            self.sample_rate: int = first.samplerate
            self.samples: int = first.frames
            for path, file in self._files:
                if (file.samplerate, file.frames) != (self.sample_rate, self.samples):
                    raise ValueError(
                        f"{path} has {file.frames} samples at {file.samplerate} Hz, but {paths[0]} "
                        f"has {self.samples} at {self.sample_rate} Hz. One recording's microphones "
                        "need the same rate and length."
                    )
            self.present: int = sum(file.channels for _, file in self._files)
            self.channels = pick_channels(channels, self.present, self.name)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def read(self, start: int, stop: int) -> Tensor:
        """``(1, channel, sample)`` float32."""
        rows: list[np.ndarray] = []
        for path, file in self._files:
            try:
                file.seek(start)
                block = file.read(stop - start, "float32", always_2d=True)
            except soundfile.LibsndfileError:
                raise _truncation(path) from None
            if len(block) < stop - start:
                raise _truncation(path)
            rows.extend(block.T)
        picked = np.stack([rows[channel] for channel in self.channels])
        if not np.isfinite(picked).all():
            sample, row = np.argwhere(~np.isfinite(picked.T))[0]
            raise ValueError(
                f"{self.name} has a NaN or infinite sample in channel {self.channels[row]} at "
                f"{(start + sample) / self.sample_rate:.3f} s. Repair it, or leave the channel out."
            )
        return torch.from_numpy(picked).to(self._device).unsqueeze(0)


def read_audio(path: Path, *, channels: Sequence[int] | None = None) -> tuple[Tensor, int]:
    """A whole file as ``(channel, sample)``, and its sample rate."""
    with AudioFiles([path], channels=channels) as files:
        # In stretches, since a damaged header may claim more samples than memory holds.
        starts = range(0, files.samples, 1 << 20)
        parts = [files.read(start, min(start + starts.step, files.samples)) for start in starts]
        return torch.cat(parts, -1)[0], files.sample_rate
