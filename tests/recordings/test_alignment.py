import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline
from scipy.signal import resample_poly

from tests.recordings.scenes import RATE, broken, read, room, voice
from torch_rtf.recordings.alignment import AlignedDevices, align_devices
from torch_rtf.recordings.clocks import Clock
from torch_rtf.recordings.recording import InMemory


def devices(*waveforms):
    return [InMemory(each[None]) for each in waveforms]


def rerecorded(waveform, late, drift):
    """By a device that starts so many seconds late and runs fast by ``drift``."""
    fine = resample_poly(waveform.numpy(), 4, 1, axis=-1)
    times = np.arange(late * RATE, waveform.shape[-1] - 1, 1 / (1 + drift))
    return torch.tensor(CubicSpline(np.arange(fine.shape[-1]) / 4, fine, -1)(times)).float()


def test_resampling_matches_tones_at_any_stretch():
    clock, hertz = Clock(-100.3, 80e-6), torch.tensor([[200.0], [3000], [7000]]).double()

    def tones(times):
        return torch.sin(2 * torch.pi * hertz / RATE * times).float()

    times = torch.arange(100_000).double()
    aligned = AlignedDevices(devices(tones(times)), [clock])
    whole = aligned.read(0, aligned.samples)[0]
    expected = tones(clock.offset + times * (1 + clock.drift))
    torch.testing.assert_close(whole[:, 200:99_000], expected[:, 200:99_000], atol=3e-4, rtol=0)
    torch.testing.assert_close(aligned.read(43_210, 55_555)[0], whole[:, 43_210:55_555])
    assert not aligned.read(0, 50).any()


@pytest.mark.parametrize(("late", "ppm"), [(0, 20), (3.21, -100), (12.5, 60)])
def test_offset_and_drift_are_found_and_undone(late, ppm):
    waveform = room(4, 20)
    other = broken(rerecorded(waveform[2:], late, ppm * 1e-6), "zeros", 0, 3)
    aligned = align_devices(devices(waveform[:2, :-RATE], other), RATE, ["a.wav", "b.wav"])
    offset, drift = aligned.clocks[1]
    assert drift * 1e6 == pytest.approx(ppm, abs=1)
    assert offset == pytest.approx(-late * RATE * (1 + ppm * 1e-6), abs=6)
    assert aligned.samples == pytest.approx(20 * RATE, abs=8)
    assert "b.wav starts" in aligned.notices[0]
    assert torch.equal(aligned.read(0, 19 * RATE)[0, :2], waveform[:2, :-RATE])


def test_an_earlier_device_on_the_same_clock_is_only_shifted():
    waveform = room(2)
    aligned = align_devices(devices(waveform[:1, 2 * RATE :], waveform[1:]), RATE)
    offset, drift = aligned.clocks[1]
    assert (offset, drift) == (pytest.approx(2 * RATE, abs=4), 0)
    assert torch.equal(aligned.read(0, RATE)[0, 1], waveform[1, offset : offset + RATE])


@pytest.mark.parametrize("spread", [4, 400])
def test_synchronous_files_are_untouched(spread):
    waveform = room(3, spread=spread)
    aligned = align_devices(devices(*waveform.split(1)), RATE)
    assert not aligned.notices
    assert torch.equal(aligned.read(0, aligned.samples)[0], waveform)


def test_files_with_nothing_in_common_are_reported():
    unrelated = torch.tensor(voice("cori", 10)).float()[None]
    aligned = align_devices(devices(room(1), unrelated, torch.zeros(1, 100)), RATE)
    assert aligned.clocks == [Clock()] * 3
    assert ["no sound in common" in line for line in aligned.notices] == [True, True]


def test_two_real_arrays_with_a_walking_talker(data):
    first, second = (read(data / f"av163/array{n}.flac") for n in (1, 2))
    assert not align_devices(devices(first, second), RATE).notices
    offset, drift = align_devices(devices(first, rerecorded(second[:2], 2, 60e-6)), RATE).clocks[1]
    assert drift * 1e6 == pytest.approx(60, abs=4)
    # The arrays are 0.8 m apart.
    assert offset == pytest.approx(-2 * RATE, abs=40)
