"""Inputs that break other beamformers."""

import pytest
import torch

from tests.signals import complex_noise, error, gradients, mixture
from torch_rtf import GEVD, MVDR
from torch_rtf import functional as F

ORDINARY_GRADIENT = 1e4


def assert_ordinary(results):
    assert all(each.abs().max() < ORDINARY_GRADIENT for each in results)


@pytest.mark.parametrize(
    "emptied", [[0], [1], [2], [1, 2]], ids=["signal", "speech", "noise", "masks"]
)
@pytest.mark.parametrize("bins", [slice(2, 5), slice(None)], ids=["band", "all"])
def test_the_reference_passes_where_there_is_nothing(beamformer, emptied, bins):
    inputs = mixture(2)
    for index in emptied:
        inputs[index][..., bins, :] = 0
    results = gradients(beamformer(1), *inputs)
    assert torch.equal(results[0][:, bins], inputs[0][:, 1, bins])
    assert_ordinary(results)


@pytest.mark.parametrize("is_noise_empty", [False, True])
def test_separate_layers_pass_the_reference_too(backend, is_noise_empty):
    def chain(specgram, mask_s, mask_n):
        psd_n = F.psd(specgram, mask_n)
        return MVDR()(specgram, GEVD(1)(F.psd(specgram, mask_s), psd_n).rtf, psd_n)

    inputs = mixture(2)
    inputs[1 + is_noise_empty].zero_()
    results = gradients(chain, *inputs)
    assert error(results[0], inputs[0][:, 1]) < 1e-4
    assert_ordinary(results)


def test_training_gets_going_from_equal_masks(beamformer):
    specgram, mask_s, mask_n = mixture(channels=3, frames=200)
    layer = beamformer()
    target = layer(specgram, mask_s, mask_n)
    logits = torch.zeros(2, *mask_s.shape, requires_grad=True)
    optimiser, losses = torch.optim.Adam([logits], lr=0.05), []
    for _ in range(40):
        optimiser.zero_grad()
        loss = (layer(specgram, *logits.sigmoid()) - target).abs().square().mean()
        loss.backward()
        assert logits.grad.abs().max() < ORDINARY_GRADIENT
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 10


@pytest.mark.parametrize("extra", [torch.zeros_like, torch.clone], ids=["dead", "duplicated"])
def test_useless_microphones_do_no_harm(beamformer, extra):
    if beamformer().beamformer == "gev":
        pytest.skip("its normalisation averages over the microphones, useless ones included")
    specgram, *masks = mixture(2, frames=200)
    results = gradients(beamformer(), torch.cat([specgram, extra(specgram[:, 1:3])], 1), *masks)
    output, _, grad_mask, _ = gradients(beamformer(), specgram, *masks)
    assert error(results[0], output) < 0.01
    assert error(results[2], grad_mask) < 0.05
    assert_ordinary(results)


@pytest.mark.parametrize("frames", [1, 3])
def test_fewer_frames_than_microphones(beamformer, frames):
    results = gradients(beamformer(), *mixture(4, channels=8, frames=frames))
    assert all(each.isfinite().all() for each in results)


def test_condition_number_1e8(beamformer):
    specgram, *masks = mixture(4, channels=8)
    basis = torch.linalg.qr(complex_noise(8, 8)).Q * torch.logspace(0, -4, 8)
    results = gradients(beamformer(), torch.einsum("ij,njft->nift", basis, specgram), *masks)
    assert all(each.isfinite().all() for each in results)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("argument", range(3))
def test_one_bad_item_shows_and_spares_the_rest(beamformer, argument, poison):
    inputs = mixture(3)
    expected = gradients(beamformer(), *inputs)
    inputs[argument][1, ..., 4, 7] = poison
    actual = gradients(beamformer(), *inputs)
    assert all(torch.equal(a[::2], b[::2]) for a, b in zip(actual, expected, strict=True))
    assert actual[0][1, 4].isnan().all()


def test_garbage_in_the_padding(beamformer):
    inputs, layer = mixture(2), beamformer()
    alone = layer(*(each[1, ..., :37] for each in inputs))
    for each in inputs:
        each[1, ..., 37:] = torch.nan
    results = gradients(lambda *each: layer(*each, lengths=torch.tensor([60, 37])), *inputs)
    assert error(results[0][1, :, :37], alone) < 1e-4
    assert all(each.isfinite().all() and not each[1, ..., 37:].any() for each in results)


def power(layer, specgram, mask_s, mask_n):
    return torch.view_as_real(layer(specgram, mask_s, mask_n)).square().sum()


def test_the_gradient_scales_with_the_loss(beamformer):
    inputs, layer = mixture(2), beamformer()
    plain = gradients(lambda *each: power(layer, *each), *inputs)
    scaled = gradients(lambda *each: 1e8 * power(layer, *each), *inputs)
    assert all(error(a / 1e8, b) < 1e-4 for a, b in zip(scaled, plain, strict=True))


def test_function_transforms_are_right_or_raise(beamformer):
    (specgram, mask_s, mask_n), layer = mixture(2), beamformer()

    def loss(mask):
        return power(layer, specgram, mask, mask_n)

    (expected,) = torch.autograd.grad(loss(mask_s.requires_grad_()), mask_s)
    mask_s = mask_s.detach()
    assert error(torch.func.grad(loss)(mask_s), expected) < 1e-3
    with pytest.raises((NotImplementedError, RuntimeError), match="jvp"):
        torch.func.jvp(loss, (mask_s,), (torch.ones_like(mask_s),))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        loss(torch.autograd.forward_ad.make_dual(mask_s, torch.ones_like(mask_s)))


def test_casts_and_autocast_change_nothing(beamformer):
    specgram, mask_s, mask_n = mixture(2)
    masks = mask_s.bfloat16(), mask_n.bfloat16()
    expected = beamformer()(specgram, *(mask.float() for mask in masks))
    with torch.autocast(specgram.device.type, torch.bfloat16):
        assert torch.equal(beamformer().to(torch.float32)(specgram, *masks), expected)


def test_training_saves_the_inputs_and_little_else(beamformer):
    inputs = [each.requires_grad_() for each in mixture(2, channels=8, frames=500)]
    saved = {}

    def count(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        beamformer()(*inputs)
    assert sum(saved.values()) - sum(each.nbytes for each in inputs) < inputs[0].nbytes / 3
