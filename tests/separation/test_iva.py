import pytest
import torch
from torch import nn

from tests.signals import complex_noise, error, error_in_any_order, gradients, talkers
from torch_rtf import IVA


def laplace(sources):
    return 1 / sources.norm(dim=-2, keepdim=True)


@pytest.mark.parametrize("model", ["gauss", "laplace"])
@pytest.mark.parametrize(("sources", "channels"), [(2, 2), (4, 4), (2, 5), (1, 3)])
def test_follows_pyroomacoustics_step_for_step(backend, model, sources, channels):
    auxiva = pytest.importorskip("pyroomacoustics").bss.auxiva
    specgram = talkers(channels, channels, bins=41, frames=101)[0].cdouble()
    for steps in 1, 2, 10:
        expected = auxiva(specgram.cpu().numpy().T, n_src=sources, n_iter=steps, model=model).T
        layer = IVA(sources, iterations=steps, model=laplace if model == "laplace" else None)
        assert error(layer(specgram), expected) < 1e-9


@pytest.mark.parametrize(("channels", "reference"), [(3, None), (3, 2), (5, 4)])
def test_gives_the_sources_at_the_reference(channels, reference):
    specgram, images = talkers(3, channels, noise=1e-3)
    output = IVA(3, reference_channel=reference)(specgram)
    assert error_in_any_order(output, images[:, reference or 0]) < 0.15


@pytest.mark.parametrize("gain", [1e-6, 2.0**31])
def test_scales_with_the_input_even_if_ill_conditioned(gain):
    specgram = talkers(3, 4)[0]
    specgram = specgram[:1] + 0.01 * specgram
    expected = gradients(IVA(3), specgram)
    output, gradient = gradients(IVA(3), gain * specgram)
    assert error(output / gain, expected[0]) < 1e-3 and error(gradient, expected[1]) < 1e-2


@pytest.mark.parametrize("sources", [2, None])
@pytest.mark.parametrize("fault", ["dead", "copy", "scaled copy"])
def test_a_useless_first_microphone_does_no_harm(backend, fault, sources):
    specgram = talkers(2, 2)[0]
    extra = specgram[:1] * {"dead": 0, "copy": 1, "scaled copy": 0.7}[fault]
    layer = IVA(sources, reference_channel=1 if fault == "scaled copy" else None)
    output, gradient = gradients(layer, torch.cat([extra, specgram]))
    assert error(output[:2], IVA()(specgram)) < 1e-2
    assert output[2:].norm() < 1e-2 * output.norm() and gradient.isfinite().all()


@pytest.mark.parametrize("model", [None, laplace])
@pytest.mark.parametrize("frames", [1, 2, 50])
def test_silence_and_short_input(backend, model, frames):
    specgram = complex_noise(2, 3, 20, frames)
    specgram[0] = specgram[1, :, 3:9] = specgram[..., 30:] = 0
    output = IVA(iterations=10, model=model)(specgram)
    assert output.isfinite().all() and not output[0].any() and not output[1, :, 3:9].any()
    if model is None:
        gradient = gradients(IVA(iterations=10), specgram)[1]
        assert gradient.abs().max() < (100 if frames == 50 else torch.inf)


@pytest.mark.parametrize("model", [None, laplace])
def test_an_item_ignores_its_padding_and_the_other_items(backend, model):
    layer, specgram = IVA(2, iterations=5, model=model), talkers(2, 3, frames=80)[0]
    batch = specgram.repeat(3, 1, 1, 1)
    batch[0, ..., 61:] = batch[1, 0, 4, 9] = torch.nan
    output = layer(batch, lengths=torch.tensor([61, 80, 0]))
    assert error(output[0, ..., :61], layer(specgram[..., :61])) < 1e-4
    assert not output[0, ..., 61:].any() and output[1].isnan().any() and not output[2].any()


def test_a_network_trains_as_the_source_model():
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.exponent = nn.Parameter(torch.tensor(-0.05))

        def forward(self, sources):
            return (sources.abs().square().mean(-2, keepdim=True) + 1e-3) ** self.exponent

    (specgram, images), layer = talkers(2, 2), IVA(iterations=3, model=Network())
    optimiser, losses = torch.optim.Adam(layer.parameters(), 0.1), []
    for _ in range(10):
        optimiser.zero_grad()
        losses.append(error_in_any_order(layer(specgram), images[:, 0]))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.7 * losses[0]


def test_second_derivatives():
    specgram = complex_noise(3, 4, 12, dtype=torch.complex128).requires_grad_()
    assert torch.autograd.gradgradcheck(IVA(2, iterations=2), specgram, fast_mode=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": 4}, "4 sources with 3 channels"),
        ({"reference_channel": 3}, "there are 3 channels"),
        ({"model": lambda sources: sources}, "real weights"),
        ({"model": "laplace"}, "module or a function"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        IVA(**options)(complex_noise(3, 5, 20))
