"""Seeded properties: gain, channel order, batching and derivatives."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from tests.signals import error, gradients, mixture
from torch_rtf import GEVD
from torch_rtf import functional as F


@pytest.fixture(params=range(4))
def inputs(request, backend):
    torch.manual_seed(request.param)
    channels, bins, frames = (
        int(torch.randint(*span, ())) for span in [(2, 10), (1, 30), (60, 130)]
    )
    return mixture(3, channels=channels, bins=bins, frames=frames)


def test_output_scales_with_the_gain(beamformer, inputs):
    specgram, *masks = inputs
    output, _, grad_mask, _ = gradients(beamformer(), *inputs)
    for gain in 1e-6, 1e-3, 2.0**15, 2.0**31:
        scaled, _, scaled_grad, _ = gradients(beamformer(), specgram * gain, *masks)
        assert error(scaled / gain, output) < 1e-3
        assert error(scaled_grad / gain, grad_mask) < 1e-3


def test_the_masks_scale_does_not_matter(beamformer, inputs):
    specgram, mask_s, mask_n = inputs
    assert error(beamformer()(specgram, mask_s * 1e-9, mask_n * 1e6), beamformer()(*inputs)) < 1e-3


def test_channel_order_does_not_matter(beamformer, inputs):
    specgram, *masks = inputs
    order = torch.randperm(specgram.shape[1])
    expected = beamformer(int(order[0]))(*inputs)
    assert error(beamformer(0)(specgram[:, order], *masks), expected) < 1e-3


def test_a_batch_equals_a_loop_and_vmap(beamformer, inputs):
    layer = beamformer()
    expected = torch.stack([layer(*item) for item in zip(*inputs, strict=True)])
    assert error(layer(*inputs), expected) < 1e-4
    assert error(torch.vmap(layer)(*inputs), expected) < 1e-4


def test_speakers_in_one_pass_equal_a_loop(beamformer, inputs):
    specgram, mask_s, mask_n = inputs
    layer, lengths = beamformer(), torch.tensor([60, 41, 55])
    masks = torch.stack([mask_s, mask_s**2, mask_s**3], 1)

    def together(specgram, masks):
        return layer(specgram[:, None], masks, mask_n[:, None], lengths=lengths[:, None])

    def in_turn(specgram, masks):
        return torch.stack(
            [layer(specgram, m, mask_n, lengths=lengths) for m in masks.unbind(1)], 1
        )

    results = gradients(together, specgram, masks), gradients(in_turn, specgram, masks)
    assert all(error(*pair) < 1e-3 for pair in zip(*results, strict=True))


def test_the_beam_is_distortionless_at_the_reference(inputs):
    specgram, mask_s, mask_n = inputs
    psd_n = F.psd(specgram, mask_n)
    rtf = F.rtf_gevd(F.psd(specgram, mask_s), psd_n, 1)
    assert (rtf[..., 1] == 1).all()
    assert (torch.linalg.vecdot(F.mvdr_weights_rtf(rtf, psd_n), rtf) - 1).abs().max() < 1e-4


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_derivatives(beamformer, check):
    inputs = mixture(2, channels=3, bins=2, frames=9, dtype=torch.complex128)
    layer, lengths = beamformer(1), torch.tensor([9, 7])
    inputs = [each.requires_grad_() for each in inputs]
    assert check(lambda *each: layer(*each, lengths=lengths), inputs, fast_mode=True)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_derivatives_of_the_estimate(backend, check):
    specgram, *masks = mixture(channels=3, bins=2, dtype=torch.complex128)
    psds = [F.psd(specgram, mask).requires_grad_() for mask in masks]
    assert check(lambda *each: tuple(GEVD(1)(*each)), psds, fast_mode=True)
    assert check(lambda each: tuple(GEVD(1)(each)), psds[:1], fast_mode=True)


def test_an_empty_batch(beamformer):
    assert gradients(beamformer(), *mixture(0))[0].shape == (0, 9, 60)
