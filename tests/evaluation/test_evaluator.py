import json
import shutil

import numpy as np
import pystoi
import pytest
import torch
from scipy import stats

from tests.evaluation.pairs import average, speech, write, write_pairs
from torch_rtf import evaluation
from torch_rtf.evaluation import Processed, Scorer, evaluate, from_folders
from torch_rtf.evaluation.audio import Layout
from torch_rtf.evaluation.evaluator import batches_by_length
from torch_rtf.evaluation.summaries import estimate


def si_sdr(own, clean):
    target = clean * (own @ clean) / (clean @ clean)
    return 10 * np.log10((target @ target) / ((own - target) @ (own - target)))


def scored(folder, method=average, name="a", **options):
    items = from_folders(folder / "in", folder / "clean")
    rows = evaluate(items, method, folder / name, **options).rows
    return {row["scene"]: row for row in rows if row["method"] == "method"}


@pytest.mark.parametrize("batch_size", [1, 5])
def test_scores_equal_the_reference_packages_file_by_file(tmp_path, batch_size):
    bss, pesq = pytest.importorskip("fast_bss_eval"), pytest.importorskip("pesq")
    pairs, scorer = write_pairs(tmp_path), Scorer(["stoi", "estoi", "si_sdr", "sdr", "pesq"])
    rows = scored(tmp_path, scorer=scorer, batch_size=batch_size)
    for name, (noisy, clean, rate) in pairs.items():
        own, row = noisy.mean(0), rows[name]
        assert row["stoi"] == pytest.approx(100 * pystoi.stoi(clean, own, rate), abs=1e-3)
        assert row["estoi"] == pytest.approx(100 * pystoi.stoi(clean, own, rate, True), abs=1e-3)
        assert row["si_sdr"] == pytest.approx(si_sdr(own, clean), abs=1e-3)
        assert row["sdr"] == pytest.approx(bss.sdr(clean[None], own[None])[0], abs=1e-3)
        if rate <= 16_000:
            band = "wb" if rate == 16_000 else "nb"
            assert row["pesq"] == pytest.approx(pesq.pesq(rate, clean, own, band), abs=1e-3)


@pytest.mark.parametrize("delay", [1, 37, 900, -200])
def test_a_reference_that_leads_the_array_is_moved(tmp_path, delay):
    clean = np.pad(speech(0, 3), 1000)
    noisy = np.roll(clean, delay) + 0.05 * np.random.default_rng(0).standard_normal((2, len(clean)))
    write(tmp_path / "in/a.wav", noisy)
    write(tmp_path / "clean/a.wav", clean[:-300])
    row = scored(tmp_path)["a"]
    assert row["delay"] == delay
    assert row["si_sdr"] == pytest.approx(si_sdr(noisy.mean(0), np.roll(clean, delay)), abs=1e-3)


@pytest.mark.parametrize("names", [["a"], ["a.x", "a.y"], ["s1/a", "s2/a"]])
def test_sources_are_scored_by_their_best_pairing(tmp_path, names):
    sources = np.stack([speech(0, 2), speech(3, 2)])
    mixture = np.array([[0.1, 1], [1, 0.2], [1, 1]]) @ sources
    write(tmp_path / "in/a.wav", mixture)
    for name, own in zip(names, np.split(sources, len(names)), strict=True):
        write(tmp_path / f"clean/{name}.wav", own)
    expected = (si_sdr(mixture[1], sources[0]) + si_sdr(mixture[0], sources[1])) / 2
    row = scored(tmp_path, lambda waveform, lengths: waveform)["a"]
    assert row["si_sdr"] == pytest.approx(expected, abs=1e-3)


def test_of_images_the_outputs_own_microphone_counts(tmp_path):
    images = np.stack([np.roll(speech(0, 2), 4 * each) for each in range(3)])
    noisy = images + 0.01 * np.random.default_rng(0).standard_normal(images.shape)
    write(tmp_path / "in/a.wav", noisy)
    write(tmp_path / "clean/a.wav", images)
    items = from_folders(tmp_path / "in", tmp_path / "clean", images=True)
    rows = evaluate(items, lambda waveform, lengths: waveform[:, 2], tmp_path / "a").rows
    assert [row["si_sdr"] for row in rows] == pytest.approx(
        [si_sdr(noisy[each], images[each]) for each in (0, 2)], abs=1e-3
    )
    with pytest.warns(UserWarning, match="images=true"):
        scored(tmp_path, name="b")


def test_bad_files_are_named_and_a_rerun_does_only_what_changed(tmp_path):
    pairs, calls = write_pairs(tmp_path, 8), []

    def fussy(waveform, *, lengths):
        calls.extend(lengths.tolist())
        if len(pairs["take1"][1]) in lengths:
            raise KeyError("not this one")
        return waveform.mean(1)

    (tmp_path / "in/take0.wav").write_text("no audio")
    (tmp_path / "clean/take2.wav").rename(tmp_path / "clean/other.wav")
    write(tmp_path / "clean/take3.wav", speech(0, 9))
    for side in "in", "clean":
        write(tmp_path / side / "brief.wav", speech(0, 0.2) + 0.01 * (side == "in"))
    rows = scored(tmp_path, fussy)
    causes = {
        "take0": "take0.wav",
        "take1": "not this one",
        "take2": "holds no reference",
        "other": "holds no input",
        "take3": "The reference lasts 9.00 s",
    }
    assert {name for name, row in rows.items() if "error" in row} == set(causes)
    assert all(cause in rows[name]["error"] for name, cause in causes.items())
    assert rows["brief"]["stoi"] is None and rows["take5"]["stoi"] > 70
    summary = evaluation.write_report(tmp_path / "a")
    assert "(1 unscored)" in str(summary) and "5 (5 failed)" in str(summary)
    assert all(name in (tmp_path / "a/report.html").read_text() for name in [*causes, "brief"])

    calls.clear()
    write(tmp_path / "in/take0.wav", pairs["take0"][0])
    write(tmp_path / "in/take5.wav", pairs["take5"][0][:1])
    again = scored(tmp_path, fussy)
    assert again["take0"]["stoi"] > 70 and again["take5"]["si_sdr"] < rows["take5"]["si_sdr"] - 2
    assert again["take6"] == rows["take6"]


def test_a_module_of_one_rate_gets_every_file_at_that_rate(tmp_path):
    class Narrow(torch.nn.Dropout):
        sample_rate = 16_000

        def forward(self, waveform, *, lengths):
            seen.extend(lengths.tolist())
            return super().forward(waveform[:, 0])

    seen, pairs = [], write_pairs(tmp_path, 4)
    rows = scored(tmp_path, Narrow())
    assert {round(len(clean) * 16_000 / rate) for _, clean, rate in pairs.values()} == set(seen)
    for name, (noisy, clean, rate) in pairs.items():
        assert rows[name]["stoi"] == pytest.approx(
            100 * pystoi.stoi(clean, noisy[0], rate), abs=0.3
        )


def test_another_tools_files(tmp_path):
    pairs = write_pairs(tmp_path, 3)
    for name in "take0", "take2":
        write(tmp_path / f"theirs/{name}.wav", pairs[name][0].mean(0)[:-50], pairs[name][2])
    theirs, ours = scored(tmp_path, Processed(tmp_path / "theirs"), "b"), scored(tmp_path)
    assert "holds nothing for take1" in theirs["take1"]["error"]
    assert theirs["take2"]["stoi"] == pytest.approx(ours["take2"]["stoi"], abs=0.05)


def test_der_and_cpwer_equal_the_reference_packages(tmp_path):
    meeteval = pytest.importorskip("meeteval")
    from pyannote.database.util import load_rttm
    from pyannote.metrics.diarization import DiarizationErrorRate

    turns = {
        "clean": [(0.2, 2, "x", "one two three"), (1.5, 4, "y", "four five"), (4.5, 6, "x", "six")],
        "theirs": [(0, 2.6, "b", "one too"), (2.6, 5.2, "a", "four five six"), (5.5, 6, "c", "ah")],
    }
    write(tmp_path / "in/m.wav", np.stack([speech(0, 6)] * 2))
    for side, own in turns.items():
        (tmp_path / side).mkdir()
        lines = (f"SPEAKER m 1 {a} {b - a:.2f} <NA> <NA> {n} <NA> <NA>\n" for a, b, n, _ in own)
        (tmp_path / side / "m.rttm").write_text("".join(lines))
        lines = (f"m 1 {n} {a} {b} {words}\n" for a, b, n, words in own)
        (tmp_path / side / "m.stm").write_text("".join(lines))
    scorer = Scorer(["der", "cpwer"], lambda clips, rate: ["One, two!"] * len(clips))
    row = scored(tmp_path, Processed(tmp_path / "theirs"), scorer=scorer)["m"]
    annotations = [load_rttm(tmp_path / side / "m.rttm")["m"] for side in turns]
    with pytest.warns(UserWarning, match="uem"):
        assert row["der"] == pytest.approx(100 * DiarizationErrorRate(collar=0.5)(*annotations))
    expected = meeteval.wer.cpwer(*(str(tmp_path / side / "m.stm") for side in turns))["m"]
    assert row["cpwer"] == pytest.approx(100 * expected.error_rate) and row["cpwer_weight"] == 6


def test_wer_takes_each_turn_from_its_speakers_track(tmp_path):
    pytest.importorskip("meeteval")
    tracks = np.kron([[0, 0.2], [0.1, 0]], np.ones(16_000))
    write(tmp_path / "in/m.wav", tracks)
    keys = "start_time", "end_time", "speaker", "words"
    turns = [
        dict(zip(keys, t, strict=True)) for t in [(0, 1, "x", "Soft."), (1, 2, "y", "very loud")]
    ]
    (tmp_path / "clean").mkdir()
    (tmp_path / "clean/m.seglst.json").write_text(json.dumps(turns))

    def recognise(clips, rate):
        return [("", "soft", "loud")[round(10 * float(each.mean()))] for each in clips]

    row = scored(tmp_path, lambda waveform, lengths: waveform, scorer=Scorer(["wer"], recognise))[
        "m"
    ]
    assert row["wer"] == pytest.approx(100 / 3)


def test_whisper_reads_the_bundled_speech_whatever_its_batch(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    from torch_rtf.experiments.corpus import BUNDLED, utterances_in
    from torch_rtf.metrics import word_errors

    whisper, said = evaluation.Whisper("openai/whisper-tiny"), utterances_in(BUNDLED)[12]
    try:
        text, silent = whisper([said.read(16_000), torch.zeros(99)], 16_000)
    except OSError:
        pytest.skip("the model hub cannot be reached")
    errors = word_errors(whisper.normalise(text), reference=whisper.normalise(said.text))
    assert errors.errors < 0.2 * errors.words and not silent


def test_batches_hold_one_layout_and_much_the_same_length():
    layouts = [Layout(8000, 2 + n % 2, 100 * n + 1) for n in range(10)] + [Layout(8000, 2, 10**8)]
    assert list(batches_by_length(layouts, 3)) == [[9, 7, 5], [3, 1], [10], [8, 6, 4], [2, 0]]


def test_paired_differences_have_students_interval():
    before, after = np.random.default_rng(0).normal(size=(2, 9))
    rows = [{(0, str(n), None): {"stoi": v} for n, v in enumerate(x)} for x in (after, before)]
    mean, margin, _ = estimate(rows[0], "stoi", rows[1])
    interval = stats.ttest_rel(after, before).confidence_interval()
    assert (mean - margin, mean + margin) == pytest.approx(tuple(interval))


def test_the_worst_recordings_come_with_audio(tmp_path):
    pairs = write_pairs(tmp_path)
    spoiled = len(pairs["take4"][1])

    def method(waveform, *, lengths):
        return (
            waveform.mean(1) + 0.3 * torch.randn(waveform.shape[-1]) * (lengths == spoiled)[:, None]
        )

    scored(tmp_path, method)
    shutil.rmtree(tmp_path / "in")
    evaluation.write_report(tmp_path / "a")
    worst = (tmp_path / "a/report.html").read_text().partition("went worst")[2]
    assert worst.startswith("</h2><h3>take4, by method") and worst.count("<audio") == 9
