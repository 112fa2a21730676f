import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from omegaconf import OmegaConf

from tests.signals import array_recording, error
from torch_rtf import Enhancer, FrontEnd, MaskBeamformer
from torch_rtf.io.reading import read_audio
from torch_rtf.io.writing import write_audio

RATE = 16_000


@pytest.fixture
def mixture(tmp_path):
    waveform = sum(array_recording(seconds=3))
    write_audio(tmp_path / "talk.wav", waveform, RATE)
    return waveform


def files():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


def output(name):
    return read_audio(Path(name))[0][0]


def test_a_long_file_equals_the_module(torch_rtf):
    waveform = sum(array_recording(channels=3, seconds=65))
    write_audio(Path("long.wav"), waveform, RATE)
    assert torch_rtf("enhance", "long.wav", "-o", "out.wav", "plot=true") == (0, "")
    assert files() == ["long.wav", "out.png", "out.wav"]
    assert error(output("out.wav"), Enhancer(RATE)(waveform)) < 1e-3


def test_options_reach_the_module(torch_rtf, mixture):
    options = "noise=[[0,0.5],[0.5,1]]", "reference_channel=1", "window=null", "channels=[3,1,0]"
    assert torch_rtf("enhance", *options[:2], "talk.wav", "-o", "out.flac", *options[2:])[0] == 0
    layer = Enhancer(RATE, reference_channel=1, window=None)
    assert error(output("out.flac"), layer(mixture[[3, 1, 0]], noise=[(0, 0.5), (0.5, 1)])) < 1e-3


def test_config_defaults_are_the_constructors():
    config = OmegaConf.load(Path(__file__).parents[2] / "conf" / "enhancer.yaml")
    parameters = inspect.signature(Enhancer).parameters
    assert config.pop("config") == {}
    assert dict(config) == {name: parameters[name].default for name in config}
    method = OmegaConf.load(Path(__file__).parents[2] / "conf/evaluate/method/enhancer.yaml")
    assert dict(method) == dict(config) | {"_target_": "torch_rtf.Enhancer", "config": {}}


@pytest.mark.parametrize(("name", "kind", "full"), [("s16le", "<i2", 2**15), ("f32le", "<f4", 1)])
def test_from_pcm_to_pcm(mixture, name, kind, full):
    pcm = (mixture.T * full).numpy().astype(kind)
    words = f"enhance - -o - sample_rate=16000 channels_in=4 sample_format={name} channels=[1,2,3]"
    command = [sys.executable, "-m", "torch_rtf", *words.split()]
    piped = np.frombuffer(subprocess.check_output(command, input=pcm.tobytes()), kind) / full
    expected = Enhancer(RATE, mode="online")(torch.from_numpy(pcm.T[1:] / full))
    assert error(expected, piped.astype(float)) < 0.01


def test_a_checkpoint_enhances_and_is_evaluated(torch_rtf, mixture):
    torch.nn.init.normal_((model := FrontEnd(MaskBeamformer())).network.last.weight, std=0.1)
    model.save("model.pt")
    assert torch_rtf("enhance", "talk.wav", "--model", "model.pt", "-o", "o/talk.wav") == (0, "")
    assert error(output("o/talk.wav"), Enhancer(RATE, model=model)(mixture)) < 1e-3
    write_audio(Path("clean/talk.wav"), model(mixture) + 0.001 * torch.randn(3 * RATE), RATE)
    Path("a.csv").write_text("input,reference\ntalk.wav,clean/talk.wav\n")
    words = "evaluate --manifest a.csv -o run method=model method.path=model.pt"
    assert torch_rtf(*words.split()) == (0, "")
    assert json.loads(Path("run/rows.jsonl").read_text())["rows"][1]["si_sdr"] > 25


def test_odd_names_and_equal_stems(torch_rtf, mixture):
    names = "a/x.wav", "b/x.WAV", "window=3, é (1).wav"
    for gain, name in enumerate(names, start=1):
        write_audio(Path(name), gain * mixture, RATE)
    assert torch_rtf("enhance", *names, "-o", "out")[0] == 0
    for gain, stem in enumerate(["a-x", "b-x", "window=3, é (1)"], start=1):
        assert error(output(f"out/{stem}.wav"), gain * Enhancer(RATE)(mixture)) < 1e-3


def test_one_file_for_each_microphone(torch_rtf, mixture):
    names = [f"talk.CH{number}.wav" for number in (1, 2, 10, 11)]
    for name, channel in zip(names, mixture, strict=True):
        write_audio(Path(name), channel, RATE)
    assert (
        torch_rtf("enhance", "--mic-files", *sorted(names), "-o", "o", "reference_channel=1")[0]
        == 0
    )
    assert error(output("o/talk.wav"), Enhancer(RATE, reference_channel=1)(mixture)) < 1e-3


def test_a_bad_file_does_not_stop_the_rest(torch_rtf, mixture):
    Path("notes.wav").write_text("not audio")
    status, message = torch_rtf("enhance", "notes.wav", "talk.wav", "-o", "out")
    assert status == 1 and "notes.wav cannot be read" in message and "1 of 2" in message
    assert files() == ["notes.wav", "out/talk.wav", "talk.wav"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.wav -o out.wav", "missing.wav does not exist"),
        ("cut.wav -o out.wav", "cut.wav is truncated"),
        ("mono.wav -o out.wav", "mono.wav gives one channel"),
        ("nan.wav -o out.wav", "nan.wav has a NaN"),
        ("talk.wav -o out.wav noise=[2,9]", "talk.wav: The noise interval from 2 to 9 s"),
        ("talk.wav -o out.wav reference_channel=4", "there are 4 channels"),
        ("talk.wav -o out.wav windw=2", "Could not override 'windw'"),
        ("talk.wav -o out.wav window=1,2", "Add -m"),
        ("talk.wav -o out.wav noise=[0,", "Bad option"),
        ("talk.wav -o out.wav plot=maybe", "true or false"),
        ("talk.wav -o out.wav device=abacus", "device=abacus"),
        ("talk.wav -o talk.wav", "is also an input"),
        ("talk.wav -o .", "is also an input"),
        ("talk.wav -o link.wav", "is also an input"),
        ("talk.wav -o cut.wav", "cut.wav exists"),
        ("-o talk.wav nan.wav", "talk.wav exists"),
        ("talk.wav -o headset.wav", "headset.wav exists"),
        ("talk.wav -o out.mp3", "suffix"),
        ("talk.wav mono.wav -o out.wav", "Name a folder"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(torch_rtf, mixture, words, message):
    write_audio(Path("mono.wav"), mixture[0], RATE)
    Path("cut.wav").write_bytes(Path("talk.wav").read_bytes()[:100_000])
    soundfile.write("headset.wav", mixture[0], RATE, "PCM_16")
    Path("link.wav").symlink_to("talk.wav")
    soundfile.write(
        "nan.wav", mixture.T.index_fill(0, torch.tensor(47_999), torch.nan), RATE, "FLOAT"
    )
    before = {name: Path(name).read_bytes() for name in files()}
    status, printed = torch_rtf("enhance", *words.split())
    assert status == 1 and message in printed and len(printed.splitlines()) == 1
    assert {name: Path(name).read_bytes() for name in files()} == before


def test_only_earlier_results_are_replaced_unasked(torch_rtf, mixture):
    write_audio("raw.wav", mixture, RATE)
    soundfile.write("untagged.wav", mixture[0], RATE, "FLOAT")
    for words in "raw.wav overwrite=true", "raw.wav", "untagged.wav", "out.flac", "out.flac":
        assert torch_rtf("enhance", "talk.wav", "-o", *words.split()) == (0, "")
        assert error(output(words.split()[0]), Enhancer(RATE)(mixture)) < 1e-3


def test_a_folder_that_holds_its_own_outputs(torch_rtf, mixture):
    write_audio("day/b.flac", mixture / mixture.abs().max(), RATE)
    Path("._talk.wav").write_text("a resource fork")
    for _ in range(2):
        assert torch_rtf("enhance", ".", "-o", "clean") == (0, "")
        assert files() == ["._talk.wav", "clean/b.wav", "clean/talk.wav", "day/b.flac", "talk.wav"]


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: torch.empty(1 << 60, dtype=torch.uint8), "Out of memory"),
        (lambda: bytes(1 << 60), "Out of memory"),
        (lambda: Path("/dev/full").write_text("x"), "No space left"),
        (lambda: [][0], "Unexpected IndexError"),
        (lambda: int("x"), "invalid literal"),
    ],
)
def test_a_failure_of_ours_is_one_line_unless_debugging(
    torch_rtf, mixture, monkeypatch, fail, message
):
    if message == "No space left" and not Path("/dev/full").exists():
        pytest.skip("there is no /dev/full")
    stream = Enhancer.stream

    def failing(self, recording, **options):
        return fail() if recording.name == "bad.wav" else stream(self, recording, **options)

    monkeypatch.setattr(Enhancer, "stream", failing)
    write_audio("bad.wav", mixture, RATE)
    status, printed = torch_rtf("enhance", "bad.wav", "talk.wav", "-o", "out")
    first, _ = printed.splitlines()
    assert status == 1 and "bad.wav" in first and message in first
    assert files() == ["bad.wav", "out/talk.wav", "talk.wav"]
    monkeypatch.setenv("TORCH_RTF_DEBUG", "1")
    assert ", in failing" in torch_rtf("enhance", "bad.wav", "-o", "out")[1]


def test_the_demo_keeps_a_users_files(torch_rtf, mixture):
    write_audio("array.wav", mixture, RATE)
    assert "array.wav exists" in torch_rtf("demo", "-o", ".")[1]
    assert torch.equal(read_audio("array.wav")[0], mixture)


def test_a_sweep(torch_rtf, mixture):
    assert torch_rtf("enhance", "talk.wav", "-m", "reference_channel=0,2", "-o", "a, b's")[0] == 0
    assert all(name.startswith("a, b's/") for name in files() if name != "talk.wav")
    for job, reference in enumerate([0, 2]):
        expected = Enhancer(RATE, reference_channel=reference)(mixture)
        assert error(output(f"a, b's/{job}/talk.wav"), expected) < 1e-3


def test_the_demo(torch_rtf):
    assert torch_rtf("demo") == (0, "")
    scores = json.loads(Path("demo/scores.json").read_text())
    assert scores["enhanced"]["stoi"] > scores["noisy"]["stoi"] + 0.15
    assert scores["enhanced"]["si_sdr"] > scores["noisy"]["si_sdr"] + 5
    assert {"demo/enhanced.wav", "demo/noisy.wav", "demo/sonograms.png"} < set(files())


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from torch_rtf.cli.main import run; run(['enhance', '--help'])", "torch"),
        ("from torch_rtf.io import read_audio, write_meeting", "hydra matplotlib av"),
        ("from torch_rtf import *", "hydra matplotlib torchaudio soundfile av numba"),
    ],
)
def test_heavy_imports_wait(code, absent):
    check = "import atexit, sys; atexit.register(lambda: print('\\n', *sys.modules))"
    loaded = subprocess.check_output([sys.executable, "-c", f"{check}\n{code}"], text=True)
    modules = set(loaded.splitlines()[-1].split())
    assert "torch_rtf" in modules and not modules & set(absent.split())
