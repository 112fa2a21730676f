import numpy as np
import pytest
import torch

from tests.diarization.scenes import der, diarizer
from tests.meeting.scene import meeting
from torch_rtf.diarization import tracking
from torch_rtf.diarization.turns import Turn
from torch_rtf.diarization.voice_linking import by_voice
from torch_rtf.diarization.voice_prints import Prints
from torch_rtf.mixture import places


def linked(seats, people, noise, wanted=None):
    """Turns of three pieces each, whose embeddings scatter around each person's own."""
    rng = np.random.default_rng(0)
    pieces = rng.normal(size=(9, 1, 200))[people] + noise * rng.normal(size=(len(people), 3, 200))
    pieces /= np.linalg.norm(pieces, axis=-1, keepdims=True)
    stays = [Turn(400 * n, 400 * n + 300, seat) for n, seat in enumerate(seats)]
    labels = by_voice(stays, Prints(pieces.sum(1), np.full(len(people), 3)), 1.15, wanted).tolist()
    return [list(dict.fromkeys(labels)).index(each) for each in labels]


@pytest.mark.parametrize("noise", [0.1, 1.0])
@pytest.mark.parametrize(
    ("seats", "people"),
    [
        ([0, 1, 2, 0, 1, 2], [0, 1, 2, 0, 1, 2]),
        ([0, 1, 0, 1, 0, 1, 0, 1], [0, 1, 0, 1, 1, 0, 1, 0]),
        ([0, 1, 0, 1, 2, 1, 2], [0, 1, 0, 1, 0, 1, 0]),
        ([0, 1, 0, 1, 0, 1, 0], [0, 1, 0, 1, 2, 1, 2]),
    ],
    ids=["still", "swap", "move", "a new person in an old seat"],
)
def test_people_are_followed_with_a_sharp_or_a_blurred_embedding(seats, people, noise):
    assert linked(seats, people, noise) == people
    assert linked(seats, people, noise, max(people) + 1) == people


def test_any_callable_is_an_embedding():
    def spectrum(waveform, sample_rate):
        assert waveform.ndim == 1 and sample_rate == 16_000
        return waveform.unfold(0, 256, 256).mul(torch.hann_window(256)).std(0).numpy()

    heard, reference, _ = meeting()
    found = diarizer(voices=spectrum, speakers=3)(heard.mixture)
    assert found.told_by == "voice" and der(reference, found) < 0.02
    with pytest.raises(ValueError, match="finite"):
        diarizer(voices=lambda *_: torch.full((4,), torch.nan))(heard.mixture)


def test_closeness_is_the_mean_overlap_of_directions_whatever_their_number():
    z = torch.randn(2, 2, 4, 5, 30, dtype=torch.complex64) + torch.randn(2, 4, 5, 1) * 2
    z = z / z.norm(dim=2, keepdim=True)
    scatter = torch.einsum("hpcft,hpdft->hpfcd", z, z.conj())
    overlaps = torch.einsum("pcfs,qcft->pqfst", z[0].conj(), z[1]).abs().square().mean((2, 3, 4))
    expected = ((overlaps + overlaps.T) / 2 - 1 / 4) / (1 - 1 / 4)
    assert np.allclose(places.closeness(scatter), expected, atol=1e-3)
    packed = (scatter.real + scatter.imag).flatten(-2)
    assert torch.allclose(tracking.unpacked(packed), scatter, atol=1e-4)
    tracker = tracking.Tracker.start([0, 1, 2, 3], 5)._replace(scatter=packed)
    assert np.allclose(tracker.measured().close, expected, atol=1e-3)
