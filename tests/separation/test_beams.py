import numpy as np
import torch

from tests.signals import complex_noise, error
from torch_rtf.separation import beams


def test_each_beam_passes_its_speaker_at_the_reference_and_cancels_the_other():
    channels, bins, taps, delay, reference = 4, 5, 3, 2, 1
    steering = complex_noise(2, bins, channels)
    speech = steering.unsqueeze(-1) * steering.conj().unsqueeze(-2)
    noise = 1e-4 * torch.eye(channels).expand(1, bins, -1, -1)
    no_echoes = torch.zeros(channels, bins, taps * channels, dtype=torch.complex64)
    designed = beams.design(torch.cat([noise, speech]), no_echoes, delay, reference)
    passed = torch.einsum("bfc,sfc->bsf", designed.weights[..., -channels:].conj(), steering)
    assert error(passed, torch.eye(2)[..., None] * steering[..., reference]) < 1e-2
    assert designed.leaks.max() < 1e-3


def test_the_noise_is_active_in_every_frame():
    activity = beams.with_noise(np.array([[True, False], [False, False]]), torch.zeros(0))
    assert activity.tolist() == [[True, True], [True, False], [False, False]]
