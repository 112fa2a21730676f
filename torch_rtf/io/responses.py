"""Sets of impulse responses or calibration recordings: folders, npz, SOFA and MIRaGe trees."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from torch_rtf.acoustics.position_tables import read_table
from torch_rtf.checks import check_sample_rate
from torch_rtf.files import AnyPath
from torch_rtf.io import mirage
from torch_rtf.io.reading import AudioFiles, natural_order, pick_channels, read_audio
from torch_rtf.io.sofa import read_sofa

_MOST_BYTES = 16 << 30
_RESPONSE_KEYS = ("rir", "rirs", "hrir", "ir")
_RATE_KEYS = ("sample_rate", "fs", "sr", "rate")
_POSITION_KEYS = ("positions", "src_pos", "source_positions")
_MICROPHONE_KEYS = ("mic_pos", "mic_positions", "mics", "array_position", "listener_position")
# Microphones this near the origin, in metres, may be on the array's axes and not the room's.
_NEAR_ORIGIN = 0.05


class ResponseSet(NamedTuple):
    """What :func:`read_responses` returns."""

    signals: Tensor | Iterable[Tensor]  #: ``(channel, sample)`` for each position; read lazily
    sample_rate: int
    files: list[Path]  #: one for each position, or one for all
    positions: Tensor | None  #: ``(position, 3)`` in metres
    centre: Tensor | None = None  #: ``(3,)``, the array's place among them, if the file states it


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


#: Responses, sample rate, positions, and the array's centre.
Arrays = tuple[np.ndarray, object, np.ndarray | None, np.ndarray | None]


def _check_size(unpacked_bytes: int) -> None:
    if unpacked_bytes > _MOST_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {_MOST_BYTES >> 30} GB")


def _from_npz(path: Path) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(each.file_size for each in archive.infolist()))
    with np.load(path, allow_pickle=False) as stored:
        only_key = stored.files if len(stored.files) == 1 else []
        responses, rate, positions, microphones = (
            next((stored[key] for key in keys if key in stored), None)
            for keys in ((*_RESPONSE_KEYS, *only_key), _RATE_KEYS, _POSITION_KEYS, _MICROPHONE_KEYS)
        )
        if responses is None:
            raise ValueError(f"it has the arrays {stored.files}, and none is named rir")
    return responses, None if rate is None else rate.item(), positions, _centre_of(microphones)


def _centre_of(microphones: np.ndarray | None) -> np.ndarray | None:
    """From ``(channel, 3)`` or ``(3,)``, or from pyroomacoustics' ``(3, channel)``."""
    if microphones is None or microphones.ndim > 2:
        return None
    rows = np.atleast_2d(microphones).astype(float)
    # With three microphones either way fits, and the right one keeps them together.
    options = [each for each in (rows, rows.T) if each.shape[1] == 3]
    centre = min(options, key=lambda each: np.ptp(each, 0).max(), default=np.zeros((1, 3))).mean(0)
    return centre if np.linalg.norm(centre) > _NEAR_ORIGIN else None


def _from_sofa(path: Path) -> Arrays:
    responses, rate, positions, is_placed = read_sofa(path, _check_size)
    return responses, rate, positions, np.zeros(3) if is_placed else None


def _checked(arrays: Arrays, path: Path, sample_rate: int | None) -> ResponseSet:
    responses, rate, positions, centre = arrays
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
        torch.from_numpy(centre).float() if has_rows and centre is not None else None,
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


def _positions_for(found: ResponseSet, path: AnyPath) -> Tensor:
    if isinstance(found.signals, Tensor):
        count, positions = len(found.signals), read_table(path).positions
    else:
        count, positions = (
            len(found.files),
            read_table(path, [f.name for f in found.files]).positions,
        )
    if len(positions) != count:
        raise ValueError(f"{path} has {len(positions)} rows, but there are {count} positions.")
    return positions


def read_responses(
    source: AnyPath,
    *,
    positions: AnyPath | None = None,
    channels: list[int] | None = None,
    sample_rate: int | None = None,
    mirage_array: int = 2,
    mirage_t60: int | None = None,
) -> ResponseSet:
    """An impulse response or clean recording for each position of a talker.

    Args:
        source: A folder with a WAV or FLAC file for each position, an npz or SOFA file, or a
            MIRaGe tree.
        positions: A table with a row for each position. It replaces the source's own.
        channels: Those to read, counted from 0.
        sample_rate: In Hz, for an npz file that does not state its own.
        mirage_array: Which array of a MIRaGe tree, from 1 to 6.
        mirage_t60: Which T60 of a MIRaGe tree, in ms, if it holds several.

    Returns:
        The signals, their rate, files and positions. A SOFA file's are on the listener's own axes.
    """
    source = Path(source)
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
    if positions is None:
        return found
    return found._replace(positions=_positions_for(found, positions), centre=None)
