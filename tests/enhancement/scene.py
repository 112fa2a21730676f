"""Bundled voices around six microphones in a simulated room."""

from functools import cache

import torch

from torch_rtf import metrics
from torch_rtf.acoustics.geometry import circle, on_circle
from torch_rtf.experiments.corpus import BUNDLED, by_speaker, utterances_in
from torch_rtf.experiments.mixing import Noise, early_part, generator_for, noise_gain, spatialise
from torch_rtf.experiments.rooms import Room

RATE = 16_000


@cache
def _responses():
    centre = torch.tensor([2.9, 2.3, 1.2])
    places = centre + on_circle(torch.tensor([20.0, 140, 260]), 1.4)
    return Room((6, 5, 2.8), 0.4).cached(centre + circle(6, 0.06), places)


def talker(seat, seconds, *turns):
    """What the microphones hear, and its first 50 ms."""
    voice = list(by_speaker(utterances_in(BUNDLED)).values())[seat]
    dry, time = torch.cat([each.read(RATE) for each in voice]), torch.arange(seconds * RATE) / RATE
    is_on = sum((time >= start) & (time < end) for start, end in turns or [(0, seconds)])
    dry, rir = 0.05 * dry[: len(time)] / dry.std() * is_on, _responses()[seat]
    return spatialise(dry, rir), spatialise(dry, early_part(rir, RATE))


def noisy(speech, snr_db=0):
    noise = Noise(1, -25, lowest=0.02).heard(_responses()[2:], speech.shape[-1], generator_for(0))
    return speech + noise * noise_gain(speech[0], noise[0], snr_db)


def stoi(estimate, reference, start=0, end=None):
    span = slice(int(start * RATE), end and int(end * RATE))
    return 100 * float(metrics.stoi(estimate[span], reference=reference[span], sample_rate=RATE))
