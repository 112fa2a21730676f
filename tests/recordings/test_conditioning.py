import pytest
import torch

from tests.recordings.scenes import RATE, room
from torch_rtf.recordings.conditioning import condition


def conditioned(waveform, state=None):
    return condition(waveform, state, block=250, sample_rate=RATE)


def restored(result):
    return result.waveform * torch.tensor(result.scale).repeat_interleave(250)


@pytest.mark.parametrize("gain", [1e-20, 1, 2.0**31])
def test_the_level_is_sane_and_the_offset_goes(gain):
    result, _ = conditioned((room(3, 5) + 0.5) * gain)
    assert 0.01 < result.waveform.std() < 100
    assert (restored(result) / gain - room(3, 5)).square().mean() < 1e-3 * room(3, 5).var()
    assert not any(result.is_muted + result.is_restart)


@pytest.mark.parametrize("start", [0, RATE])
def test_dither_becomes_zeros(start):
    waveform, mute = room(3, 5), slice(start, start + RATE)
    waveform[:, mute] = torch.randint(-1, 2, (3, RATE)) / 32768
    result, _ = conditioned(waveform)
    assert not result.waveform[:, mute].any()
    assert sum(result.is_muted) == RATE // 250


def test_a_faint_lead_in_is_forgotten():
    waveform = room(3, 5)
    waveform[:, :RATE] *= 1e-20
    result, _ = conditioned(waveform)
    assert result.is_restart.index(True) == RATE // 250
    assert torch.equal(result.waveform[:, RATE:], conditioned(waveform[:, RATE:])[0].waveform)


def test_chunking_changes_nothing_and_nan_becomes_zeros():
    waveform, state, parts = room(3, 2) + 0.1, None, []
    waveform[1, 5000] = torch.nan
    for chunk in waveform.split(750, -1):
        result, state = conditioned(chunk, state)
        parts.append(result.waveform)
    assert torch.equal(torch.cat(parts, -1), conditioned(waveform)[0].waveform)
    with pytest.raises(ValueError, match="whole blocks of 250"):
        conditioned(waveform[:, :251])
