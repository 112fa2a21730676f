"""Sets of impulse responses or calibration recordings: folders, npz, SOFA and MIRaGe trees."""

import math
import zipfile
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from torch_rtf.acoustics.position_tables import read_table
from torch_rtf.acoustics.propagation import unit_vectors
from torch_rtf.checks import check_sample_rate
from torch_rtf.io import mirage
from torch_rtf.io.reading import AudioFiles, natural_order, pick_channels, read_audio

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
                    f"but {files[0].name} has {count} at {rate} Hz. All positions need the same."
                )
            if not waveform.any():
                raise ValueError(f"{path} is silent. Remove it, or record that position again.")
            yield waveform

    return ResponseSet(signals(), rate, files, None)


Arrays = tuple[np.ndarray, object, np.ndarray | None]  #: responses, sample rate and positions


def _check_size(unpacked_bytes: int) -> None:
    if unpacked_bytes > _MOST_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {_MOST_BYTES >> 30} GB")


def _from_npz(path: Path) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(each.file_size for each in archive.infolist()))
    with np.load(path, allow_pickle=False) as stored:
        only_key = stored.files if len(stored.files) == 1 else []
        responses, rate, positions = (
            next((stored[key] for key in keys if key in stored), None)
            for keys in ((*_RESPONSE_KEYS, *only_key), _RATE_KEYS, _POSITION_KEYS)
        )
        if responses is None:
            raise ValueError(f"it has the arrays {stored.files}, and none is named rir")
    return responses, None if rate is None else rate.item(), positions


def _from_sofa(path: Path) -> Arrays:
    if not find_spec("netCDF4"):
        raise ValueError("the SOFA reader is missing: pip install 'torch_rtf[sofa]'")
    from netCDF4 import Dataset

    with Dataset(path) as sofa:
        sofa.set_auto_mask(False)
        stored = [sofa[name] for name in ("Data.IR", "Data.Delay", "SourcePosition")]
        _check_size(8 * sum(math.prod(each.shape) for each in stored))
        responses, delays, positions = (each[:] for each in stored)
        rate = check_sample_rate(float(sofa["Data.SamplingRate"][0]))
        if stored[2].Type.lower() == "spherical":
            azimuths, elevations, radii = torch.from_numpy(positions).T
            positions = (radii[:, None] * unit_vectors(azimuths, elevations)).numpy()
    if not (np.abs(delays) <= rate).all():
        raise ValueError("a delay is over a second long")
    if delays.any():
        delays = delays - min(delays.min(), 0)
        size = responses.shape[-1] + int(delays.max()) + 64
        _check_size(8 * responses[..., 0].size * size)
        turn = np.exp(-2j * np.pi * np.fft.rfftfreq(size) * delays[..., None])
        responses = np.fft.irfft(np.fft.rfft(responses, size) * turn, size)
    return responses, rate, positions if np.ptp(positions, 0).any() else None


def _checked(arrays: Arrays, path: Path, sample_rate: int | None) -> ResponseSet:
    responses, rate, positions = arrays
    if responses.ndim != 3 or not responses.size or responses.dtype.kind not in "fiu":
        found = f"{responses.dtype} {responses.shape}"
        raise ValueError(f"it holds {found}, not real (position, channel, tap)")
    if rate is None and sample_rate is None:
        raise ValueError("it does not state its sample rate. Give it as sample_rate=48000")
    has_rows = positions is not None and positions.shape == (len(responses), 3)
    return ResponseSet(
        torch.from_numpy(responses.astype(np.float32, copy=False)),
        check_sample_rate(sample_rate if rate is None else rate),
        [path],
        torch.from_numpy(np.array(positions, np.float32)) if has_rows else None,
    )


def _from_file(path: Path, channels: list[int] | None, sample_rate: int | None) -> ResponseSet:
    readers = {".npz": _from_npz, ".sofa": _from_sofa}
    if path.suffix.lower() not in readers:
        raise ValueError(f"{path} is not a folder, an .npz file or a .sofa file.")
    try:
        # The models name the position that holds NaN or infinity.
        with np.errstate(all="ignore"):
            found = _checked(readers[path.suffix.lower()](path), path, sample_rate)
    except Exception as error:  # zipfile, zlib, NumPy and netCDF each have their own
        cause = " ".join(str(error).split()).rstrip(".")
        raise ValueError(f"{path} cannot be read as responses: {cause}.") from None
    signals = cast(Tensor, found.signals)
    picked = pick_channels(channels, signals.shape[1], str(path))
    return found if channels is None else found._replace(signals=signals[:, picked])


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
