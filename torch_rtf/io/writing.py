"""Writing audio a stretch at a time, whole or not at all, and never clipped."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
from torch import Tensor

from torch_rtf.files import scratch_beside, written_whole

SUFFIXES = (".wav", ".flac")
_MOST_WAV_BYTES = 2**32 - 2**16
_FLAC_PEAK = 0.999
_RF64_AUTO_DOWNGRADE = 0x1210


@contextmanager
def _sound_file(path: Path, target: Path, *layout: object) -> Iterator[soundfile.SoundFile]:
    try:
        with (
            path.open("wb") as raw,
            soundfile.SoundFile(raw.fileno(), "w", *layout, closefd=False) as file,
        ):
            # soundfile has no name for this: an RF64 file that stays small becomes a plain WAV.
            soundfile._snd.sf_command(file._file, _RF64_AUTO_DOWNGRADE, soundfile._ffi.NULL, 1)
            yield file
    except soundfile.LibsndfileError as error:
        raise OSError(
            f"{target} could not be written ({error.error_string}). Is the disk full?"
        ) from None


def _convert_to_flac(source: Path, target: Path, peak: float) -> None:
    gain = _FLAC_PEAK / peak if peak > 1 else 1
    if gain < 1:
        message = f"{target} was turned down by {-20 * np.log10(gain):.1f} dB, since it would clip."
        warnings.warn(f"{message} A .wav output keeps the level.", stacklevel=1)
    with soundfile.SoundFile(source) as floats, written_whole(target) as scratch:
        layout = floats.samplerate, floats.channels, "PCM_24", "FILE", "FLAC"
        with _sound_file(scratch, target, *layout) as flac:
            for block in floats.blocks(1 << 18):
                flac.write(block * gain)


@contextmanager
def audio_writer(
    target: Path, sample_rate: int, *, channels: int = 1, samples: int | None = None
) -> Iterator[Callable[[Tensor], None]]:
    """Gives a function that appends ``(channel, sample)`` or ``(sample,)``.

    WAV is float32, which cannot clip. FLAC is 24-bit, turned down with a warning if it would.
    A WAV that passes 4 GB becomes RF64.
    """
    if target.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{target} cannot be written. Use the suffix {' or '.join(SUFFIXES)}.")
    is_flac, peak = target.suffix.lower() == ".flac", 0.0
    is_large = samples is None or 4 * channels * samples > _MOST_WAV_BYTES
    layout = sample_rate, channels, "FLOAT", "FILE", "RF64" if is_large else "WAV"

    def append(waveform: Tensor) -> None:
        nonlocal peak
        block = waveform.float().numpy(force=True).reshape(channels, -1).T
        if not np.isfinite(block).all():
            raise ValueError(f"{target} was not written, since it would hold NaN or infinity.")
        peak = max(peak, float(np.abs(block).max(initial=0)))
        file.write(block)

    with (scratch_beside if is_flac else written_whole)(target) as scratch:
        with _sound_file(scratch, target, *layout) as file:
            yield append
        if is_flac:
            _convert_to_flac(scratch, target, peak)


def write_audio(target: Path, waveform: Tensor, sample_rate: int) -> None:
    """``(channel, sample)`` or ``(sample,)``."""
    channels, samples = waveform.shape[:-1].numel(), waveform.shape[-1]
    with audio_writer(target, sample_rate, channels=channels, samples=samples) as append:
        append(waveform)
