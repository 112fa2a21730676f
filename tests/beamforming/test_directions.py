import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

from tests.signals import complex_noise, error, gradients
from torch_rtf import STFT
from torch_rtf import functional as F
from torch_rtf.acoustics import geometry, propagation

HERTZ, AZIMUTHS = torch.fft.rfftfreq(256, 1 / 16_000), torch.arange(0.0, 360, 5)


@pytest.mark.parametrize("distance", [None, 0.7])
def test_steering_vectors_match_pyroomacoustics(distance):
    doa = pytest.importorskip("pyroomacoustics").doa
    array, towards = geometry.cube(0.1).double(), geometry.on_circle(AZIMUTHS.double(), 1)
    grid = doa.GridCircle(azimuth=AZIMUTHS.double().deg2rad().numpy())
    found = F.steering_vectors(array, AZIMUTHS, HERTZ, distance, reference_channel=2)
    if distance is None:
        modes = doa.ModeVector(array.T.numpy(), 16_000, 256, 343, grid, precompute=True).mode_vec
        expected = torch.from_numpy(modes).permute(2, 0, 1)
    else:
        paths = torch.cdist(distance * towards, array)[:, None]
        expected = (-2j * np.pi * HERTZ[:, None].double() * paths / 343).exp() / paths
    assert error(found, expected / expected[..., 2:3]) < 1e-6
    unit = propagation.steering_vectors(array, towards, HERTZ, distance)
    assert error(unit / unit[..., 2:3], found) < 1e-9
    assert error(unit.norm(dim=-1), torch.ones(72, 129)) < 1e-6


def test_steering_vectors_take_presets_and_batches_and_have_derivatives():
    arrays = torch.stack([geometry.preset("ami"), geometry.cube(0.1)])
    batched = F.steering_vectors(arrays, [0, 30], HERTZ)
    assert error(batched[0], F.steering_vectors("ami", [0, 30], HERTZ)) < 1e-5
    inputs = arrays[:, :3].double().requires_grad_(), AZIMUTHS[:2].double().requires_grad_()
    assert gradcheck(lambda *each: F.steering_vectors(*each, HERTZ[:3], 1.0), inputs)


def test_the_pattern_of_delay_and_sum_on_a_line_is_the_dirichlet_kernel():
    waves = F.steering_vectors(geometry.line(5, 0.2).double(), AZIMUTHS, HERTZ)
    half = torch.pi * HERTZ * 0.05 * AZIMUTHS.double().deg2rad().cos()[:, None] / 343
    expected = ((5 * half).sin() / (5 * half.sin())).nan_to_num(1).abs()
    found = F.beam_pattern(torch.ones(2, 129, 5, dtype=torch.complex128) / 5, 7 * waves)
    assert found.shape == (2, 72, 129) and error(found[1], expected) < 1e-5


def test_an_mvdr_beam_passes_its_source_and_nulls_the_noise():
    waves = F.steering_vectors("ami", [40, 200], HERTZ[10:], reference_channel=0)
    gains = F.beam_pattern(F.mvdr_weights_rtf(waves[0], F.psd(waves[1].T[..., None])), waves)
    assert error(gains[0], torch.ones(119)) < 1e-3 and gains[1].max() < 1e-2


def test_directions_follow_a_source_that_moves_between_frames():
    """Whole samples of delay along a line: -2 and 1 of the 4 that the end-fire direction has."""
    noise, array = torch.randn(8000), geometry.line(3, 8 * 343 / 16_000)
    waveform = torch.cat([torch.stack([noise.roll(-m * d) for m in range(3)]) for d in (-2, 1)], 1)
    azimuths = torch.arange(181.0)
    spectra = F.directions(STFT(256)(waveform), F.steering_vectors(array, azimuths, HERTZ))
    best, where = spectra.max(0)
    assert (azimuths[where[3:120]] - 120).abs().max() <= 1
    assert (azimuths[where[130:-3]] - 75.5).abs().max() <= 1
    assert 0.95 < best.median() <= 1


def test_directions_equal_their_formula_at_any_gain_and_ignore_padding(device):
    specgram, steering, mask = (
        complex_noise(2, 4, 9, 20),
        complex_noise(7, 9, 4),
        torch.rand(2, 9, 20),
    )
    specgram[0, 1], specgram[0, ..., 3], mask[0, :, 4] = 0, 0, 0
    beams = torch.einsum("dfc,bcft->bdft", steering.sgn().conj(), specgram.sgn()).abs().square()
    expected = ((beams * mask[:, None]).sum(2) / mask.sum(1, True) / 16).nan_to_num(0)
    specgram[1, ..., 15:], mask[1, :, 15:], expected[1, :, 15:] = torch.nan, -1, 0
    for gain in 1e-6, 1, 2.0**31:
        found, *grads = gradients(
            lambda *each: F.directions(*each, lengths=torch.tensor([20, 15])),
            gain * specgram,
            steering,
            mask,
        )
        assert error(found, expected) < 1e-5 and all(each.isfinite().all() for each in grads)
    assert error(F.directions(specgram[0], steering), beams[0].mean(1) / 16) < 1e-5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: F.directions(complex_noise(8, 65, 5), a), "freq axis has size 129"),
        (lambda a: F.beam_pattern(complex_noise(129, 4), a), "channel axis has size 8"),
        (lambda a: F.beam_pattern(a[0], a[0]), "direction, freq, channel"),
        (lambda a: F.steering_vectors(torch.zeros(3, 8), [0], HERTZ), r"\(..., channel, 3\)"),
        (lambda a: F.steering_vectors("ami", [0], 1000), r"hertz must be \(freq,\)"),
        (lambda a: F.steering_vectors("ami", [0], HERTZ, 0), "distance must be at least"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(F.steering_vectors("ami", AZIMUTHS, HERTZ))
