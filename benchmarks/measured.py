"""Scenes mixed from the measured responses and real speech under ``TORCH_RTF_DATA``."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
import yaml
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf.acoustics.geometry import circle, on_circle
from torch_rtf.acoustics.resampling import resample
from torch_rtf.experiments.mixing import (
    excerpt,
    noise_gain,
    pink_noise,
    spatialise,
    spatialise_moving,
)
from torch_rtf.experiments.rooms import Room
from torch_rtf.metrics import stoi

RATE = 16_000
RESPONSES = {
    "mirage-oog 300 ms": "mirage-oog/rir_t60_300ms.npz",
    "mirage-oog 600 ms": "mirage-oog/rir_t60_600ms.npz",
    "surrey": "surrey/room_a.npz",
    "eigenmike": "eigenmike/em32.npz",
}
NOISES = ("pink", "babble", "dishes", "exercise_bike")


def data_folder() -> Path:
    if not os.environ.get("TORCH_RTF_DATA"):
        raise FileNotFoundError("TORCH_RTF_DATA does not name the folder of public test data")
    return Path(os.environ["TORCH_RTF_DATA"])


@cache
def split(name: str) -> dict:
    """The fields of the measured experiments' ``"test"`` or ``"tuning"`` split."""
    path = Path(__file__).parents[1] / "conf" / "evaluate" / "split" / f"{name}.yaml"
    return yaml.safe_load(path.read_text())


def audio(path: Path) -> Tensor:
    return torch.from_numpy(soundfile.read(path, dtype="float32")[0].T.copy())


@cache
def responses(name: str) -> Tensor:
    stored = np.load(data_folder() / RESPONSES[name])
    return resample(torch.from_numpy(stored["rir"]).float(), int(stored["fs"]), RATE)


def utterances(held_out: bool) -> list[Path]:
    """Defaults were tuned on the speakers that are not held out."""
    paths = sorted((data_folder() / "librispeech" / "untranscribed").glob("*.flac"))
    return paths[held_out::2]


def noise_source(kind: str, samples: int, generator: torch.Generator) -> Tensor:
    if kind == "pink":
        return pink_noise(samples, generator)
    return excerpt(audio(data_folder() / "noise" / f"{kind}.flac"), samples, generator)


class Scene(NamedTuple):
    speech: Tensor  #: ``(channel, sample)``, silent before ``lead``
    noise: Tensor
    lead: int

    @property
    def mixture(self) -> Tensor:
        return self.speech + self.noise

    def stoi(self, estimate: Tensor, channel: int = 0) -> float:
        """In percent, against the speech at one microphone."""
        reference = self.speech[channel, self.lead :]
        return 100 * float(stoi(estimate[self.lead :], reference=reference, sample_rate=RATE))


def scene(
    name: str, seed: int, *, snr_db: float = 0, lead_seconds: float = 2, held_out: bool = True
) -> Scene:
    """A talker and a point source of noise at two positions, over a sensor floor 40 dB down."""
    generator = torch.Generator().manual_seed(2 * seed + held_out)
    speakers, lead = utterances(held_out), int(lead_seconds * RATE)
    dry = audio(speakers[seed % len(speakers)])[: (4 + 3 * (seed % 3)) * RATE]
    rirs = responses(name)[torch.randperm(len(responses(name)), generator=generator)[:2]]
    speech = spatialise(pad(dry, (lead, 0)), rirs[0])
    source = noise_source(NOISES[seed % len(NOISES)], speech.shape[-1] + RATE, generator)
    noise = spatialise(source, rirs[1])[:, RATE:]
    noise = noise + 0.01 * noise.std() * torch.randn(noise.shape, generator=generator)
    return Scene(speech, noise * noise_gain(speech[0, lead:], noise[0, lead:], snr_db), lead)


def walking_scene(seed: int, *, held_out: bool = True) -> Scene:
    """Simulated: a talker walks a third of the way round a 6-mic circle, in noise at 0 dB."""
    generator = torch.Generator().manual_seed(2 * seed + held_out)
    centre, start = torch.tensor([3.1, 2.4, 1.2]), 360 * float(torch.rand((), generator=generator))
    path = on_circle(start + torch.linspace(0, 120, 41), 1.5) + torch.tensor([0, 0, 0.4])
    sources = centre + torch.cat([path, on_circle(torch.tensor([start - 100]), 2)])
    rirs = Room((6, 5, 2.8), 0.3).simulate(centre + circle(6, 0.06), sources)
    speech = spatialise_moving(audio(utterances(held_out)[seed]), rirs[:-1])
    speech = pad(speech, (2 * RATE, 0))
    noise = spatialise(noise_source(NOISES[seed % 4], speech.shape[-1], generator), rirs[-1])
    noise = noise + 0.01 * noise.std() * torch.randn(noise.shape, generator=generator)
    return Scene(speech, noise * noise_gain(speech[0, 2 * RATE :], noise[0], 0), 2 * RATE)
