import numpy as np
import pytest

from torch_rtf.diarization.activity import Features, Tracker, diarize
from torch_rtf.diarization.seating import Seating

AZIMUTHS = np.arange(30) * 12.0
SEATING = Seating(np.abs((AZIMUTHS[:, None] - AZIMUTHS + 180) % 360 - 180).astype(np.float32))


def online(features):
    tracker, active = Tracker.start(SEATING.at([])), np.zeros((len(features.spectrum), 5), bool)
    for start in range(0, len(active), 12):
        block = Features(*(each[start : start + 12] for each in features))
        tracker, flags = tracker.advance(block, SEATING, True)
        active[start : start + 12, : flags.shape[1]] = flags
    return active[:, : len(tracker.positions)]


def offline(features):
    active = diarize(features, SEATING, None)[1]
    return active[:, np.argsort(active.argmax(0))]


@pytest.mark.parametrize("decide", [online, offline])
def test_a_talker_who_shows_24_degrees_from_two_others_gets_a_seat(decide):
    spectrum = np.zeros((900, 30), np.float32)
    spectrum[:200, 0] = spectrum[300:500, 4] = 0.1
    spectrum[600:750, 2] = 0.1
    active = decide(Features(spectrum, np.ones((900, 1), np.float32)))
    assert np.array_equal(active[[100, 400, 700]], np.eye(3)) and not active[[250, 550, 850]].any()


@pytest.mark.parametrize("decide", [online, offline])
def test_unvoiced_sound_founds_no_seat_but_carries_a_turn_on(decide):
    spectrum, voicing = np.zeros((600, 30), np.float32), np.zeros((600, 1), np.float32)
    spectrum[:200, 0] = spectrum[300:500, 15] = 0.3
    voicing[:50] = 1
    active = decide(Features(spectrum, voicing))
    assert active.shape[1] == 1 and active[12:200].all() and not active[240:].any()
