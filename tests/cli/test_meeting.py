import io
import json
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import yaml

from tests.meeting.scene import AZIMUTHS, RATE, meeting
from tests.signals import error
from torch_rtf import DiarizationConfig, SeparationConfig, SpatialDictionary
from torch_rtf.evaluation import Whisper
from torch_rtf.io.reading import read_audio
from torch_rtf.io.rttm import read_rttm, write_rttm
from torch_rtf.io.writing import write_audio
from torch_rtf.metrics import si_sdr


@pytest.fixture
def pcm(tmp_path):
    samples = (meeting()[0].mixture[:, : 8 * RATE].T * 32767).short().contiguous().numpy()
    soundfile.write(tmp_path / "our talk.wav", samples, RATE)
    return samples.tobytes()


def test_a_file_and_a_pipe_agree(torch_rtf, pcm, monkeypatch):
    assert torch_rtf(
        "meeting", "our talk.wav", "--array", "LibriCSS", "-o", "a", "mode=online"
    ) == (0, "")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(pcm))))
    assert (
        torch_rtf(
            "meeting", "-", "--array", "libricss", "-o", "b", "sample_rate=16000", "channels_in=7"
        )[0]
        == 0
    )
    segments = read_rttm(Path("a/our talk.rttm"))
    speakers = json.loads(Path("a/our talk.json").read_text())["speakers"]
    assert segments == read_rttm(Path("b/stdin.rttm")) and {
        each.speaker for each in segments
    } == set(speakers)
    assert all(len(line.split()) == 10 for line in Path("a/our talk.rttm").read_text().splitlines())
    for name in speakers:
        (track, _), (piped, _) = (
            read_audio(Path(f"{stem}.{name}.wav")) for stem in ("a/our talk", "b/stdin")
        )
        assert track.shape == (1, 8 * RATE) and error(piped, track) < 1e-3
    assert (
        Path("a/our talk.png").exists() and Path("b/stdin.speaker1.wav").read_bytes()[:4] == b"RIFF"
    )


def test_a_users_rttm_cannot_steer_an_output_away(torch_rtf, pcm):
    lines = [
        ";; a comment",
        "SPKR-INFO our_talk 1 <NA> <NA> <NA> unknown a <NA>",
        "SPEAKER\tour talk\t1\t0,5\t3\t<NA>\t<NA>\t../../up\t<NA>",
        "SPEAKER another 1 0 99 <NA> <NA> b <NA> <NA>",
    ]
    Path("own.rttm").write_text("\r\n".join(lines), "utf-8-sig")
    assert (
        torch_rtf(
            "meeting", "our talk.wav", "--array", "libricss", "--rttm", "own.rttm", "-o", "a/b"
        )[0]
        == 0
    )
    assert read_rttm(Path("a/b/our talk.rttm")) == [(0.5, 3.5, "______up")]
    assert sorted(map(str, Path().rglob("*.wav"))) == ["a/b/our talk.______up.wav", "our talk.wav"]


def test_a_geometry_that_does_not_fit(torch_rtf, pcm):
    status, message = torch_rtf("meeting", "our talk.wav", "--array", "respeaker", "-o", "a")
    assert status == 1 and "7 channels but the array has 4. Pick them with channels=" in message
    Path("mics.csv").write_text("x,y\n0,0\n42,0\n0,42\n")
    assert (
        "mics.csv: The array would be"
        in torch_rtf("meeting", "our talk.wav", "--array", "mics.csv", "-o", "a")[1]
    )
    assert not Path("a").exists()


def test_a_dictionary_from_recordings_of_each_seat(torch_rtf, pcm):
    heard, reference, _ = meeting()
    for seat, own in enumerate(heard.dry[:3]):
        is_alone = (own != 0) & ((heard.dry != 0).sum(0) == 1)
        write_audio(Path(f"seats/{seat}.wav"), heard.mixture[:, is_alone], RATE)
    assert torch_rtf("fit-dictionary", "seats", "-o", "d.safetensors") == (0, "")
    assert torch.all(SpatialDictionary.load("d.safetensors").separation + 99 * torch.eye(3) > 25)
    assert (
        torch_rtf(
            "meeting", "our talk.wav", "--dictionary", "d.safetensors", "-o", "a", "plot=false"
        )[0]
        == 0
    )
    speakers = json.loads(Path("a/our talk.json").read_text())["speakers"]
    assert len(speakers) == len({name for start, _, name in reference if start < 7})
    assert all(each["azimuth"] is None for each in speakers.values())


def test_a_folder_is_rerun_in_place_but_a_users_rttm_is_kept(torch_rtf, pcm):
    words = "meeting", ".", "--array", "libricss", "-o", ".", "mode=online", "plot=false"
    Path("our talk.rttm").write_text(labels := "SPEAKER our_talk 1 0 1 <NA> <NA> ann <NA> <NA>\n")
    status, message = torch_rtf(*words)
    assert status == 1 and "our talk.rttm exists" in message and len(list(Path().iterdir())) == 2
    assert Path("our talk.rttm").read_text() == labels
    assert torch_rtf(*words, "overwrite=true") == (0, "")
    assert Path("our talk.speaker2.wav").exists()
    assert torch_rtf(*words, "seats=[32]") == (0, "")
    assert sorted(map(str, Path().glob("*.wav"))) == ["our talk.speaker1.wav", "our talk.wav"]


def test_a_second_live_meeting_in_32_bits_gets_its_own_names(torch_rtf, pcm, monkeypatch):
    words = [
        "meeting",
        "-",
        "--array",
        "libricss",
        "-o",
        "a",
        "sample_rate=16000",
        "channels_in=7",
        "plot=false",
    ]
    wide = (np.frombuffer(pcm, "<i2").astype("<i4") << 16).tobytes()
    for content, options in (pcm, []), (wide, ["sample_format=S32_LE"]):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
        assert torch_rtf(*words, *options) == (0, "")
    assert read_rttm("a/stdin.rttm") == read_rttm("a/stdin-2.rttm") != []
    Path("our talk.wav").rename("stdin.wav")
    assert "stdin.rttm exists" in torch_rtf("meeting", "stdin.wav", *words[2:6])[1]


def test_a_preset_says_which_raw_channels_it_takes(torch_rtf):
    write_audio("six.wav", 1e-3 * torch.randn(6, RATE), RATE)
    status, message = torch_rtf(
        "meeting", "six.wav", "--array", "respeaker-xvf3800", "-o", "a", "plot=false"
    )
    assert status == 0 and "[2, 3, 4, 5]" in message


def test_a_batch_does_not_borrow_another_recordings_turns(torch_rtf):
    for name in "monday.wav", "friday.wav":
        write_audio(name, 1e-3 * torch.randn(4, RATE), RATE)
    Path("turns.rttm").write_text("SPEAKER monday 1 0.2 0.5 <NA> <NA> ann <NA> <NA>\n")
    status, message = torch_rtf(
        "meeting", ".", "--array", "respeaker", "--rttm", "turns.rttm", "-o", "a", "plot=false"
    )
    assert status == 1 and "friday" in message
    assert [path.name for path in Path("a").glob("*.wav")] == ["monday.ann.wav"]


def test_no_geometry_is_needed_and_one_adds_directions(torch_rtf, pcm):
    words = "meeting", "our talk.wav", "plot=false", "voices=null"
    assert torch_rtf(*words, "-o", "a", "speakers=2", "separation.least_gain=1") == (0, "")
    assert torch_rtf(*words, "-o", "b", "--array", "libricss") == (0, "")
    blind, seen = (json.loads(Path(f"{each}/our talk.json").read_text()) for each in "ab")
    assert blind["told_by"] == seen["told_by"] == "place" and len(blind["speakers"]) == 2
    assert not any(each["azimuth"] or "directions" in each for each in blind["speakers"].values())
    for start, end, name in meeting()[1][:1]:
        (first, *_) = seen["speakers"]["speaker1"]["directions"]
        assert abs(first["azimuth"] - AZIMUTHS[name]) < 8 and start - 0.3 < first["start"] < end


def test_devices_that_start_apart_are_aligned(torch_rtf):
    heard, reference, _ = meeting()
    write_audio("talk1.wav", heard.mixture[:4], RATE)
    write_audio("talk2.wav", torch.cat([heard.mixture[4:, -20_000:], heard.mixture[4:]], -1), RATE)
    write_rttm("talk.rttm", "talk", reference)
    words = "talk1.wav", "talk2.wav", "--mic-files", "--rttm", "talk.rttm", "plot=false"
    status, message = torch_rtf("meeting", *words, "-o", "a")
    assert status == 0 and "talk2.wav" in message and "1.25" in message
    tracks = read_audio([f"a/talk.{name}.wav" for name in AZIMUTHS])[0]
    assert si_sdr(tracks[:, : heard.early.shape[-1]], reference=heard.early[:3]).mean() > 8


def test_a_corpus_is_sharded_and_resumed(torch_rtf):
    for name in "abc":
        write_audio(f"in/{name}.wav", meeting()[0].mixture[:3, : 2 * RATE], RATE)
    Path("all.rttm").write_text("".join(f"SPEAKER {n} 1 1 1 <NA> <NA> ann <NA>\n" for n in "abc"))
    words = "meeting", "in", "--rttm", "all.rttm", "-o", "out", "plot=false"
    sweep = *words, "-m", "shards=2", "shard=range(2)"

    def times():
        return {path.name: path.stat().st_mtime_ns for path in Path("out").rglob("*.wav")}

    assert torch_rtf(*sweep)[0] == 0
    assert sorted(map(str, Path("out").rglob("*.rttm"))) == [
        f"out/{each}.rttm" for each in ("0/a", "0/c", "1/b")
    ]
    before = times()
    Path("out/1/b.ann.wav").unlink()
    write_audio("in/c.wav", meeting()[0].mixture[:4, : 2 * RATE], RATE)
    assert torch_rtf(*sweep)[0] == 0
    assert [times()[f"{n}.ann.wav"] == before[f"{n}.ann.wav"] for n in "abc"] == [
        True,
        False,
        False,
    ]


def test_clips_and_a_transcript(torch_rtf, pcm, monkeypatch):
    pytest.importorskip("lhotse"), pytest.importorskip("transformers")
    monkeypatch.setattr(Whisper, "__call__", lambda _, clips, rate: ["a word"] * len(clips))
    Path("own.rttm").write_text("SPEAKER our_talk 1 1 2 <NA> <NA> ann <NA> <NA>\n")
    words = "our talk.wav", "--rttm", "own.rttm", "plot=false", "clips=true", "transcript=true"
    assert torch_rtf("meeting", *words, "-o", "a") == (0, "")
    assert read_audio("a/our talk/our talk-ann-000100_000300.flac")[0].shape == (1, 2 * RATE)
    (row,) = json.loads(Path("a/our talk.seglst.json").read_text())
    assert (row["speaker"], row["words"], row["session_id"]) == ("ann", "a word", "our talk")


def test_every_config_field_is_an_option():
    listed = yaml.safe_load((files("torch_rtf_conf.evaluate") / "meeting_fields.yaml").read_text())
    kinds = {"diarization": DiarizationConfig, "separation": SeparationConfig}
    assert listed == {key: dict.fromkeys(vars(kind())) for key, kind in kinds.items()}
    assert sum(map(len, listed.values())) <= 30
