import json
import shutil

import pytest
import soundfile
import torch

from torch_rtf import Meeting, Segment, Speaker
from torch_rtf.io import find_recordings, read_audio, read_rttm, write_audio, write_meeting

RATE = 8000


def meeting(*names):
    segments = [Segment(index / 3, 1 + index / 7, name) for index, name in enumerate(names)]
    speakers = [Speaker(name, 10.0 * index, index) for index, name in enumerate(names)]
    return Meeting(segments, torch.randn(len(names), 2 * RATE), speakers)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_what_is_written_reads_back_under_safe_names(tmp_path):
    made = meeting("ann", "Ann", "../bo b")
    summary = write_meeting(str(tmp_path), made, RATE, stem="a.b")
    names = ["ann", "Ann_", "___bo_b"]
    assert [each.speaker for each in read_rttm(summary.rttm)] == names and summary.seconds == 2
    assert list(json.loads((tmp_path / "a.b.json").read_text())["speakers"]) == names
    assert torch.equal(read_audio([tmp_path / f"a.b.{n}.wav" for n in names])[0], made.tracks)


def test_a_rerun_leaves_only_its_own_tracks_and_the_users(tmp_path):
    write_meeting(tmp_path, meeting("speaker1", "speaker2", "ann"), RATE, stem="m")
    write_meeting(tmp_path, meeting("speaker1"), RATE, stem="m.2")
    soundfile.write(tmp_path / "m.speaker3.wav", torch.zeros(9), RATE, "FLOAT")  # as 0.1.0 left it
    write_audio(tmp_path / "m.headset.wav", torch.zeros(9), RATE)
    write_meeting(tmp_path, meeting("speaker1"), RATE, stem="m")
    tracks = {path.name for path in tmp_path.glob("*.wav")}
    assert tracks == {"m.speaker1.wav", "m.2.speaker1.wav", "m.headset.wav"}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("m.rttm", lambda path: path.write_text(path.read_text().replace("1.000", "0.900"))),
        ("m.rttm", lambda path: path.write_text(path.read_text().replace("ann", "Anne"))),
        ("m.rttm", lambda path: path.with_suffix(".json").unlink()),
        ("m.json", lambda path: path.write_text('{"speakers": ["ann"]}')),
        ("m.ann.wav", lambda path: write_audio(path, torch.zeros(2, 9), RATE)),
        ("m.bob.wav", lambda path: write_audio(path, torch.zeros(9), RATE)),
    ],
)
def test_a_users_file_is_replaced_only_when_asked(tmp_path, name, change):
    write_meeting(tmp_path, meeting("ann"), RATE, stem="m")
    change(tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=true"):
        write_meeting(tmp_path, meeting("ann", "bob"), RATE, stem="m")
    assert contents(tmp_path) == before
    write_meeting(tmp_path, meeting("ann", "bob"), RATE, stem="m", overwrite=True)
    assert contents(tmp_path)[name] != before[name]


def test_recordings_in_folders(tmp_path):
    names = "a/x.CH1.wav a/x.CH10.WAV a/x.CH2.wav a/y.CH1.wav a/y.CH2.wav b/left.wav b/right.wav"
    for name in names.split():
        write_audio(tmp_path / name, torch.zeros(9), RATE)
    write_meeting(tmp_path / "a", meeting("speaker1"), RATE, stem="x")
    shutil.copytree(tmp_path / "a", tmp_path / ".trash")
    found = find_recordings(str(tmp_path), mic_files=True)
    assert {stem: [path.stem for path in paths] for stem, paths in found.items()} == {
        "x": ["x.CH1", "x.CH2", "x.CH10"],
        "y": ["y.CH1", "y.CH2"],
        "b": ["left", "right"],
    }
    assert len(find_recordings([tmp_path / "a", tmp_path / "a/x.CH1.wav"])) == 5
    assert len(find_recordings(list(tmp_path.glob("a/*.wav")))) == 4
    (tmp_path / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match="empty holds no recordings"):
        find_recordings(tmp_path / "empty")
