"""Separation by given turns, of sources whose images at the microphones are known."""

import numpy as np
import pytest
import torch
from scipy.signal import fftconvolve

from torch_rtf import MeetingSeparator, SeparationConfig
from torch_rtf.metrics import si_sdr
from torch_rtf.separation.gss import GSS, Turn
from torch_rtf.separation.online_gss import OnlineGSS
from torch_rtf.separation.synthesis import BlockSynthesis

RATE = 4000
OVERLAPPING = [(0.5, 5, 0), (3, 8, 1), (7, 11.5, 0)]


def images(turns, seconds=12, channels=4, seats=None, responses=None):
    """Each talker at each microphone. A talker is noise in syllables, through a short response."""
    rng, samples = np.random.default_rng(0), seconds * RATE
    if responses is None:
        responses = rng.standard_normal((4, channels, 24)) * 0.8 ** np.arange(24)
    heard = np.zeros((1 + max(turn[2] for turn in turns), channels, samples))
    for (start, end, talker), seat in zip(turns, seats or [t[2] for t in turns], strict=True):
        syllables = np.interp(
            np.arange(samples), np.arange(0, samples, 500), rng.random(8 * seconds)
        )
        dry = rng.standard_normal(samples) * syllables**4
        dry[: int(start * RATE)] = dry[int(end * RATE) :] = 0
        heard[talker] += fftconvolve(dry[None], responses[seat])[:, :samples]
    return torch.from_numpy(heard).float()


def mixed(heard):
    return heard.sum(0) + 0.01 * torch.randn(heard.shape[1:])


def separated(waveform, turns, dictionary=None, **options):
    segments = [(start, end, f"talker{talker}") for start, end, talker in turns]
    found = MeetingSeparator(dictionary, sample_rate=RATE, **options)(waveform, segments=segments)
    assert found.told_by == "given"
    return found.tracks[np.argsort([each.name for each in found.speakers]).tolist()]


@pytest.mark.parametrize("channels", [2, 4, 40])
def test_overlapping_turns_need_no_geometry(device, channels):
    heard = images(OVERLAPPING, channels=channels).to(device)
    tracks = separated(mixed(heard), OVERLAPPING, reference_channel=1)
    assert si_sdr(tracks, reference=heard[:, 1]).min() > 12
    assert not tracks[1, : 2 * RATE].any()


def test_two_who_swap_seats_keep_their_tracks():
    turns = [(0.5, 5, 0), (3, 8, 1), (9, 14, 0), (12, 17, 1)]
    heard = images(turns, 18, seats=[0, 1, 1, 0])
    scores = [
        si_sdr(separated(mixed(heard), turns, separation=config), reference=heard[:, 0]).min()
        for config in (None, {"same_place": 0})
    ]
    assert scores[0] > 12 and scores[0] > scores[1] + 3


@pytest.mark.parametrize(("talkers", "channels", "least"), [(2, 4, 12), (3, 3, 8), (3, 2, 0)])
def test_talkers_with_the_same_turns_keep_their_tracks_across_sections(talkers, channels, least):
    turns = [(0, 30, talker) for talker in range(talkers)]
    heard = images(turns, 30, channels)
    tracks = separated(mixed(heard), turns, separation={"section_seconds": 10})
    scores = torch.stack([si_sdr(tracks, reference=own[:1]) for own in heard])
    assert scores.amax(1).min() > least and len(set(scores.argmax(1).tolist())) == talkers


def test_speech_between_found_turns_is_not_erased():
    heard = images([(0.5, 4, 0), (4.5, 8, 1), (9, 11.5, 0)])
    gss = GSS(RATE, SeparationConfig(), take_turns=True, are_turns_exact=False)
    tracks, _ = gss(mixed(heard), [Turn(0.5, 4, 0), Turn(4.5, 8, 1)], 2)
    missed, own = tracks[:, 9 * RATE :], heard[0, 0, 9 * RATE :]
    assert si_sdr(missed[0], reference=own) > 8 and missed[0].std() > 0.5 * own.std()
    assert missed[1].std() < 0.1 * own.std()


def online(waveform, turns, working=lambda seconds: [0, 1, 2, 3]):
    gss = OnlineGSS(RATE, 512, len(waveform), SeparationConfig())
    synthesis, tail = BlockSynthesis(512, 768, 192, waveform), waveform[:0, :192]
    state, parts = gss.start(waveform.device), []
    for index, block in enumerate(waveform.unfold(-1, 768, 768).unbind(1)):
        now = (index + 1) * 768 / RATE
        active = [[any(a < now < b + 0.3 and t == k for a, b, t in turns) for k in range(2)]]
        own, state = gss.advance(block, np.array(active), working(now), 0, state)
        samples, tail = synthesis(own, tail)
        parts.append(samples)
    return torch.cat(parts, -1)[:, 192:]


def test_online_a_microphone_that_dies_costs_next_to_nothing(device):
    heard = images(OVERLAPPING).to(device)
    waveform, late = mixed(heard), slice(7 * RATE, 8 * RATE)
    healthy = si_sdr(online(waveform, OVERLAPPING)[:, late], reference=heard[:, 0, late])
    waveform[2, int(6.8 * RATE) :] = 0
    tracks = online(waveform, OVERLAPPING, lambda now: [0, 1, 3] if now > 6.8 else [0, 1, 2, 3])
    assert healthy.min() > 8
    assert (si_sdr(tracks[:, late], reference=heard[:, 0, late]) > healthy - 3).all()


def test_one_working_microphone_passes_through_in_its_turns():
    heard = images(OVERLAPPING[:1], channels=1)
    with pytest.warns(UserWarning, match="Channel 0"):
        tracks = separated(torch.cat([0 * heard[0], mixed(heard)]), OVERLAPPING[:1])
    assert si_sdr(tracks, reference=heard[0]) > 15


@pytest.mark.parametrize("wrong", [{"predictors": 0}, {"least_gain": 2}, {"taps": 3}, 7])
def test_bad_settings_are_refused_by_name(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong)) if wrong != 7 else "dict"):
        MeetingSeparator(sample_rate=RATE, separation=wrong)
