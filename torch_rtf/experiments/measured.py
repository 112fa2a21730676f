"""What the experiments on measured rooms share: a split's material, and its scenes on disk."""

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torch_rtf.acoustics.propagation import steering_vectors, unit_vectors
from torch_rtf.acoustics.resampling import resample
from torch_rtf.evaluation.cache import cache_folder, code_digest, digest
from torch_rtf.experiments.corpus import Utterance, by_speaker, read_mono, utterances_in
from torch_rtf.experiments.mixing import early_part
from torch_rtf.files import write_text
from torch_rtf.io import read_audio, read_geometry
from torch_rtf.io.manifests import Record

RATE = 16_000
#: In degrees: seats nearer than the first are in line, and past the second they are apart.
IN_LINE, APART = 10, 20
_DIRECT_TAPS, _LEAD_TAPS = 40, 16
_CODE = "experiments/measured", "experiments/mixing", "experiments/meetings", "experiments/corpus"


class MeasuredRoom(NamedTuple):
    name: str
    array: Path  #: the table of the microphones' positions
    seats: Tensor  #: ``(seat, channel, tap)``
    azimuths: Tensor  #: ``(seat,)`` in degrees
    #: ``(source, channel, tap)``: the corners, or else the seats' late reverberation.
    background: Tensor
    has_corners: bool

    def gaps(self, seat: int) -> Tensor:
        """``(seat,)``: degrees from this one."""
        return ((self.azimuths - self.azimuths[seat] + 180) % 360 - 180).abs()

    def seats_apart(
        self, count: int, generator: torch.Generator, taken: Sequence[int] = ()
    ) -> list[int]:
        """Up to ``count`` in all, each new one in a direction of its own."""
        seats = list(taken)
        for seat in torch.randperm(len(self.seats), generator=generator).tolist():
            if len(seats) < count and (self.gaps(seat)[seats] > APART).all():
                seats.append(seat)
        return seats


def _azimuths(rirs: Tensor, microphones: Tensor) -> Tensor:
    """By SRP-PHAT on each response's direct sound, so that no file name needs reading."""
    levels = rirs.abs().amax(1)
    onsets = (levels > 0.3 * levels.amax(-1, keepdim=True)).int().argmax(-1) - _LEAD_TAPS
    direct = [
        rir.roll(-int(at), -1)[:, : _LEAD_TAPS + _DIRECT_TAPS]
        for rir, at in zip(rirs, onsets, strict=True)
    ]
    spectra, angles = torch.fft.rfft(torch.stack(direct), 128).sgn(), torch.arange(0.0, 360, 2)
    directions, hertz = unit_vectors(angles, 0 * angles), torch.fft.rfftfreq(128, 1 / RATE)
    steering = steering_vectors(microphones.float(), directions, hertz)
    return angles[torch.einsum("dfc,scf->sdf", steering.conj(), spectra).abs().sum(-1).argmax(-1)]


@dataclass(frozen=True)
class Split:
    """Paths count from ``folder``.

    Args:
        folder: The data.
        rooms: For each room, a pattern that matches its responses. Files named ``BG*`` are noise
            sources. The nearest ``mics.csv`` above them gives the array.
        speech: A folder of mono utterances.
        noise: A folder with ``babble`` and ``dishes``.
        noise_part: From which to which share of each noise recording is used.
        turns: An RTTM file of a real meeting.
    """

    folder: Path
    rooms: Sequence[str]
    speech: str
    noise: str
    noise_part: Sequence[float]
    turns: str

    def files(self, pattern: str) -> list[Path]:
        if not (found := sorted(self.folder.glob(pattern))):
            raise FileNotFoundError(f"{self.folder} holds no {pattern}. See docs/experiments.md.")
        return found

    def _room(self, pattern: str) -> MeasuredRoom:
        paths = self.files(pattern)
        tables = (each / "mics.csv" for each in paths[0].absolute().parents)
        if not (array := next(filter(Path.exists, tables), None)):
            raise FileNotFoundError(f"There is no mics.csv beside or above {paths[0]}.")
        read = [resample(*read_audio(each), RATE).T for each in paths]
        rirs = pad_sequence(read, batch_first=True).mT
        is_corner = torch.tensor([each.name.startswith("BG") for each in paths])
        seats, has_corners = rirs[~is_corner], bool(is_corner.any())
        background = rirs[is_corner] if has_corners else seats - early_part(seats, RATE)
        azimuths = _azimuths(seats, read_geometry(array))
        return MeasuredRoom(pattern.strip("/*_"), array, seats, azimuths, background, has_corners)

    @cached_property
    def measured_rooms(self) -> list[MeasuredRoom]:
        return list(map(self._room, self.rooms))

    @cached_property
    def voices(self) -> dict[str, list[Utterance]]:
        return by_speaker(utterances_in(self.folder / self.speech))

    def noise_recording(self, name: str) -> Tensor:
        whole = read_mono(self.files(f"{self.noise}/{name}.*")[0], RATE)
        return whole[slice(*(int(share * len(whole)) for share in self.noise_part))]

    def digest(self) -> str:
        patterns = *self.rooms, f"{self.speech}/**/*.*", f"{self.noise}/*", self.turns
        sizes = [(p.name, p.stat().st_size) for pattern in patterns for p in self.files(pattern)]
        return digest(str(self.folder), astuple(self)[1:], sizes)


def data_set(
    name: str, split: Split, count: int, write: Callable[[Split, int, Path], Record]
) -> Path:
    """The manifest of an experiment's first scenes. Those that are not yet cached are written."""
    key = digest(
        split.digest(), code_digest(f"experiments/{write.__module__.rpartition('.')[2]}", *_CODE)
    )
    folder = (cache_folder() / f"{name}-{key}").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        rows = [folder / "rows" / f"{index}.json" for index in range(count)]
        for index, row in enumerate(rows):
            if not row.exists():
                write_text(row, json.dumps(write(split, index, folder)) + "\n")
        manifest = folder / f"first-{count}.jsonl"
        write_text(manifest, "".join(each.read_text("utf-8") for each in rows))
    return manifest
