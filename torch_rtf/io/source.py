"""One audio file, with its true length and exact random access."""

import mmap
import os
import tempfile
import warnings
from contextlib import ExitStack
from io import FileIO
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile

from torch_rtf.checks import SAMPLE_RATES
from torch_rtf.io.decoding import decode, truncation
from torch_rtf.io.extent import (
    WIDTHS,
    concatenation,
    flac_ends_as_stated,
    is_at_end,
    is_truncated,
    uncompressed_extent,
)

_SET_RAW_START_OFFSET = 0x1090
_BIG_ENDIAN = ("AIFF", "AU", "CAF")
_CHECKED = ("WAV", "WAVEX", "RF64", "W64", "NIST", *_BIG_ENDIAN)


def send_command(file: soundfile.SoundFile, command: int, value: int | None = None) -> None:
    """Switch on, or set, one of libsndfile's options that soundfile has no name for."""
    data = soundfile._ffi.NULL if value is None else soundfile._ffi.new("int64_t*", value)
    soundfile._snd.sf_command(file._file, command, data, 1 if value is None else 8)


class _Sequential(soundfile.SoundFile):
    """soundfile seeks after each read of a seekable file, which makes a codec start again."""

    def seekable(self) -> bool:
        return False


def _is_chained(raw: FileIO) -> bool:
    """Whether a second Ogg stream begins, at which libsndfile would stop."""
    with mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"OggS\0\2", 1) > 0


class Source:
    """libsndfile reads what it can read whole, and FFmpeg decodes the rest to a temporary file."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        if not path.is_file():
            cause = "is not a regular file" if path.exists() else "does not exist"
            raise FileNotFoundError(f"{path} {cause}. Name an audio file.")
        self.path, self._seeks_exactly = path, True
        self._stack = stack = stack.enter_context(ExitStack())
        self._raw, self._size = stack.enter_context(FileIO(path)), path.stat().st_size
        self._position: int | None = None
        self.samples = 0
        if not self._open_in_place(self._raw, self._size):
            spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._open_raw(spool, *decode(path, spool), "FLOAT", "CPU")
            self.samples = self._file.frames
        self.sample_rate: int = self._file.samplerate
        self.channels: int = self._file.channels
        #: Integers are always finite.
        self.is_integer: bool = self._file.subtype.startswith("PCM")
        if not self.samples:
            raise ValueError(f"{path} holds no samples.")
        if not SAMPLE_RATES[0] <= self.sample_rate <= SAMPLE_RATES[1]:
            raise ValueError(
                f"{path} states a sample rate of {self.sample_rate} Hz. "
                f"Rates from {SAMPLE_RATES[0]} to {SAMPLE_RATES[1]} Hz are supported."
            )

    def _open(self, raw: IO[bytes], *layout: Any) -> soundfile.SoundFile:
        # By descriptor, so that the format comes from the content and any name works.
        os.lseek(raw.fileno(), 0, os.SEEK_SET)
        self._file = self._stack.enter_context(_Sequential(os.dup(raw.fileno()), "r", *layout))
        return self._file

    def _open_raw(self, raw: IO[bytes], *layout: Any) -> None:
        self._open(raw, *layout, "RAW")

    def _open_in_place(self, raw: FileIO, size: int) -> bool:
        if raw.read(3).startswith((b"ID3", b"\xff")):
            return False  # MPEG audio, whose length libsndfile would guess
        try:
            file = self._open(raw)
        except soundfile.LibsndfileError:
            return False
        self.samples = file.frames
        if file.format == "FLAC":
            if not flac_ends_as_stated(file, raw, size):
                return False
            file.close()
            self._open(raw)  # cheaper than a seek back
            self._position = 0
            return True
        if file.format in _CHECKED and file.subtype in WIDTHS:
            start, self.samples = uncompressed_extent(file, raw, size, self.path)
            if self.samples > file.frames:
                self._read_past_the_header(raw, start)
            return True
        # Two bytes are all that tell MPC2K, and raw PCM may start with them.
        if file.format in ("MP3", "MPC2K") or (file.format == "OGG" and _is_chained(raw)):
            return False
        if file.format in _CHECKED and is_truncated(file, raw):
            raise truncation(self.path)
        if "*** Unknown chunk marker" in file.extra_info:
            raise ValueError(f"{self.path} holds more than its header states. Repair the header.")
        self._seeks_exactly = False
        return True

    def _read_past_the_header(self, raw: FileIO, start: int) -> None:
        file = self._file
        endian = "BIG" if file.format in _BIG_ENDIAN else "LITTLE"
        endian = endian if file.endian == "FILE" else file.endian
        self._open_raw(raw, file.samplerate, file.channels, file.subtype, endian)
        send_command(self._file, _SET_RAW_START_OFFSET, start)
        stated, present = (each / file.samplerate for each in (file.frames, self.samples))
        warnings.warn(
            f"The header of {self.path} states {stated:.2f} s, but the file holds {present:.2f} s. "
            "All of it is read.",
            stacklevel=1,
        )

    def _spool(self) -> None:
        """A lossy decoder gives other samples after a seek, so it runs only once."""
        file, spool = self._file, self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        while len(block := file.read(1 << 16, "float32")):
            spool.write(block.data)
        spool.flush()
        self._open_raw(spool, file.samplerate, file.channels, "FLOAT", "CPU")
        self._seeks_exactly = True

    def read(self, start: int, stop: int) -> np.ndarray:
        """``(sample, channel)`` float32, with zeros after the file's end."""
        count = max(0, min(stop, self.samples) - start)
        try:
            if not self._seeks_exactly:
                self._spool()
            if count and start != self._position:
                self._file.seek(start)
            self._position = None
            block = self._file.read(count, "float32", always_2d=True)
        except soundfile.LibsndfileError:
            raise truncation(self.path) from None
        if len(block) < count:
            raise truncation(self.path)
        self._position = start + count if count else None
        # A seek cannot tell one file from several of its length in a row, but reading can.
        is_flac_end = self._position == self.samples and self._file.format == "FLAC"
        if is_flac_end and not is_at_end(self._raw, self._size):
            raise concatenation(self.path)
        return (
            block if count == stop - start else np.pad(block, ((0, stop - start - count), (0, 0)))
        )
