import csv
from pathlib import Path

import pytest
import torch

pytest.importorskip("soundfile")

import yaml

from torch_rtf.evaluation import load
from torch_rtf.experiments import meetings
from torch_rtf.experiments.catalogue import items_of
from torch_rtf.experiments.measured import Split
from torch_rtf.metrics import si_sdr

SPLITS = {
    path.stem: yaml.safe_load(path.read_text())
    for path in (Path(__file__).parents[2] / "conf/evaluate/split").glob("*.yaml")
}


def test_the_splits_share_nothing_and_know_the_seats_directions(data):
    test, tuning = (Split(data, **SPLITS[name]) for name in ("test", "tuning"))
    assert not {*test.voices} & {*tuning.voices} and not {*test.rooms} & {*tuning.rooms}
    assert tuning.noise_part[1] <= test.noise_part[0] and test.turns != tuning.turns
    with (data / "r3vival/labels.csv").open() as file:
        labels = [float(a) for row in csv.DictReader(file) if (a := row["azimuth_ccw_deg"])]
    errors = (test.measured_rooms[0].azimuths - torch.tensor(labels) + 180) % 360 - 180
    assert errors.abs().max() <= 4


def test_enhancement_scenes_hold_their_references_and_start_with_speech(data):
    for item in items_of("enhancement", data, SPLITS["tuning"], "quick"):
        _, waveform, rate, images, *_ = load(item)
        assert images.shape == waveform.shape and -3 < si_sdr(waveform[0], reference=images[0]) < 20
        assert images[0, : rate // 2].std() > 0.1 * images[0].std()


def test_a_talker_who_changes_seats_keeps_one_reference():
    turns = [meetings.Turn(name, 4000 * n, torch.randn(3000), "") for n, name in enumerate("abab")]
    rirs = torch.eye(2)[:, :, None] + torch.tensor([[0.5], [0]])
    made = meetings.simulate(
        turns, ["a", "b"], rirs, lambda n: torch.randn(2, n), 90, 16_000, [0, 1, 1, 0]
    )
    levels = made.scene.waveform[1, :16_000].view(4, -1).std(1)
    assert (levels > 0.01).tolist() == [False, True, True, False]
    assert torch.allclose(made.scene.references.sum(0), made.scene.waveform[0], atol=1e-4)
    assert made.scene.references[0, 4100:7900].abs().max() < 1e-6
