"""Raw audio from and to a pipe."""

import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from torch_rtf.checks import MOST_CHANNELS, check_choice, check_integer
from torch_rtf.io.pipe import LivePipe

#: Bytes in a sample, by FFmpeg's names. ``s24_32le`` is 24 bits in the low end of 32.
SAMPLE_FORMATS = {"s16le": 2, "s24le": 3, "s24_32le": 4, "s32le": 4, "f32le": 4}
_ALSA_NAMES = {
    "S16_LE": "s16le",
    "S24_3LE": "s24le",
    "S24_LE": "s24_32le",
    "S32_LE": "s32le",
    "FLOAT_LE": "f32le",
}
_HEADERS = (b"RIFF", b"RF64", b"fLaC", b"OggS", b"FORM", b"caff", b".snd", b"ID3\3", b"ID3\4")
_SAMPLES_AT_ONCE = 1 << 14
_BYTES_JUDGED, _EVERY_WIDTH = 12_000, 12
# Low-order bytes that are taken for high-order ones are noise at full scale, whose RMS is 0.58.
# That is so of at least half of the misread samples, and no recording of a room is as loud.
_MISREAD_RMS = 0.35


def _named(sample_format: str) -> str:
    name = _ALSA_NAMES.get(str(sample_format).upper(), str(sample_format).lower())
    return check_choice("sample_format", name, tuple(SAMPLE_FORMATS))


def _decoded(data: bytes, sample_format: str) -> np.ndarray:
    width = SAMPLE_FORMATS[sample_format]
    count = len(data) // width
    if sample_format == "f32le":
        return np.frombuffer(data, "<f4", count).copy()
    used = 3 if sample_format == "s24_32le" else width
    words = np.zeros((count, 4), np.uint8)
    words[:, 4 - used :] = np.frombuffer(data, np.uint8, count * width).reshape(-1, width)[:, :used]
    return words.view("<i4")[:, 0].astype(np.float32) / np.float32(2**31)


def _rms(data: bytes, sample_format: str) -> float:
    with np.errstate(all="ignore"):
        rms = np.sqrt(np.square(_decoded(data, sample_format), dtype=np.float64).mean())
    return float(np.nan_to_num(rms, nan=np.inf))


def _check_format(data: bytes, stated: str) -> None:
    """Refuses samples that are noise as stated and sound otherwise, and warns of doubtful ones."""
    data = data[: len(data) - len(data) % _EVERY_WIDTH]
    levels = {name: _rms(data, name) for name in ("f32le", "s16le", "s24le", "s24_32le", "s32le")}
    low, high = np.frombuffer(data, "<i2").reshape(-1, 2).T
    # Small positive integers are also tiny floats.
    fitting = [name for name, rms in levels.items() if 1e-9 < rms < _MISREAD_RMS / 2]
    advice = f"The samples on standard input do not look like {stated}. Try sample_format="
    if levels[stated] > _MISREAD_RMS and fitting:
        raise ValueError(f"{advice}{fitting[0]}.")
    if stated == "s16le" and not low.any():
        warnings.warn(f"{advice}s32le, unless every other channel is dead.", stacklevel=1)
    elif stated == "s32le" and "s16le" in fitting and low.any() and high.max() > 0:
        warnings.warn(f"{advice}s16le.", stacklevel=1)


def _chunks(stream: LivePipe | BinaryIO, channels: int, sample_format: str) -> Iterator[Tensor]:
    frame, opening, is_first = channels * SAMPLE_FORMATS[sample_format], b"", True
    with nullcontext(stream) if isinstance(stream, LivePipe) else LivePipe(stream) as pipe:
        for piece in pipe.pieces(frame, _SAMPLES_AT_ONCE):
            if is_first and piece.startswith(_HEADERS):
                raise ValueError(
                    "Standard input has a file header. Send raw PCM, or name the file."
                )
            if len(piece) < frame:
                message = "Standard input ended inside a frame. Is channels_in right?"
                warnings.warn(message, stacklevel=1)
                break
            if len(opening) < _BYTES_JUDGED:
                opening += piece
                # A device may start with digital silence, which tells nothing.
                silence = len(opening) - len(opening.lstrip(b"\0"))
                opening = opening[silence - silence % _EVERY_WIDTH :]
                if len(opening) >= _BYTES_JUDGED:
                    _check_format(opening, sample_format)
            is_first = False
            yield torch.from_numpy(_decoded(piece, sample_format).reshape(-1, channels).T)
    if is_first:
        raise ValueError("Standard input held no audio.")


def read_pcm(
    stream: LivePipe | BinaryIO, channels: int, *, sample_format: str = "s16le"
) -> Iterator[Tensor]:
    """Read interleaved samples without a header, as they arrive.

    The first sound is checked against the format: samples that look like another format's are a
    ``ValueError`` that names it.

    Args:
        stream: An open :class:`LivePipe`, or a binary stream, which is then drained by one.
        channels: How many are interleaved.
        sample_format: ``s16le``, ``s24le``, ``s24_32le``, ``s32le`` or ``f32le``; or in ALSA's
            words ``S16_LE``, ``S24_3LE``, ``S24_LE``, ``S32_LE`` or ``FLOAT_LE``.

    Returns:
        ``(channel, sample)`` float32 chunks of up to 16,384 samples, with full scale at 1.
    """
    return _chunks(
        stream, check_integer("channels", channels, 1, MOST_CHANNELS), _named(sample_format)
    )


def as_pcm(samples: Tensor, sample_format: str = "s16le") -> bytes:
    """``(sample,)`` in one of :func:`read_pcm`'s formats. Integers are limited to full scale."""
    name, values = _named(sample_format), samples.double().numpy(force=True)
    if name == "f32le":
        return values.astype("<f4").tobytes()
    full = 2 ** (23 if name == "s24_32le" else 8 * SAMPLE_FORMATS[name] - 1)
    words = np.rint(values * full).clip(-full, full - 1).astype("<i4")
    return words.view(np.uint8).reshape(-1, 4)[:, : SAMPLE_FORMATS[name]].tobytes()
