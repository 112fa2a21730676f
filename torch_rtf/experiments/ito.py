"""Ito et al.'s protocol: a meeting through four designs of dictionary, and through our defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torch_rtf.acoustics.propagation import unit_vectors
from torch_rtf.diarization.segments import Segment
from torch_rtf.evaluation.runs import Row
from torch_rtf.experiments import meeting_scores, meetings
from torch_rtf.experiments.corpus import Utterance, by_speaker
from torch_rtf.experiments.mixing import Noise, around_the_walls, generator_for, spatialise
from torch_rtf.experiments.rooms import Room
from torch_rtf.meeting.separator import MeetingSeparator
from torch_rtf.mixture.dictionary import SpatialDictionary

RATE = 16_000
DESIGNS = ("physical/physical", "physical/data", "data/physical", "data/data", "online", "offline")
METRICS = ("der", "wer")
_NOISE_SECONDS, _MOST_TALKERS = 20, 6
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
    metrics: Sequence[str]
    recogniser: str
    seed: int
    device: torch.device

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
            talk = torch.cat(
                [each.read(RATE) for each in self.corpus[:: max(1, len(self.corpus) // 24)]]
            )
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
                    spatialise(self.corpus[-1].read(RATE), rir) for rir in self._responses(_PLACES)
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
            made[name] = MeetingSeparator(dictionary.to(self.device), mode=mode, chain=chain)
        return made

    def _meeting(self, index: int) -> tuple[list[meetings.Turn], list[str], meetings.Heard]:
        generator = generator_for(self.seed, "meeting", index)
        everyone = list(by_speaker(list(self.corpus)).items())
        order = torch.randperm(len(everyone), generator=generator)
        count = _MOST_TALKERS if self.pattern else 4 + index % 3
        voices = dict(everyone[each] for each in order[:count])
        if self.pattern:
            turns = meetings.turns_like(self.pattern, voices, self.seconds, RATE)
        else:
            turns = meetings.random_turns(voices, self.seconds, RATE, generator)
        names = list(dict.fromkeys(each.speaker for each in turns))
        noise = self._noise(max(each.start + len(each.speech) for each in turns) + RATE, generator)
        rirs = self._responses(_seats(len(names), generator))
        return turns, names, meetings.hear(turns, names, rirs, noise, self.snr_db, RATE)

    def run(self, index: int) -> tuple[list[Row], dict[str, Tensor]]:
        """One meeting's rows, and the first talker as each method hears them."""
        turns, names, heard = self._meeting(index)
        reference, seconds = meetings.reference_segments(turns, RATE), heard.dry.shape[-1] / RATE
        tracks = {"headset": heard.dry, "distant microphone": heard.mixture[0].expand_as(heard.dry)}
        scores: dict[str, Row] = {name: {} for name in (*tracks, *self._separators)}
        for name, separator in self._separators.items():
            found = separator(heard.mixture.to(self.device))
            score = meeting_scores.score_diarization(reference, found.segments, seconds)
            own = found.tracks.cpu() if found.speakers else heard.dry
            tracks[name] = meeting_scores.matched_tracks(
                own, [each.name for each in found.speakers], names, score.names
            )
            if "der" in self.metrics:
                scores[name] |= {
                    "der": 100 * score.error / score.speech,
                    "der_weight": score.speech,
                }
        for name, each in tracks.items() if "wer" in self.metrics else ():
            errors, words = meeting_scores.word_errors(
                turns, names, each, RATE, self.recogniser, self.device
            )
            scores[name] |= {"wer": 100 * errors / words if words else None, "wer_weight": words}
        label = {"condition": f"T60 {1000 * self.room.t60:.0f} ms", "input_snr": self.snr_db}
        rows = [label | {"method": name} | each for name, each in scores.items() if each]
        return rows, {name: each[0, : 10 * RATE] for name, each in tracks.items()}
