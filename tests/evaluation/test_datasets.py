import json

import numpy as np
import pytest

from tests.evaluation.pairs import speech, write, write_pairs
from torch_rtf.evaluation import from_folders, from_manifest, load

PLAIN = "input,reference,room\nin/take0.wav,clean/take0.wav,a\nin/take1.wav,clean/take1.wav,b\n"
SAME = {
    "plain.csv": PLAIN,
    "excel.csv": "\ufeffsep=;\r\nOur test set;;\r\n"
    + PLAIN.replace(",", ";").replace("\n", "\r\n;;\r\n"),
    "tabs.tsv": PLAIN.replace(",", "\t").replace("input", " Input ").replace("reference", "Clean"),
    "windows.csv": PLAIN.replace("/", "\\").replace(",", ", "),
    "rows.jsonl": "".join(
        json.dumps({"input": [f"in/take{n}.wav"], "reference": f"clean/take{n}.wav", "room": room})
        + "\n\n"
        for n, room in enumerate("ab")
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_gives_the_same_items(tmp_path, name):
    pairs = write_pairs(tmp_path, 2)
    (tmp_path / name).write_text(SAME[name], "utf-8", newline="")
    items = from_manifest(tmp_path / name)
    assert [(each.name, each.groups) for each in items] == [
        ("in/take0", {"room": "a"}),
        ("in/take1", {"room": "b"}),
    ]
    for item, (noisy, clean, _) in zip(items, pairs.values(), strict=True):
        scene = load(item)
        assert np.allclose(scene.waveform, noisy) and np.allclose(scene.references[0], clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,clean\na.wav,b.wav\n", "no header row names an input"),
        ("input,text\na.wav,well, no\n", "line 2 has more cells"),
        ("input\n", "lists no recordings"),
        ('input\n"a.wav\nb.wav\n', "cannot be read as a manifest"),
    ],
)
def test_an_unclear_manifest_names_the_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        from_manifest(tmp_path / "a.csv")


@pytest.mark.parametrize("start", ["NaN", "Infinity", "-1"])
def test_a_start_that_is_no_time_is_named(tmp_path, start):
    (tmp_path / "a.jsonl").write_text(f'{{"input": "a.wav", "start": {start}}}')
    assert "must be seconds" in from_manifest(tmp_path / "a.jsonl")[0].problem


def test_microphone_files_an_excerpt_and_its_turns(tmp_path):
    for number in 2, 10:
        write(tmp_path / f"m.CH{number}.wav", number * speech(0, 3) / 10)
    (tmp_path / "m.rttm").write_text("SPEAKER m 1 0.5 1 <NA> <NA> a <NA> <NA>\n")
    (tmp_path / "a.csv").write_text(
        "id;input;start;duration;rttm;text\nm;m.CH*.wav;1;1,5;m.rttm;Hi, you\n"
    )
    scene = load(*from_manifest(tmp_path / "a.csv"))
    assert np.allclose(scene.waveform, np.outer([0.2, 1], speech(0, 3)[16_000:40_000]))
    assert scene.segments == [(0, 0.5, "a")] and scene.transcript == "Hi, you"


def test_folders_match_at_any_depth_and_in_any_format(tmp_path):
    for name in "in/x/a.WAV", "in/y/a.wav", "in/b.wav", "in/b.w64", "in/._a.wav":
        write(tmp_path / name, np.zeros(9))
    for name in "x/a.wav", "y/a.w64", "y/a.old.wav", "b.wav":
        write(tmp_path / "clean" / name, np.zeros(9))
    b, x, y = from_folders(tmp_path / "in", tmp_path / "clean")
    assert "Several files are named b" in b.problem and (x.name, y.name) == ("x/a", "y/a")
    assert y.paths == [tmp_path / "in/y/a.wav", tmp_path / "clean/y/a.w64"]


def test_lhotse_cuts(tmp_path):
    lhotse = pytest.importorskip("lhotse")
    noisy, clean, _ = write_pairs(tmp_path, 1)["take0"]
    cut = lhotse.Recording.from_file(tmp_path / "in/take0.wav").to_cut()
    cut.target_recording, cut.room = lhotse.Recording.from_file(tmp_path / "clean/take0.wav"), "a"
    cut.supervisions = [
        lhotse.SupervisionSegment(str(n), "take0", 0.5 + n / 2, 0.5, [0, 1], words, speaker=name)
        for n, (name, words) in enumerate([("x", "one"), ("y", "two")])
    ]
    lhotse.CutSet([cut.truncate(offset=0.5, preserve_id=True)]).to_file(tmp_path / "cuts.jsonl.gz")
    scene = load(*from_manifest(tmp_path / "cuts.jsonl.gz"))
    assert np.allclose(scene.waveform, noisy[:, 8000:], atol=1e-6)
    assert np.allclose(scene.references[0], clean[8000:], atol=1e-6)
    assert scene.transcript == [(0, 0.5, "x", "one"), (0.5, 1, "y", "two")]
    assert scene.item.groups == {"room": "a"}
