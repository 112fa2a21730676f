import json
from dataclasses import asdict
from pathlib import Path

import pytest
import soundfile
import torch
import yaml

from tests.signals import array_recording
from torch_rtf import metrics
from torch_rtf.enhancement.front_end import FrontEnd
from torch_rtf.experiments.pairs import PairClips, split_pairs
from torch_rtf.experiments.recipe import Recipe, list_pairs

ON_PAIRS = "train", "-o", "run", "--inputs", "noisy", "--references", "clean", "seconds=1"


def write(name, signal, rate=8000):
    Path(name).parent.mkdir(exist_ok=True)
    soundfile.write(name, signal.numpy().T, rate, "FLOAT")


def pair(name, channels=3, seconds=3, rate=8000, images=False):
    speech, noise = array_recording(channels=channels, seconds=seconds, rate=rate)
    write(f"noisy/{name}.wav", speech + noise, rate)
    write(f"clean/{name}.wav", speech if images else speech[0], rate)
    return speech, noise


def test_the_config_has_the_recipes_defaults():
    config = yaml.safe_load((Path(__file__).parents[2] / "conf/train.yaml").read_text())
    del config["defaults"]
    assert config == asdict(Recipe())


def test_training_gains_survives_trouble_and_resumes(torch_rtf):
    options = "rooms=1", "seconds=1", "batch_size=4", "array=circle:3:0.05", "trouble=0.3"
    for steps in 2, 40:
        assert torch_rtf("train", "-o", "a", *options, f"steps={steps}")[0] == 0
    first, last = map(json.loads, Path("a/log.jsonl").read_text().splitlines())
    assert last["step"] == 40 and last["si_sdr_gain"] > max(3, first["si_sdr_gain"])
    assert FrontEnd.load("a").sample_rate == 16_000


def test_a_model_trained_on_pairs_enhances_another_recording(torch_rtf):
    pair("a"), pair("b", images=True), pair("c", channels=2), pair("d", rate=16_000)
    assert torch_rtf(*ON_PAIRS, "steps=25", "batch_size=4", "workers=0") == (0, "")
    model, (speech, noise) = FrontEnd.load("run"), array_recording(channels=3, rate=8000)
    assert (model.sample_rate, model.stft.n_fft) == (8000, 256)
    before, after = (
        metrics.si_sdr(each, reference=speech[0])
        for each in (speech[0] + noise[0], model(speech + noise))
    )
    assert after > before + 8


def test_a_manifest_trains_and_a_resumed_run_equals_a_whole_one(torch_rtf):
    rows = [f"noisy/{name}.wav,clean/{name}.wav" for name in "abc" if pair(name, seconds=1.5)]
    Path("pairs.csv").write_text("\n".join(["input,reference", *rows]))
    options = "--manifest", "pairs.csv", "batch_size=2", "seconds=0.5", "workers=0"
    for folder, steps in ("parts", 1), ("parts", 3), ("whole", 3):
        assert torch_rtf("train", "-o", folder, *options, f"steps={steps}")[0] == 0
    torch.testing.assert_close(*(FrontEnd.load(each).state_dict() for each in ("parts", "whole")))
    Path("pairs.csv").write_text("\n".join(["input,reference", *rows[:2]]))
    status, message = torch_rtf("train", "-o", "whole", *options)
    assert status and "another set of pairs" in message


def test_whole_speakers_or_a_stretch_of_one_long_recording_are_held_out(torch_rtf):
    speech, noise = pair("long", seconds=70)
    seen, unseen, rate = split_pairs(list_pairs("noisy", "clean"), 2)
    assert len(unseen) == 1 and sorted(x.input.start for x in seen + unseen) == [0, 23, 46]
    mixture, target = PairClips(unseen, rate, 2, 0)[0]
    (start,) = ((speech + noise)[0].unfold(0, 2, 1) == mixture[0, :2]).all(1).nonzero()[0]
    assert 0 <= start / rate - unseen[0].input.start <= 22
    assert torch.equal(target, speech[0, start : start + 2 * rate])
    rows = [f"noisy/long.wav,clean/long.wav,{n},1,{'xyz'[n % 3]}" for n in range(9)]
    Path("pairs.csv").write_text("\n".join(["input,reference,start,duration,speaker", *rows]))
    seen, unseen, _ = split_pairs(list_pairs(manifest="pairs.csv"), 1)
    assert len(unseen) == 3 and len({each.groups["speaker"] for each in unseen}) == 1


@pytest.mark.parametrize(
    ("spoil", "extra", "message"),
    [
        (lambda: Path("clean/b.wav").unlink(), [], "no reference for"),
        (lambda: write("noisy/b.wav", torch.ones(24_000)), [], "b has one channel"),
        (lambda: write("clean/b.wav", torch.ones(2, 24_000)), [], "has 2 channels"),
        (lambda: write("clean/b.wav", torch.ones(8000)), [], "its clean signal 1.00 s"),
        (lambda: [p.unlink() for p in Path().glob("*/b.wav")], [], "two pairs or more"),
        (lambda: write("noisy/a.wav", torch.ones(3, 24_000) / 0), [], "NaN"),
        (lambda: write("noisy/b.wav", torch.ones(3, 24_000) / 0), [], "NaN"),
        (lambda: None, ["rooms=2"], "rooms shapes simulated scenes"),
        (lambda: None, ["seconds=0"], "seconds must be from"),
        (lambda: None, ["beamformer=lcmv"], "Choose from"),
        (lambda: Path("run/checkpoint.pt").touch(), [], "checkpoint.pt is empty"),
        (lambda: Path("run/checkpoint.pt").write_text("PK"), [], "checkpoint.pt is damaged"),
        (lambda: FrontEnd().save("run"), [], "no state of training"),
    ],
)
def test_bad_input_gets_one_line(torch_rtf, spoil, extra, message):
    pair("a"), pair("b"), Path("run").mkdir(), spoil()
    status, found = torch_rtf(*ON_PAIRS, "steps=1", *extra)
    assert status and message in found and len(found.splitlines()) == 1
