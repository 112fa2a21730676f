import numpy as np
import pytest
import torch
from scipy.signal import fftconvolve, resample_poly

from tests.recordings.scenes import RATE, broken, read, room, voice
from torch_rtf.recordings.faults import Fault, HealthConfig
from torch_rtf.recordings.health import HealthJudge, HealthState


def judged(waveform, rate=RATE, **options):
    return HealthJudge(rate, **options).step(waveform)[0]


@pytest.mark.parametrize("channels", [3, 6])
@pytest.mark.parametrize(
    ("kind", "within"),
    [
        ("zeros", 0.05),
        ("stuck", 0.05),
        ("faint", 0.05),
        ("hiss", 0.7),
        ("crackle", 0.7),
        ("copy", 0.7),
        ("loopback", 0.7),
    ],
)
def test_a_faulty_channel_goes_soon_and_comes_back(kind, within, channels):
    health = judged(broken(room(channels), kind, 2, 2, 6))
    began, ended = health.outages
    assert began.channel == 2
    assert 2 < began.start / RATE <= 2 + within
    assert 6 < ended.stop / RATE < (8.5 if kind == "crackle" else 7.5)
    assert (health.faults > 0).sum() == (ended.stop - began.start) // 256


@pytest.mark.parametrize("kind", ["zeros", "faint", "hiss", "crackle"])
def test_the_right_one_of_two_channels_goes(kind):
    health = judged(broken(room(2), kind, 0, 2))
    assert health.faults[-1, 0]
    assert not health.faults[:, 1].any()
    assert health.reference[-1] == 1


def test_faults_that_agree_with_each_other_still_go():
    waveform = broken(broken(room(8), "loopback", 6), "loopback", 7)
    waveform[7] += 1e-3 * torch.randn(waveform.shape[-1])
    assert HealthJudge(RATE).step(waveform)[1].working == [0, 1, 2, 3, 4, 5]


def test_chunking_changes_nothing_and_no_state_is_changed():
    waveform = broken(broken(room(4, 5), "hiss", 0, 1, 3), "faint", 2, 2)
    judge = HealthJudge(RATE)
    state, parts = judge.start(4), []
    for chunk in waveform.tensor_split(torch.randint(5 * RATE, (300,)).sort().values, -1):
        old, copy = state, HealthState(*(each.clone() for each in state))
        health, state = judge.step(chunk, state)
        assert all(map(torch.equal, old, copy))
        parts.append(health)
    whole = judged(waveform)
    assert len(whole.outages) == 3
    assert sum((part.outages for part in parts), ()) == whole.outages
    assert np.array_equal(np.concatenate([part.faults for part in parts]), whole.faults)
    assert np.array_equal(np.concatenate([part.reference for part in parts]), whole.reference)


@pytest.mark.parametrize("gain", [1e-20, 2.0**31])
def test_gain_and_offset_change_nothing(gain):
    waveform = broken(room(4, 5), "hiss", 1, 1, 3)
    assert judged((waveform + 0.5) * gain).outages == judged(waveform).outages != ()


@pytest.mark.parametrize("rate", [8000, 44_100])
def test_other_rates(rate):
    waveform = resample_poly(broken(room(4, 5), "hiss", 1, 2), rate, RATE, axis=-1)
    (outage,) = judged(torch.from_numpy(waveform), rate).outages
    assert outage.channel == 1
    assert 2 < outage.start / rate < 2.7


def test_256_channels():
    _, state = HealthJudge(RATE).step(broken(room(256, 2), "hiss", 200))
    assert state.faults.nonzero().tolist() == [[200]]


def test_the_reference_moves_only_when_it_fails_and_a_preferred_one_returns():
    waveform = room(4)
    waveform[1:3] += 0.004 * torch.randn(2, 10 * RATE)
    waveform = broken(waveform, "zeros", 0, 2, 4)
    assert judged(waveform).reference[[100, 200, -1]].tolist() == [0, 3, 3]
    assert judged(waveform, reference=0).reference[[100, 200, -1]].tolist() == [0, 3, 0]


def test_the_preferred_copy_stays():
    health = judged(broken(room(3), "copy", 2), reference=2)
    assert health.faults[-1].tolist() == [Fault.DUPLICATE, 0, 0]


def test_a_channel_of_nan_is_dead():
    waveform = room(3, 2)
    waveform[1, RATE:] = torch.nan
    assert judged(waveform).faults[-1].tolist() == [0, Fault.DEAD, 0]


def test_healthy_channels_stay():
    muted = room()
    muted[:, 3 * RATE : 6 * RATE] = torch.randint(-1, 2, (6, 3 * RATE)) / 32768
    uneven = room() * torch.tensor([1, 30, 1, 0.03, 1, -1])[:, None]
    for waveform in (room(spread=400), muted, uneven, torch.randn(4, 80_000), torch.zeros(2, RATE)):
        assert not judged(waveform).outages


def test_real_microphones_stay(data):
    patterns = ("aira/*mix.flac", "respeaker/*.flac", "utterances/*.flac")
    recordings = [read(path) for pattern in patterns for path in data.glob(pattern)]
    recordings.append(torch.cat([read(data / f"av163/array{n}.flac") for n in (1, 2)]))
    head = np.load(data / "surrey/room_a.npz")
    head = next(head[key] for key in head if head[key].ndim == 3)[0]
    for responses in (read(data / "r3vival/abs000/030-300.flac").numpy(), head):
        recordings.append(torch.from_numpy(fftconvolve(voice("john", 10)[None], responses)))
    assert len(recordings) > 20
    for waveform in recordings:
        if waveform.ndim == 2:
            assert not judged(waveform).outages


def test_bad_arguments_are_explained():
    with pytest.raises(ValueError, match="from 0 to 2"):
        judged(room(3, 2), reference=3)
    with pytest.raises(ValueError, match="with 4 channels"):
        HealthJudge(RATE).step(room(3, 2), HealthJudge(RATE).start(4))
    with pytest.raises(ValueError, match="window must be positive"):
        HealthConfig(window=0)
