"""A small array in a reverberant room, and what can go wrong with one of its channels."""

from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import torch
from scipy.signal import fftconvolve

import torch_rtf

RATE = 16_000


@cache
def voice(name, seconds):
    files = sorted(Path(torch_rtf.__file__).parent.rglob(f"{name}-*.ogg"))
    dry = np.resize(np.concatenate([soundfile.read(f)[0] for f in files]), seconds * RATE)
    return dry / dry.std()


@cache
def _room(channels, seconds, spread):
    rng = np.random.default_rng(0)
    responses = 0.02 * rng.standard_normal((channels, 3000)) * np.exp(-np.arange(3000) / 600)
    for response, delay in zip(responses, rng.integers(0, spread, channels), strict=True):
        response[:delay], response[delay] = 0, 1
    heard = fftconvolve(voice("john", seconds)[None], responses)[:, : seconds * RATE]
    return 0.03 * (heard + 0.03 * rng.standard_normal(heard.shape))


def room(channels=6, seconds=10, spread=4):
    """``spread`` is the longest delay between microphones, in samples."""
    return torch.tensor(_room(channels, seconds, spread), dtype=torch.float32)


def broken(waveform, kind, channel, start=0, stop=None):
    """With a fault from ``start`` to ``stop`` seconds."""
    own, noise = waveform[channel], torch.randn(waveform.shape[-1])
    faulty = {
        "zeros": lambda: 0 * own,
        "stuck": lambda: 0 * own + 0.7,
        "faint": lambda: 1e-5 * noise,
        "hiss": lambda: 0.1 * noise,
        "crackle": lambda: own + noise * (torch.rand_like(own) < 30 / RATE),
        "copy": lambda: -0.5 * waveform[0],
        "loopback": lambda: 0.03 * torch.tensor(voice("cori", len(own) // RATE)),
    }[kind]()
    part = slice(round(start * RATE), stop and round(stop * RATE))
    waveform = waveform.clone()
    waveform[channel, part] = faulty[part]
    return waveform


def read(path):
    return torch.from_numpy(soundfile.read(path, dtype="float32")[0].T.copy())
