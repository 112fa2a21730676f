"""Noisy and clean files of the bundled speech."""

from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import resample_poly

from torch_rtf.experiments.corpus import BUNDLED


def speech(index, seconds, rate=16_000):
    samples = soundfile.read(sorted(BUNDLED.glob("*.ogg"))[5 * index % 36])[0]
    return 0.3 * resample_poly(np.resize(samples, int(seconds * 16_000)), rate, 16_000)


def write(path, signal, rate=16_000):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.transpose(signal), rate, "FLOAT")


def write_pairs(folder, count=6):
    """Of several lengths, rates and channel counts. Gives each name's mixture, speech and rate."""
    random, pairs = np.random.default_rng(0), {}
    for index in range(count):
        rate = (16_000, 16_000, 8_000, 48_000)[index % 4]
        clean = speech(index, 1.5 + 0.37 * index, rate)
        noisy = clean + 0.02 * random.standard_normal((2 + index % 5 // 4, len(clean)))
        write(folder / "in" / f"take{index}.wav", noisy, rate)
        write(folder / "clean" / f"take{index}.wav", clean, rate)
        pairs[f"take{index}"] = noisy, clean, rate
    return pairs


def average(waveform, *, lengths):
    return waveform.mean(1)
