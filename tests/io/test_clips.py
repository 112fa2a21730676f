import json

import pytest
import torch

from tests.io.test_meetings import RATE, meeting
from torch_rtf.io import write_clips, write_meeting, write_transcript


def seconds_of(clips, rate):
    return [f"{len(clip) / rate:.1f} seconds" for clip in clips]


def test_lhotse_loads_each_turn_from_its_speakers_track(tmp_path):
    lhotse = pytest.importorskip("lhotse")
    made = meeting("ann", "bo b")
    made.tracks.mul_(0.1)
    cuts = lhotse.load_manifest(write_clips(write_meeting(tmp_path, made, RATE, stem="a")))
    lhotse.validate(cuts, read_data=True)
    assert [cut.id for cut in cuts] == ["a-ann-000000_000100", "a-bo_b-000033_000114"]
    for cut, (start, end, _), track in zip(cuts, made.segments, made.tracks, strict=True):
        own = track[round(start * RATE) : round(end * RATE)]
        assert torch.allclose(torch.from_numpy(cut.load_audio()[0]), own, atol=1e-6)
    assert [cut.supervisions[0].speaker for cut in cuts] == ["ann", "bo_b"]
    write_meeting(tmp_path, meeting("ann"), RATE, stem="a")
    left = sorted(path.name for path in tmp_path.rglob("*.*"))
    assert left == ["a.ann.wav", "a.json", "a.rttm"]


def test_meeteval_scores_the_transcript(tmp_path):
    meeteval = pytest.importorskip("meeteval")
    pytest.importorskip("simplejson")
    path = write_transcript(write_meeting(tmp_path, meeting("ann", "bo"), RATE), seconds_of)
    truth = meeteval.io.STM.parse("meeting 1 x 0 1 1.2 seconds\nmeeting 1 y 0 1 1.2 minutes\n")
    score = meeteval.wer.cp_word_error_rate(truth, meeteval.io.load(path))
    assert (score.errors, score.length) == (1, 4)


def test_a_transcript_that_was_corrected_is_the_users(tmp_path):
    path = write_transcript(summary := write_meeting(tmp_path, meeting("ann"), RATE), seconds_of)
    assert write_transcript(summary, seconds_of) == path
    path.write_text(corrected := json.dumps([json.loads(path.read_text())[0] | {"words": "hi"}]))
    summary = write_meeting(tmp_path, meeting("ann"), RATE)
    with pytest.raises(FileExistsError, match="overwrite=true"):
        write_transcript(summary, seconds_of)
    assert path.read_text() == corrected
