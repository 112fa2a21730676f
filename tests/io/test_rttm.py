import pytest

from torch_rtf.io.rttm import read_rttm, read_rttm_of, write_rttm

EXPECTED = [(0.5, 2.0, "A"), (1.25, 4.25, "é")]
LINE = "SPEAKER {} 1 {} <NA> <NA> {} <NA> <NA>"
PLAIN = "\n".join([LINE.format("talk", "0.5 1.5", "A"), LINE.format("talk", "1.25 3", "é")])
SAME = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(" ", "\t"),
    "aligned with tabs": PLAIN.replace(" ", "\t\t"),
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n\r\n").replace(".", ","),
    "joined files": PLAIN.replace("SPEAKER", "\ufeffSPEAKER"),
    "eight fields": PLAIN.replace(" <NA> <NA>\n", "\n").removesuffix(" <NA> <NA>"),
    "confidences": PLAIN.replace("A <NA>", "A 0.93"),
    "comments": ";; by hand\n# more\n" + PLAIN.replace("\n", " # first turn\n") + " ;; last",
    "other records": "SPKR-INFO talk 1 <NA> <NA> <NA> unknown A <NA>\n" + PLAIN,
    "repeated and empty turns": f"{PLAIN}\n{LINE.format('talk', '7 0.000', 'B')}\n{PLAIN}",
    "other recordings": f"{LINE.format('talk2', '0 9', 'B')}\n{PLAIN}",
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_gives_the_same_segments(tmp_path, name):
    (tmp_path / "a.rttm").write_text(SAME[name], "utf-8", newline="")
    assert read_rttm(tmp_path / "a.rttm", "talk.Array1") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("LEXEME talk 1 0 1 yes lex A <NA>", "no SPEAKER"),
        ("SPEAKER talk 1 0 1 <NA> <NA> first speaker <NA>", "may hold a blank"),
        ("SPEAKER our talk 1 0 1 <NA> <NA> A <NA>", "may hold a blank"),
        (PLAIN.replace("\nSPEAKER", "\nSPEAKR"), "'SPEAKR' is no type"),
        ("SPEAKER talk 1 0 1", "only 5 fields"),
        (LINE.format("talk", "0 -1", "A"), "negative"),
        (LINE.format("talk", "nan 1", "A"), "not finite"),
        (LINE.format("talk", "0:05 1", "A"), "0:05"),
        (f"{LINE.format('a', '0 1', 'A')}\n{LINE.format('b', '0 1', 'A')}", "several recordings"),
    ],
)
def test_an_unclear_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "a.rttm").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.rttm .*{message}"):
        read_rttm(tmp_path / "a.rttm", "talk")


@pytest.mark.parametrize(
    ("own", "other", "audio"),
    [
        ("T07_U06.ENH", "T08_U06.ENH", "T07_U06"),
        ("audio/Talk.WAV", "audio/walk.wav", "talk"),
        ("talk_2", "talk", "talk_2.Array1"),
        ("talk", "talk.ENH", "talk"),
    ],
)
def test_a_recording_is_found_as_corpora_name_it(tmp_path, own, other, audio):
    text = PLAIN.replace("talk", own) + "\n" + LINE.format(other, "0 9", "B")
    (tmp_path / "a.rttm").write_text(text, "utf-8")
    assert read_rttm_of(tmp_path / "a.rttm", audio) == EXPECTED


@pytest.mark.parametrize("audio", ["friday", "talk_2", "talks"])
def test_the_turns_of_another_recording_are_never_taken_silently(tmp_path, audio):
    (tmp_path / "a.rttm").write_text(PLAIN, "utf-8")
    with pytest.raises(ValueError, match=f"none is {audio}"):
        read_rttm_of(tmp_path / "a.rttm", audio)
    with pytest.warns(UserWarning, match=f"describes talk, but .* {audio}"):
        assert read_rttm(tmp_path / "a.rttm", audio) == EXPECTED


def test_no_turns_and_a_turn_padded_past_the_start(tmp_path):
    write_rttm(tmp_path / "a.rttm", "talk", [])
    assert read_rttm(tmp_path / "a.rttm", "talk") == []
    (tmp_path / "a.rttm").write_text(LINE.format("talk", "-0.25 1", "A"))
    assert read_rttm(tmp_path / "a.rttm") == [(0, 0.75, "A")]


def test_the_public_files_read_and_write_as_pyannote_reads_them(data, tmp_path):
    load_rttm = pytest.importorskip("pyannote.database.util").load_rttm
    for path in sorted((data / "formats").glob("*.rttm")):
        write_rttm(tmp_path / "a.rttm", "our talk", read_rttm(path))
        (theirs,), ours = load_rttm(path).values(), load_rttm(tmp_path / "a.rttm")["our_talk"]
        assert dict(ours.chart()) == pytest.approx(dict(theirs.chart()), abs=0.05)
