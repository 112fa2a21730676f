"""Meetings of LibriSpeech talkers in simulated rooms, or through measured Eigenmike responses."""

import numpy as np
import torch
from torch import Tensor

from benchmarks import measured
from benchmarks.measured import RATE
from torch_rtf import SpatialDictionary
from torch_rtf.acoustics.geometry import preset
from torch_rtf.experiments import meetings
from torch_rtf.experiments.corpus import by_speaker, utterances_in
from torch_rtf.experiments.mixing import around_the_walls, spatialise
from torch_rtf.experiments.rooms import Room

ARRAYS = ("cube", "libricss", "respeaker", "eigenmike")
CONDITIONS = ("babble", "array errors", "point noise")
_BABBLE_SOURCES = 8


def _eigenmike() -> tuple[Tensor, Tensor, Tensor]:
    """Responses, positions, and the directions in which people sit."""
    stored = np.load(measured.data_folder() / "eigenmike" / "em32.npz")
    elevations = torch.from_numpy(stored["elevation_deg"])
    seated = ((elevations > 0) & (elevations < 35)).nonzero()[:, 0]
    return measured.responses("eigenmike"), torch.from_numpy(stored["src_pos"]).float(), seated


def dictionary_for(array: str) -> SpatialDictionary:
    if array != "eigenmike":
        return SpatialDictionary.from_geometry(array, RATE)
    rirs, positions, seated = _eigenmike()
    return SpatialDictionary.from_rirs(rirs[seated[::2]], RATE, positions=positions[seated[::2]])


def _responses(array: str, seats: Tensor, is_inexact: bool, generator: torch.Generator) -> Tensor:
    """The seats, then the babble's sources, then the point source."""
    draws = torch.rand(2, 3, generator=generator)
    if array == "eigenmike":
        rirs, positions, seated = _eigenmike()
        # Talkers sit between the dictionary's directions.
        between = seated[1::2][(seats @ positions[seated[1::2]].T).argmax(1)]
        others = torch.randperm(len(rirs), generator=generator)[: _BABBLE_SOURCES + 1]
        return rirs[torch.cat([between, others])]
    size = torch.tensor([5.0, 4.5, 2.6]) + draws[0] * torch.tensor([3, 2, 0.7])
    centre = torch.cat([size[:2] / 2 + 0.6 * (draws[1, :2] - 0.5), torch.tensor([0.8])])
    walls = around_the_walls(size.tolist(), _BABBLE_SOURCES, generator)
    others = torch.cat([walls, around_the_walls(size.tolist(), 1, generator)])
    microphones = centre + preset(array)
    if is_inexact:
        microphones = microphones + 1e-3 * torch.randn(microphones.shape, generator=generator)
    room = Room(size.tolist(), round(0.3 + 0.4 * float(draws[1, 2]), 2))
    return room.cached(microphones, torch.cat([centre + seats, others]))


def scene(
    array: str, condition: str, seed: int, *, held_out: bool = True, seconds: float = 60
) -> meetings.SimulatedMeeting:
    """Defaults were tuned on other rooms, and on speakers who have no transcripts."""
    generator = torch.Generator().manual_seed(2 * seed + held_out)
    folder = (
        measured.data_folder() / "librispeech" / ("transcribed" if held_out else "untranscribed")
    )
    voices = meetings.cast(by_speaker(utterances_in(folder)), 4 + seed % 3, generator)
    names, turns = list(voices), meetings.random_turns(voices, seconds, RATE, generator)
    seats = meetings.seat_positions(len(names), generator)
    snr_db = 3 + 12 * float(torch.rand((), generator=generator))
    rirs = _responses(array, seats, condition == "array errors", generator)

    def heard(kind: str, samples: int, rir: Tensor) -> Tensor:
        return spatialise(measured.noise_source(kind, samples, generator), rir)

    def noise(samples: int) -> Tensor:
        babble = sum(heard("babble", samples, each) for each in rirs[len(names) : -1])
        babble = babble / babble.std() + 0.03 * torch.randn(babble.shape, generator=generator)
        if condition != "point noise":
            return babble
        point = heard(("dishes", "exercise_bike")[seed % 2], samples, rirs[-1])
        return point / point.std() + 0.3 * babble

    snr_db = 10 if condition == "point noise" else snr_db
    meeting = meetings.simulate(turns, names, rirs, noise, snr_db, RATE)
    if condition == "array errors":
        gains = 10 ** (0.1 * (2 * torch.rand(rirs.shape[1], 1, generator=generator) - 1))
        meeting.scene.waveform.mul_(gains)
    return meeting
