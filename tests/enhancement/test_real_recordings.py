from statistics import mean

import pytest
import torch

pytest.importorskip("soundfile")
pytest.importorskip("pyroomacoustics")

from benchmarks import measured, quality
from torch_rtf import Enhancer, metrics

CPU = torch.device("cpu")


# The Eigenmike's 32 channels take a minute, and are left to the benchmark.
@pytest.mark.parametrize("name", [each for each in measured.RESPONSES if each != "eigenmike"])
def test_stoi_on_measured_responses(data, name):
    scenes = [quality.scores(measured.scene(name, seed), CPU) for seed in range(4)]
    scores = {key: mean(each[key] for each in scenes) for key in scenes[0]}
    assert scores["with the interval"] > scores["float64 SciPy"] - 1
    assert min(scores["without it"], scores["lead-in cut off"]) > scores["float64 SciPy"] - 3
    assert min(each["no noise"] for each in scenes) > 97


@pytest.mark.parametrize(
    ("mixture", "close", "gain"),
    [
        ("aira/noisy-1source_mix", "aira/noisy-1source_dry", 15),
        ("utterances/kinect", "utterances/kinect_close", 3.5),
        ("utterances/cmu", "utterances/cmu_close", 4),
    ],
)
def test_real_recordings_gain(data, mixture, close, gain):
    waveform, reference = (measured.audio(data / f"{each}.flac") for each in (mixture, close))
    signals = torch.stack([waveform[0], Enhancer(16_000)(waveform)])
    assert 100 * metrics.stoi(signals, reference=reference[None], sample_rate=16_000).diff() > gain


def test_a_walking_talker_gains(data):
    scores = quality.scores(measured.walking_scene(0), CPU)
    assert scores["without it"] > max(scores["noisy"] + 10, scores["float64 SciPy"] + 1)


def test_a_real_moving_talker_keeps_their_level(data):
    assert quality.talker_levels(2.0, CPU).abs().max() < 2
