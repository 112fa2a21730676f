"""Writing audio a stretch at a time, whole or not at all, and never clipped."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
from torch import Tensor

from torch_rtf.checks import MOST_CHANNELS, check_sample_rate, check_tensor
from torch_rtf.files import AnyPath, scratch_beside, written_whole
from torch_rtf.io.source import send_command

SUFFIXES = (".wav", ".flac")
_MOST_WAV_BYTES = 2**32 - 2**16
_FLAC_PEAK = 0.999
_MOST_FLAC_CHANNELS = 8
_RF64_AUTO_DOWNGRADE, _UPDATE_HEADER_AUTO = 0x1210, 0x1061
_RESULT_TAG = "Made by torch_rtf"


@contextmanager
def _sound_file(
    path: Path, target: Path, is_result: bool, *layout: object
) -> Iterator[soundfile.SoundFile]:
    try:
        with (
            path.open("wb") as raw,
            soundfile.SoundFile(raw.fileno(), "w", *layout, closefd=False) as file,
        ):
            send_command(file, _RF64_AUTO_DOWNGRADE)  # one that stays small becomes a plain WAV
            if is_result:
                file.comment = _RESULT_TAG
            yield file
    except soundfile.LibsndfileError as error:
        raise OSError(
            f"{target} could not be written ({error.error_string}). Is the disk full?"
        ) from None


def _convert_to_flac(source: Path, target: Path, is_result: bool, peak: float) -> None:
    gain = _FLAC_PEAK / peak if peak > 1 else 1
    if gain < 1:
        message = f"{target} was turned down by {-20 * np.log10(gain):.1f} dB, since it would clip."
        warnings.warn(f"{message} A .wav output keeps the level.", stacklevel=1)
    with soundfile.SoundFile(source) as floats, written_whole(target) as scratch:
        layout = floats.samplerate, floats.channels, "PCM_24", "FILE", "FLAC"
        with _sound_file(scratch, target, is_result, *layout) as flac:
            for block in floats.blocks(1 << 18):
                flac.write(block * gain)


def _append(file: soundfile.SoundFile, waveform: Tensor, target: Path) -> float:
    """Returns the peak."""
    block = waveform.float().numpy(force=True).reshape(file.channels, -1).T
    if not np.isfinite(block).all():
        raise ValueError(f"{target} was not written, since it would hold NaN or infinity.")
    file.write(block)
    return float(np.abs(block).max(initial=0))


@contextmanager
def audio_writer(
    target: AnyPath,
    sample_rate: int,
    *,
    channels: int = 1,
    samples: int | None = None,
    is_result: bool = False,
) -> Iterator[Callable[[Tensor], None]]:
    """Write a file a stretch at a time. It appears when the ``with`` block ends without an error.

    Args:
        target: As for :func:`write_audio`.
        sample_rate: In Hz.
        channels: How many the file has.
        samples: The length, if it is known. A WAV that passes 4 GiB becomes RF64.
        is_result: Tags the file as a pipeline's output, which a later run does not take as input.

    Yields:
        A function that appends ``(channel, sample)`` or ``(sample,)``.
    """
    path = Path(target)
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path} cannot be written. Use the suffix {' or '.join(SUFFIXES)}.")
    is_flac, peak = path.suffix.lower() == ".flac", 0.0
    if is_flac and channels > _MOST_FLAC_CHANNELS:
        raise ValueError(f"{path} would have {channels} channels, but FLAC holds 8. Use .wav.")
    is_large = samples is None or 4 * channels * samples > _MOST_WAV_BYTES
    layout = (
        check_sample_rate(sample_rate),
        channels,
        "FLOAT",
        "FILE",
        "RF64" if is_large else "WAV",
    )

    def append(waveform: Tensor) -> None:
        nonlocal peak
        peak = max(peak, _append(file, waveform, path))

    with (scratch_beside if is_flac else written_whole)(path) as scratch:
        with _sound_file(scratch, path, is_result, *layout) as file:
            yield append
        if is_flac:
            _convert_to_flac(scratch, path, is_result, peak)


@contextmanager
def live_writer(target: Path, sample_rate: int) -> Iterator[Callable[[Tensor], None]]:
    """Like :func:`audio_writer` for a mono WAV, but it is playable after each stretch, and kept."""
    with _sound_file(target, target, True, sample_rate, 1, "FLOAT", "FILE", "RF64") as file:
        send_command(file, _UPDATE_HEADER_AUTO)

        def append(waveform: Tensor) -> None:
            _append(file, waveform, target)

        yield append


def write_audio(target: AnyPath, waveform: Tensor, sample_rate: int) -> None:
    """Write a file, whole or not at all, in place of any of that name.

    Args:
        target: ``.wav`` is float32, which cannot clip. ``.flac`` is 24-bit, and is turned down
            with a warning if it would. Missing folders are made.
        waveform: ``(channel, sample)`` or ``(sample,)``, with full scale at 1.
        sample_rate: In Hz.
    """
    check_tensor("waveform", waveform, ("sample",))
    channels, samples = waveform.shape[:-1].numel(), waveform.shape[-1]
    if channels > MOST_CHANNELS:
        raise ValueError(f"waveform is {tuple(waveform.shape)}, but it must be (channel, sample).")
    with audio_writer(target, sample_rate, channels=channels, samples=samples) as append:
        append(waveform)


def is_result(path: Path, *, or_untagged: bool = False) -> bool:
    """Whether a pipeline wrote this file. Release 0.1.0's have the same encoding, but no tag."""
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return False
    try:
        with path.open("rb") as raw, soundfile.SoundFile(os.dup(raw.fileno())) as file:
            encoding = "PCM_24" if file.format == "FLAC" else "FLOAT"
            is_tagged = file.comment == _RESULT_TAG
            return file.channels == 1 and (is_tagged or (or_untagged and file.subtype == encoding))
    except (soundfile.LibsndfileError, OSError):
        return False


def not_ours(path: Path) -> FileExistsError:
    """The error for an output that would take the place of a user's file."""
    return FileExistsError(
        f"{path} exists, and is not an earlier result that can be made again. "
        "Name another output, or replace it with overwrite=true."
    )
