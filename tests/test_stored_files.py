"""What a release stored opens whole. See ``stored/README.md``."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
import torch

pytest.importorskip("hydra")

from safetensors.torch import load_file

from tests.signals import error
from torch_rtf import (
    GEVD,
    PSD,
    STFT,
    MeetingSeparator,
    RTFManifold,
    SpatialDictionary,
    WatsonMixtureEM,
    io,
)
from torch_rtf.cli.main import run
from torch_rtf.enhancement.front_end import FrontEnd

STORED = Path(__file__).parent / "stored" / "version1"


def test_a_manifold_and_a_dictionary_give_the_same_results():
    expected = load_file(STORED / "expected.safetensors")
    specgram = STFT(32)(io.read_audio(STORED / "meeting.flac")[0][:, :4000])
    psds = PSD()(specgram[..., 200:]), PSD()(specgram[..., :100])
    manifold = RTFManifold.load(STORED / "manifold.safetensors")
    assert error(manifold(*psds).rtf, torch.view_as_complex(expected["rtf"])) < 1e-3
    assert (
        error(manifold.project(GEVD()(*psds).rtf), torch.view_as_complex(expected["projected"]))
        < 1e-3
    )
    mixture = WatsonMixtureEM(SpatialDictionary.load(STORED / "dictionary.safetensors"))
    assert error(mixture(specgram).weights, expected["weights"]) < 1e-3


def test_a_stream_keeps_its_clock_and_its_names():
    waveform, rate = io.read_audio(STORED / "meeting.flac")
    dictionary = SpatialDictionary.from_geometry("circle:3:0.1", rate, azimuths=12)
    separator = MeetingSeparator(dictionary, mode="online")
    part, state = separator.step(
        waveform[:, 2 * rate :], separator.load_state(STORED / "stream.safetensors")
    )
    rest = separator.flush(state)
    segments = part.segments + rest.segments
    talking = [[name for start, end, name in segments if start < t < end] for t in (2.4, 5)]
    assert talking == [["speaker1"], ["speaker2"]]
    # The release had given out all but 512 samples of the first two seconds.
    assert part.tracks.shape[-1] + rest.tracks.shape[-1] == 4 * rate + 512


def test_a_run_makes_a_report_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "run", tmp_path / "run"))
    assert run(["report", "."]) == 0
    assert "98.1 (+32.2" in Path("results.md").read_text("utf-8")
    line = "evaluate -o . room=measured room.responses=room.npz scenes=2 snr=[0] estimator=gevd"
    assert run(line.split()) == 0
    assert Path("rows.jsonl").read_bytes() == (STORED / "run/rows.jsonl").read_bytes()


def test_a_checkpoint_loads_and_resumes(tmp_path):
    (tmp_path / "checkpoint.pt").write_bytes(
        gzip.decompress((STORED / "checkpoint.pt.gz").read_bytes())
    )
    stored = torch.load(tmp_path / "checkpoint.pt", weights_only=True)["model"]
    torch.testing.assert_close(FrontEnd.load(tmp_path).state_dict(), stored)
    line = "steps=2 rooms=1 seconds=0.5 batch_size=2 workers=0 array=circle:3:0.05"
    manifold = str(STORED / "trained_manifold.safetensors")
    assert run(["train", "-o", str(tmp_path), "--manifold", manifold, *line.split()]) == 0
    optimiser = torch.load(tmp_path / "checkpoint.pt", weights_only=True)["optimiser"]
    assert (
        json.loads((tmp_path / "log.jsonl").read_text())["step"]
        == optimiser["state"][0]["step"]
        == 2
    )
