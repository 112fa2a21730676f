"""Ito et al.'s protocol: a meeting through four designs of dictionary, and through our defaults."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from torch_rtf.acoustics.propagation import unit_vectors
from torch_rtf.diarization.segments import Segment
from torch_rtf.evaluation.examples import save_example
from torch_rtf.evaluation.methods import Output
from torch_rtf.evaluation.runs import Row, Run
from torch_rtf.evaluation.scoring import Scorer
from torch_rtf.experiments import meetings
from torch_rtf.experiments.corpus import Utterance, by_speaker
from torch_rtf.experiments.mixing import Noise, around_the_walls, generator_for, spatialise
from torch_rtf.experiments.rooms import Room
from torch_rtf.meeting.separator import MeetingSeparator
from torch_rtf.mixture.dictionary import SpatialDictionary

RATE = 16_000
DESIGNS = ("physical/physical", "physical/data", "data/physical", "data/data", "online", "offline")
METRICS = ("der", "count", "wer", "cpwer")
_NOISE_SECONDS = 20
# The paper's 17 places around a table. A talker is about this many metres off theirs.
_PLACES = 1.15 * unit_vectors(torch.arange(17) * (360 / 17), torch.full((17,), 20.0))
_OFF_PLACE = 0.02


def _seats(count: int, generator: torch.Generator) -> Tensor:
    """At places with at least one free between them."""
    first = int(torch.randint(len(_PLACES), (), generator=generator))
    taken = first + 2 * torch.randperm(len(_PLACES) // 2, generator=generator)[:count]
    return _PLACES[taken % len(_PLACES)] + _OFF_PLACE * torch.randn(count, 3, generator=generator)


@dataclass
class Protocol:
    room: Room
    microphones: Tensor  #: around their own centre
    corpus: Sequence[Utterance]
    noise: Noise
    snr_db: float
    seconds: float
    pattern: Sequence[Segment] | None
    designs: Sequence[str]
    scorer: Scorer
    seed: int

    def __post_init__(self) -> None:
        *self._talk, self._calibration = self.corpus

    def _responses(self, offsets: Tensor, in_room: bool = False) -> Tensor:
        centre = torch.tensor([0.48 * self.room.size[0], 0.46 * self.room.size[1], 0.8])
        return self.room.cached(centre + self.microphones, offsets if in_room else centre + offsets)

    def _noise(self, samples: int, generator: torch.Generator) -> Tensor:
        walls = around_the_walls(
            self.room.size, self.noise.sources, generator_for(self.seed, "walls")
        )
        noise = self.noise
        if noise.recording is None:
            # Reversed, so that no word of the babble can be recognised.
            some = self._talk[:: max(1, len(self._talk) // 24)]
            talk = torch.cat([each.read(RATE) for each in some])
            voices = torch.stack([talk.roll(third * len(talk) // 3) for third in range(3)])
            noise = noise._replace(recording=voices.sum(0).flip(0))
        return noise.heard(self._responses(walls, True), samples, generator)

    @cached_property
    def _separators(self) -> dict[str, MeetingSeparator]:
        """The data-driven entries come from other speech and other noise than any meeting's."""
        generator, made = generator_for(self.seed, "calibration"), {}
        for design in self.designs:
            speech, _, noise_entry = design.partition("/")
            noise = self._noise(_NOISE_SECONDS * RATE, generator) if noise_entry == "data" else None
            if speech == "data":
                heard = (
                    spatialise(self._calibration.read(RATE), rir)
                    for rir in self._responses(_PLACES)
                )
                dictionary = SpatialDictionary.from_recordings(
                    heard, RATE, positions=_PLACES, density="watson", noise=noise
                )
            else:
                density = "watson" if noise_entry else "cacg"
                dictionary = SpatialDictionary.from_geometry(
                    self.microphones, RATE, density=density, noise=noise
                )
            mode, chain = ("online", "paper") if noise_entry else (design, "default")
            name = f"{speech} speech, {noise_entry} noise" if noise_entry else f"ours, {design}"
            made[name] = MeetingSeparator(dictionary.to(self.scorer.device), mode=mode, chain=chain)
        return made

    def meeting(self, index: int) -> meetings.SimulatedMeeting:
        generator = generator_for(self.seed, "meeting", index)
        count = len({each.speaker for each in self.pattern}) if self.pattern else 4 + index % 3
        if count > len(_PLACES) // 2:
            raise ValueError(f"room.turns has {count} speakers, but the table seats 8.")
        voices = meetings.cast(by_speaker(self._talk), count, generator)
        if self.pattern:
            turns = meetings.turns_like(self.pattern, voices, self.seconds, RATE)
        else:
            turns = meetings.random_turns(voices, self.seconds, RATE, generator)
        names = list(dict.fromkeys(each.speaker for each in turns))
        rirs, noise = (
            self._responses(_seats(len(names), generator)),
            partial(self._noise, generator=generator),
        )
        return meetings.simulate(turns, names, rirs, noise, self.snr_db, RATE)

    def rows(self, index: int) -> tuple[list[Row], dict[str, Tensor]]:
        """One meeting's rows, and the first talker as each method hears them."""
        scene, names, dry = self.meeting(index)
        outputs = {"headset": Output(dry), "distant microphone": Output(scene.waveform[:1])}
        for name, separator in self._separators.items():
            outputs[name] = Output.of(separator(scene.waveform.to(self.scorer.device)))
        label = {"condition": self._condition, "input_snr": self.snr_db, "talkers": len(names)}
        scores = {name: self.scorer([scene], [each])[0] for name, each in outputs.items()}
        rows = [label | {"method": name} | each for name, each in scores.items() if each]
        return rows, {name: each.tracks[0] for name, each in outputs.items() if len(each.tracks)}

    @property
    def _condition(self) -> str:
        return f"T60 {1000 * self.room.t60:.0f} ms"

    def run(self, run: Run, count: int) -> Iterator[int]:
        """Saves the meetings that a run lacks, and counts them."""
        scenes = [f"{self._condition}/{index}" for index in range(count)]
        for (index,) in run.batches(scenes, 1):
            start, (rows, examples) = time.perf_counter(), self.rows(index)
            if not index:
                save_example(run.folder / "examples", examples, RATE)
            run.save(scenes[index], rows, seconds=time.perf_counter() - start)
            yield 1
