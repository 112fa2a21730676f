"""Sets of impulse responses or calibration recordings: folders, npz, SOFA and MIRaGe trees."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_rtf.checks import check_sample_rate
from torch_rtf.io import mirage
from torch_rtf.io.reading import AudioFiles, natural_order, pick_channels, read_audio
from torch_rtf.io.tables import read_table

_MOST_BYTES = 16 << 30
_RESPONSE_KEYS = ("rir", "rirs", "hrir", "ir")
_RATE_KEYS = ("sample_rate", "fs", "sr", "rate")
_POSITION_KEYS = ("positions", "src_pos", "source_positions")


class ResponseSet(NamedTuple):
    signals: Tensor | Iterable[Tensor]  #: ``(channel, sample)`` for each position; read lazily
    sample_rate: int
    files: list[Path]  #: one for each position, or one for all
    positions: Tensor | None


def _from_folder(folder: Path, channels: list[int] | None) -> ResponseSet:
    files = [
        p for p in folder.iterdir() if p.suffix.lower() in (".wav", ".flac") and p.name[0] != "."
    ]
    if not files:
        raise ValueError(f"{folder} holds no WAV or FLAC files. Put one for each position in it.")
    files.sort(key=natural_order)
    with AudioFiles(files[:1], channels=channels) as first:
        rate, count = first.sample_rate, len(first.channels)

    def signals() -> Iterator[Tensor]:
        for path in files:
            waveform, own_rate = read_audio(path, channels=channels)
            if (len(waveform), own_rate) != (count, rate):
                raise ValueError(
                    f"{path} has {len(waveform)} channels at {own_rate} Hz, "
                    f"but {files[0].name} has "
                    f"{count} at {rate} Hz. All positions need the same."
                )
            if not waveform.any():
                raise ValueError(f"{path} is silent. Remove it, or record that position again.")
            yield waveform

    return ResponseSet(signals(), rate, files, None)


def _from_npz(path: Path) -> tuple[np.ndarray, object, np.ndarray | None]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > _MOST_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {_MOST_BYTES >> 30} GB")
        with np.load(path, allow_pickle=False) as stored:
            responses, rate, positions = (
                next((stored[key] for key in keys if key in stored), None)
                for keys in (
                    (*_RESPONSE_KEYS, *stored.files[: len(stored.files) == 1]),
                    _RATE_KEYS,
                    _POSITION_KEYS,
                )
            )
            if responses is None:
                raise ValueError(f"it has the arrays {stored.files}, and none is named rir")
        return responses, None if rate is None else rate.item(), positions
    except Exception as error:  # zipfile, zlib and NumPy each have their own for damaged files
        raise ValueError(f"{path} cannot be read as responses: {error}.") from None


def _from_sofa(path: Path) -> tuple[np.ndarray, object, np.ndarray | None]:
    try:
        from netCDF4 import Dataset
    except ImportError:
        raise ValueError(f"{path} needs the SOFA reader: pip install 'torch_rtf[sofa]'") from None
    try:
        with Dataset(path) as sofa:
            sofa.set_auto_mask(False)
            if 8 * sofa["Data.IR"].size > _MOST_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {_MOST_BYTES >> 30} GB")
            responses, delays = sofa["Data.IR"][:], sofa["Data.Delay"][:]
            rate, positions = float(sofa["Data.SamplingRate"][0]), sofa["SourcePosition"][:]
            is_spherical = sofa["SourcePosition"].Type.lower() == "spherical"
    except (OSError, ValueError, IndexError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path} cannot be read as SOFA impulse responses: {error}.") from None
    if is_spherical:
        (azimuth, elevation), radius = np.radians(positions.T[:2]), positions[:, 2:]
        flat = np.cos(elevation)
        positions = radius * np.stack(
            [flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)], 1
        )
    if delays.any():
        size = responses.shape[-1] + int(min(delays.max(), rate)) + 64
        turn = np.exp(-2j * np.pi * np.fft.rfftfreq(size) * delays[..., None])
        responses = np.fft.irfft(np.fft.rfft(responses, size) * turn, size)
    return responses, rate, positions if np.ptp(positions, 0).any() else None


def _from_file(path: Path, channels: list[int] | None, sample_rate: int | None) -> ResponseSet:
    readers = {".npz": _from_npz, ".sofa": _from_sofa}
    if path.suffix.lower() not in readers:
        raise ValueError(f"{path} is not a folder, an .npz file or a .sofa file.")
    responses, rate, positions = readers[path.suffix.lower()](path)
    if responses.ndim != 3 or responses.dtype.kind not in "fiu":
        raise ValueError(
            f"{path} holds {responses.dtype} {responses.shape}, not real (position, channel, tap)."
        )
    if rate is None and sample_rate is None:
        raise ValueError(f"{path} does not state its sample rate. Give it as sample_rate=48000.")
    picked = pick_channels(channels, responses.shape[1], str(path))
    signals = torch.from_numpy(responses.astype(np.float32, copy=False))
    has_rows = positions is not None and positions.shape == (len(responses), 3)
    return ResponseSet(
        signals if channels is None else signals[:, picked],
        check_sample_rate(rate or sample_rate),
        [path],
        torch.from_numpy(np.array(positions, np.float32)) if has_rows else None,
    )


def _positions_for(found: ResponseSet, path: Path) -> Tensor:
    """By file name where the table's names are those of the files, and else in order."""
    positions, names = read_table(path)
    if isinstance(found.signals, Tensor):
        count = len(found.signals)
    else:
        count, rows = len(found.files), {name: row for row, name in enumerate(names or ())}
        matched = [rows.get(each.name, rows.get(each.stem)) for each in found.files]
        if None not in matched:
            return positions[torch.tensor(matched)]
        if any(each is not None for each in matched):
            raise ValueError(f"{path} has no row for {found.files[matched.index(None)].name}.")
    if len(positions) != count:
        raise ValueError(f"{path} has {len(positions)} rows, but there are {count} positions.")
    return positions


def read_responses(
    source: Path,
    *,
    positions: Path | None = None,
    channels: list[int] | None = None,
    sample_rate: int | None = None,
    mirage_array: int = 2,
    mirage_t60: int | None = None,
) -> ResponseSet:
    """``sample_rate`` is for an npz file that does not state its own."""
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist.")
    if not source.is_dir():
        found = _from_file(source, channels, sample_rate)
    elif grid := mirage.find_grid(source, mirage_array, mirage_t60):
        found = ResponseSet(*mirage.read_grid(grid, channels))
    else:
        found = _from_folder(source, channels)
    if sample_rate not in (None, found.sample_rate):
        raise ValueError(
            f"{source} is at {found.sample_rate} Hz, not {sample_rate} Hz. Leave sample_rate out: "
            "the result serves recordings at any rate."
        )
    return (
        found if positions is None else found._replace(positions=_positions_for(found, positions))
    )
