import math

import pytest
import scipy.special
import torch

from tests.signals import complex_noise, error
from torch_rtf import SpatialDictionary, WatsonMixtureEM
from torch_rtf import functional as F
from torch_rtf.acoustics.geometry import circle, cube, line


def test_the_watson_normaliser(device):
    area = math.log(2 * math.pi**8 / math.factorial(7))
    found = F.watson_log_normaliser(torch.tensor([0, 1, 10, 100, 12_000, 1e6]), 8) - area
    assert found[:5].tolist() == pytest.approx(
        [0, 0.131392611, 2.267641077, 76.288970059, 11942.77652786]
    )
    assert found[5].isfinite()
    for channels in 2, 64:
        kappa = torch.logspace(-3, 2.7, 40).double()
        found = F.watson_log_normaliser(kappa, channels) - F.watson_log_normaliser(
            0 * kappa, channels
        )
        assert (
            error(
                found.exp() / torch.tensor(scipy.special.hyp1f1(1, channels, kappa.cpu().numpy())),
                kappa**0,
            )
            < 1e-9
        )


def test_the_concentration_inverts_the_mean(device):
    assert F.watson_concentration(torch.tensor(0.7), 8).item() == pytest.approx(23.332050)
    assert F.watson_concentration(torch.tensor(0.7), 8, exact=False).item() == pytest.approx(
        26.748129
    )
    kappa = torch.logspace(-2, 5.9, 30).double().requires_grad_()
    (mean,) = torch.autograd.grad(F.watson_log_normaliser(kappa, 5).sum(), kappa)
    assert error(F.watson_concentration(mean, 5) / kappa, kappa**0) < 1e-5
    assert F.watson_concentration(torch.tensor([0, 0.2, 1.0]), 5).tolist() == pytest.approx(
        [0, 0, 1e6], rel=1e-3
    )


@pytest.mark.parametrize("density", ["cacg", "watson"])
def test_each_density_integrates_to_one(device, density):
    dictionary = SpatialDictionary.from_geometry(
        circle(3, 0.1), 16_000, n_fft=16, azimuths=2, density=density
    )
    means = dictionary(complex_noise(3, 9, 100_000)).exp().mean(-1) * math.pi**3
    assert (means[:, 2:] - 1).abs().max() < 0.05


def two_talkers(microphones):
    """From 40° in the first half of the frames and from 200° in the second, by true delays."""
    source = torch.randn(8000)
    turns = torch.tensor([40.0, 200]).deg2rad()
    advances = torch.stack([turns.cos(), turns.sin()], -1) @ microphones[:, :2].T / 343 * 16_000
    spectra = (
        torch.fft.rfft(source)
        * (2j * torch.pi * torch.fft.rfftfreq(8000) * advances[..., None]).exp()
    )
    waveform = torch.fft.irfft(spectra).transpose(0, 1).flatten(1)
    window = torch.hann_window(256)
    return torch.stft(
        waveform + 0.1 * torch.randn_like(waveform), 256, 128, window=window, return_complex=True
    )


@pytest.mark.parametrize("density", ["cacg", "watson"])
@pytest.mark.parametrize("adapt", [False, True])
def test_em_finds_the_directions_and_never_loses_likelihood(backend, density, adapt):
    dictionary = SpatialDictionary.from_geometry(
        cube(0.04), 16_000, n_fft=256, azimuths=9, elevations=0, density=density
    )
    specgram = two_talkers(cube(0.04))
    results = [WatsonMixtureEM(dictionary, iterations=n, adapt=adapt)(specgram) for n in (1, 2, 6)]
    assert results[0].log_likelihood < results[1].log_likelihood < results[2].log_likelihood
    weights, posteriors, _ = results[1]
    assert weights[:, 5:55].mean(1).argmax() == 2 and weights[:, 70:120].mean(1).argmax() == 6
    assert error(posteriors.sum(0), torch.ones(posteriors.shape[1:])) < 1e-5


def test_padding_gain_and_silence(backend):
    layer = WatsonMixtureEM(
        SpatialDictionary.from_geometry("respeaker", 16_000, n_fft=256, azimuths=6)
    )
    specgram = two_talkers(circle(4, 0.03))
    batch = torch.stack([specgram * 2.0**31, specgram * 0])
    batch[0, ..., 50:] = torch.nan
    together, alone = layer(batch, lengths=torch.tensor([50, 99])), layer(specgram[..., :50])
    assert (
        error(together.weights[0, :, :50], alone.weights) < 1e-3
        and not together.weights[0, :, 50:].any()
    )
    assert together.log_likelihood.tolist() == pytest.approx(
        [alone.log_likelihood.item(), 0], rel=1e-3
    )


@pytest.mark.parametrize("density", ["cacg", "watson"])
def test_learned_entries_train_and_reload(tmp_path, density):
    pytest.importorskip("safetensors")
    rirs = torch.randn(5, 4, 8)
    dictionary = SpatialDictionary.from_rirs(
        rirs, 8000, n_fft=64, density=density, noise=torch.randn(4, 9000), trainable=True
    )
    specgram = torch.fft.rfft(rirs[3], 64)[..., None] * complex_noise(33, 20) + 0.1 * complex_noise(
        4, 33, 20
    )
    scores = dictionary(specgram).sum((1, 2))
    assert scores.argmax() == 4 and torch.autograd.grad(scores[4], dictionary.roots)[0][4].any()
    dictionary.save(tmp_path / "d.safetensors")
    assert torch.equal(
        SpatialDictionary.load(tmp_path / "d.safetensors")(specgram), dictionary(specgram)
    )


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        (circle(4, 32), "metres"),
        (circle(4, 0.1)[[0, 1, 1]], "1 and 2 are at the same place"),
        (circle(6, 0.1).T, "rows of x"),
        ("kinect", "presets"),
    ],
)
def test_bad_geometry(geometry, message):
    with pytest.raises(ValueError, match=message):
        SpatialDictionary.from_geometry(geometry, 16_000)


def test_a_line_array_says_what_it_cannot_do():
    with pytest.warns(UserWarning, match="front from back"):
        assert SpatialDictionary.from_geometry(line(4, 0.2), 16_000).angles[:, 0].max() <= 180


def test_a_long_input_gives_what_its_halves_give():
    dictionary = SpatialDictionary.from_geometry("respeaker", 16_000)
    specgram = torch.randn(4, 513, 180, dtype=torch.cfloat)
    layer, halves = WatsonMixtureEM(dictionary), specgram.chunk(2, -1)
    whole, parts = layer(specgram), [layer(each) for each in halves]
    assert torch.allclose(whole.weights, torch.cat([each.weights for each in parts], -1), atol=1e-5)
    assert torch.allclose(whole.posteriors[..., 90:], parts[1].posteriors, atol=1e-5)
    assert torch.allclose(whole.log_likelihood, sum(each.log_likelihood for each in parts))
