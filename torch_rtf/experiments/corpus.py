"""Dry speech for simulated scenes."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from torch_rtf.acoustics.resampling import resample
from torch_rtf.files import read_text
from torch_rtf.io.reading import natural_order, read_audio

#: Synthetic speech: our own sentences, spoken by three public-domain Piper voices, at 16 kHz.
BUNDLED = Path(__file__).parent / "speech"


@lru_cache(maxsize=128)
def read_mono(path: Path, sample_rate: int) -> Tensor:
    """A mono file as ``(sample,)`` at this rate. The result is shared, so leave it as it is."""
    waveform, rate = read_audio(path)
    if (waveform != waveform[:1]).any():
        raise ValueError(
            f"{path} has {len(waveform)} channels, but a source for a simulation must be mono and "
            "dry. To score array recordings, use evaluate --inputs."
        )
    return resample(waveform[0], rate, sample_rate)


class Utterance(NamedTuple):
    path: Path
    speaker: str
    text: str  #: empty where there is no transcript
    span: tuple[float, float] | None = None  #: in seconds, for a part of the file

    def read(self, sample_rate: int) -> Tensor:
        """``(sample,)``"""
        whole = read_mono(self.path, sample_rate)
        return whole[slice(*(round(t * sample_rate) for t in self.span))] if self.span else whole


def utterances_in(folder: Path) -> list[Utterance]:
    """The audio files at any depth. A name's part before the first - or _ is its speaker.

    Transcripts are lines from a file's name to its words, in ``transcripts.tsv`` or LibriSpeech's
    ``*.trans.txt``.
    """
    paths = [p for p in folder.rglob("[!.]*") if p.suffix.lower() in (".wav", ".flac", ".ogg")]
    if not paths:
        raise ValueError(f"{folder} holds no WAV, FLAC or Ogg files of speech.")
    lists = [
        *folder.rglob("transcripts.tsv"),
        *folder.rglob("*.trans.txt"),
        *folder.parent.glob("transcripts.tsv"),
    ]
    rows = (
        line.split("\t") if "\t" in line else line.split(None, 1)
        for each in lists
        for line in read_text(each).splitlines()
    )
    texts = {Path(row[0]).stem: row[-1].strip() for row in rows if len(row) >= 2}
    paths.sort(key=natural_order)
    read_mono(paths[0], 16_000)  # a folder of array recordings is refused before any work
    return [Utterance(p, re.split("[-_]", p.stem)[0], texts.get(p.stem, "")) for p in paths]


def by_speaker(utterances: list[Utterance]) -> dict[str, list[Utterance]]:
    """Each speaker's utterances, in their order."""
    voices: dict[str, list[Utterance]] = {}
    for each in utterances:
        voices.setdefault(each.speaker, []).append(each)
    return voices
