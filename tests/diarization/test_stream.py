import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.diarization.scenes import diarizer
from tests.meeting.scene import AZIMUTHS, RATE, meeting


def test_any_chunking_gives_the_same_and_resumes_from_a_file(tmp_path):
    mixture, layer = meeting()[0].mixture[:, : 8 * RATE], diarizer("online")
    whole, state, parts, heard = layer(mixture), None, [], 0
    assert layer.latency <= 0.25
    for chunk in mixture.split([1, 0, 255, 3000, 50_000, 744, 3072, 70_928], -1):
        part, state = layer.step(chunk, state)
        parts.append(part)
        heard += chunk.shape[-1]
        decided = layer.frames.seconds(sum(each.activity.shape[1] for each in parts))
        assert heard / RATE - decided <= layer.latency
        save_file(state, tmp_path / "state")
        layer, state = diarizer("online"), load_file(tmp_path / "state")
    parts.append(layer.flush(state))
    assert sorted(each for part in parts for each in part.segments) == whole.segments
    assert parts[-1].speakers == whole.speakers and len(whole.speakers) == 3


def test_the_past_does_not_depend_on_the_future():
    mixture, layer = meeting()[0].mixture, diarizer("online")
    early, late = (layer.step(mixture[:, : n * RATE])[0].activity for n in (4, 9))
    assert early.any() and torch.equal(early, late[: len(early), : early.shape[1]])


def test_the_state_stays_bounded_and_says_who_is_speaking():
    heard, reference, _ = meeting()
    layer, state, sizes = diarizer("online", "libricss"), None, []
    start, end, name = max(reference, key=lambda each: each.end - each.start)
    before, after = heard.mixture.tensor_split([int((start + end) / 2 * RATE)], -1)
    for _ in range(3):
        _, state = layer.step(before, state)
        assert any(abs(each.azimuth - AZIMUTHS[name]) < 5 for each in layer.speaking(state))
        copy = {key: each.clone() for key, each in state.items()}
        part, later = layer.step(after, state)
        torch.testing.assert_close(state, copy, rtol=0, atol=0, equal_nan=True)
        state = later
        sizes.append(sum(each.nbytes for each in state.values()))
    assert sizes[2] < 1.05 * sizes[0] and len(part.speakers) == 3


def test_activity_can_mask_a_signal_in_training():
    activity = diarizer("online").step(meeting()[0].mixture[:, : 2 * RATE])[0].activity
    signal = torch.ones(activity.shape, requires_grad=True)
    assert torch.equal(torch.autograd.grad((signal * activity).sum(), signal)[0], activity.float())


def test_state_of_another_stream_is_refused():
    chunk = torch.randn(4, 300)
    state = diarizer("online").step(chunk)[1]
    for layer, samples, given, message in (
        (diarizer("online"), chunk[:3], state, "4 channels"),
        (diarizer("online", sample_rate=8000), chunk, state, "16000 Hz"),
        (diarizer("online"), chunk, {}, "lacks"),
        (diarizer("offline"), chunk, state, "online"),
    ):
        with pytest.raises(ValueError, match=message):
            layer.step(samples, given)
