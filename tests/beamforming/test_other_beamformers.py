import io
from importlib.util import find_spec

import pytest
import torch

from benchmarks import front_ends
from tests.signals import complex_noise, error, gradients, mixture
from torch_rtf import WPE, CausalMaskBeamformer, MaskBeamformer, SoftReference
from torch_rtf import functional as F
from torch_rtf.beamforming.mask_beamformer import BEAMFORMERS


@pytest.mark.parametrize("name", ["souden", "gev", "wiener", "lcmv", "wpd"])
def test_each_matches_its_closed_form(backend, name):
    specgram, mask_s, mask_n = inputs = mixture(2, frames=300, dtype=torch.complex128)
    if name == "lcmv":
        inputs = (
            specgram[:, None],
            torch.stack([mask_s, torch.rand_like(mask_s)], 1),
            mask_n[:, None],
        )
    assert (
        error(MaskBeamformer(beamformer=name, loading=0)(*inputs), front_ends.plain(name, *inputs))
        < 1e-6
    )


@pytest.mark.skipif(not find_spec("espnet2"), reason="needs benchmarks/peers.txt")
def test_weights_match_espnet():
    from espnet2.enh.layers import beamformer as peer

    specgram, mask_s, mask_n = mixture(2, frames=300, dtype=torch.complex128)
    psd_s, psd_n = F.psd(specgram, mask_s), F.psd(specgram, mask_n)
    assert (
        error(
            F.wiener_weights(psd_s, psd_n, 1, noise_weight=3, loading=0),
            peer.get_sdw_mwf_vector(psd_s, psd_n, 1, 3),
        )
        < 1e-5
    )
    ours = F.gev_weights(psd_s, psd_n, loading=0)
    theirs = peer.get_gev_vector(psd_n, psd_s, mode="evd")
    assert error(ours / ours[..., :1], theirs / theirs[..., :1]) < 1e-5
    rtfs = complex_noise(2, 3, 9, 4, dtype=torch.complex128)
    expected = peer.get_lcmv_vector_with_rtf(psd_n, rtfs.movedim(1, -1), 1)
    assert error(F.lcmv_weights(rtfs, psd_n[:, None], loading=0)[:, 1], expected) < 1e-5
    power = specgram.abs().square().sum(1) * mask_s
    frames = peer.signal_framing(specgram.transpose(1, 2), 6, 1, 3, do_padding=True).flip(-1)
    stacked = frames.movedim(-1, 2).flatten(2, 3)
    covariance = (stacked / power.unsqueeze(-2)) @ stacked.mH
    weights = peer.get_WPD_filter_with_rtf(covariance, psd_s, psd_n, 20, 0)
    beam = MaskBeamformer(beamformer="wpd", loading=0)(specgram, mask_s, mask_n)
    assert error(beam, peer.apply_beamforming_vector(weights, stacked)) < 1e-3


@pytest.mark.parametrize("name", BEAMFORMERS)
def test_a_reference_vector_and_the_best_reference(backend, name):
    specgram, *masks = mixture(2, frames=100)
    specgram[:, 0] = 0
    each = torch.stack(
        [MaskBeamformer(channel, beamformer=name)(specgram, *masks) for channel in range(4)], -1
    )
    layer = MaskBeamformer(SoftReference(4), beamformer=name)
    mean = layer(specgram, *masks)
    assert error(mean, each.mean(-1)) < 1e-3
    assert torch.autograd.grad(mean.abs().sum(), list(layer.parameters()))[0].abs().min() > 0
    assert (
        error(layer(specgram, *masks, reference_vector=torch.eye(4)[None, 2]), each[..., 2]) < 1e-3
    )
    best = MaskBeamformer("snr", beamformer=name)(specgram, *masks)
    assert ((each[..., 1:] - best[..., None]).norm(dim=(1, 2)).amin(-1) < 1e-3 * best.norm()).all()


@pytest.mark.parametrize("name", ["mvdr", "souden"])
def test_a_stream_is_causal_resumes_exactly_and_trains(backend, name):
    inputs = mixture(2, frames=64)
    layer = CausalMaskBeamformer(1, forgetting=1, block=16, beamformer=name)
    whole, _ = layer(*inputs)
    assert torch.equal(whole[..., :16], inputs[0][:, 1, :, :16])
    so_far = [mask * (torch.arange(64) < 48) for mask in inputs[1:]]
    assert error(whole[..., 48:], layer.design(inputs[0], *so_far)[..., 48:]) < 1e-3
    layer.forgetting, parts, state = 0.97, [], None
    for chunk in zip(*(each.split([5, 0, 27, 1, 31], -1) for each in inputs), strict=True):
        chunk[1].requires_grad_()
        beam, state = layer(*chunk, state)
        beam.abs().sum().backward()
        torch.save(state, file := io.BytesIO())
        state, parts = torch.load(io.BytesIO(file.getvalue()), weights_only=True), [*parts, beam]
    assert error(torch.cat(parts, -1), layer(*inputs)[0]) < 1e-3


def test_wpe_in_bands_equals_each_bin_alone():
    specgram = complex_noise(3, 97, 2000)
    assert error(WPE(2)(specgram)[:, 60:], WPE(2)(specgram[:, 60:])) < 1e-5


def test_wpe_removes_a_known_echo_and_ignores_padding(backend):
    dry = complex_noise(2, 2, 3, 2000) * torch.rand(2, 1, 3, 2000) ** 2
    wet = dry.clone()
    for frame in range(4, 2000):
        wet[..., frame] += 0.7j * wet[..., frame - 4].flip(1)
    assert error(WPE(3, 3)(wet), dry) < 0.05
    alone = WPE(3, 3)(wet[1, ..., :300])
    wet[1, ..., 300:], wet[0, :, 0] = torch.nan, 0
    results = gradients(lambda x: WPE(3, 3)(x, lengths=torch.tensor([2000, 300])), wet)
    assert error(results[0][1, ..., :300], alone) < 1e-3 and all(
        each.isfinite().all() for each in results
    )


def test_a_long_causal_call_equals_its_chunks_and_passes_gradients_far_back():
    layer, (specgram, mask_s, mask_n) = CausalMaskBeamformer(block=2), mixture(1, frames=201)
    whole, _ = layer(specgram, mask_s.requires_grad_(), mask_n)
    state, parts = None, []
    for chunk in zip(*(each.split(7, -1) for each in (specgram, mask_s, mask_n)), strict=True):
        part, state = layer(*chunk, state)
        parts.append(part)
    assert error(torch.cat(parts, -1)[..., 20:], whole[..., 20:]) < 1e-3
    assert torch.autograd.grad(whole[..., -1].abs().sum(), mask_s)[0][..., 0].any()
