import pytest
import torch

pytest.importorskip("soundfile")
pytest.importorskip("pyannote.metrics")

from torch_rtf.diarization.segments import Segment
from torch_rtf.experiments import meetings
from torch_rtf.experiments.corpus import BUNDLED, by_speaker, utterances_in
from torch_rtf.experiments.mixing import generator_for
from torch_rtf.metrics import diarization_errors

RATE = 16_000
VOICES = by_speaker(utterances_in(BUNDLED))


def test_rumble_in_a_pause_is_not_labelled_as_speech():
    seconds = torch.arange(4 * RATE) / RATE
    voice = torch.randn(4 * RATE) * ((seconds % 2 > 0.5) & (seconds % 2 < 1.5))
    rumble = (2 * torch.pi * 40 * seconds).sin() * (2 * torch.pi * 2 * seconds).sin()
    found = meetings.reference_segments([meetings.Turn("a", RATE, voice + rumble, "")], RATE)
    times = [time for start, end, _ in found for time in (start, end)]
    assert times == pytest.approx([1.5, 2.5, 3.5, 4.5], abs=0.03)


def test_random_turns_overlap_as_asked_and_no_one_overlaps_themselves():
    turns = meetings.random_turns(VOICES, 200, RATE, generator_for(0))
    talking = torch.zeros(len(VOICES), turns[-1].start + len(turns[-1].speech), dtype=torch.int8)
    for name, start, speech, _ in turns:
        talking[list(VOICES).index(name), start : start + len(speech)] += 1
    assert talking.max() == 1 and 0.13 < (talking.sum(0) > 1).float().mean() < 0.17


def test_turns_follow_a_real_meetings_pattern():
    pattern = [Segment(10, 13, "x"), Segment(12, 14.5, "y"), Segment(16, 99, "x")]
    turns = meetings.turns_like(pattern, VOICES, 8, RATE)
    assert [(each.start / RATE, len(each.speech) / RATE) for each in turns] == [
        (0.5, 3),
        (2.5, 2.5),
        (6.5, 2),
    ]
    assert turns[0].speaker == turns[2].speaker != turns[1].speaker


@pytest.mark.parametrize(
    ("found", "error", "is_count_right"),
    [
        ([(0.2, 10, "1"), (12, 14, "2")], 0, True),
        ([(0, 10, "1")], 1.5, True),
        ([(0, 10, "1"), (12, 14, "2"), (16, 17, "3")], 1, False),
        ([(12, 14, "2")], 9.5, False),
    ],
)
def test_scores_forgive_boundaries_and_brief_talkers(found, error, is_count_right):
    score = diarization_errors(found, reference=[(0, 10, "long"), (12, 14, "brief")], seconds=20)
    assert score.error == pytest.approx(error) and score.is_count_right == is_count_right
