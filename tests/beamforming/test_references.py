"""Agreement with SciPy in float64, and with torchaudio."""

import pytest
import torch

from benchmarks import oracle
from tests.signals import complex_noise, error, mixture, pencil, tolerance
from torch_rtf import GEVD, MVDR, PSD, MaskBeamformer, SoudenMVDR
from torch_rtf import functional as F


def on_host(*tensors):
    return [each.cpu().numpy() for each in tensors]


@pytest.mark.parametrize("channels", [2, 3, 4, 8, 16, 32, 64])
@pytest.mark.parametrize("ratio", [1.01, 2, 100])
def test_complex64_gevd_and_mvdr_match_scipy(backend, channels, ratio):
    psd_x, psd_n = pencil(33, channels, condition=100, ratio=ratio)
    rtf = oracle.rtf_gevd(*on_host(psd_x, psd_n), 1)
    weights = oracle.mvdr_weights(rtf, *on_host(psd_n))
    psd_x, psd_n = psd_x.to(torch.complex64), psd_n.to(torch.complex64)
    actual = F.rtf_gevd(psd_x, psd_n, 1)
    summary = torch.median if ratio < 2 else torch.max
    assert summary(error(actual, rtf, -1)) < 1e-3
    assert summary(error(F.mvdr_weights_rtf(actual, psd_n), weights, -1)) < 1e-3


@pytest.mark.parametrize("channels", [1, 2, 5, 16, 64])
def test_mask_beamformer_matches_scipy(backend, dtype, channels):
    inputs = mixture(channels=channels, frames=300, dtype=dtype)
    expected = oracle.mask_beamformer(*on_host(*inputs), channels - 1)
    for layer in MaskBeamformer(channels - 1), MaskBeamformer(channels - 1, estimator=GEVD()):
        output = layer(*inputs)
        assert output.dtype == dtype
        assert error(output, expected) < tolerance(dtype)


def test_the_layers_compose_to_the_mask_beamformer(backend):
    specgram, mask_s, mask_n = mixture(2)
    psd_s, psd_n = PSD()(specgram, mask_s), PSD()(specgram, mask_n)
    estimate = GEVD(2)(psd_s, psd_n)
    expected = MaskBeamformer(2)(specgram, mask_s, mask_n)
    assert error(MVDR()(specgram, estimate.rtf, psd_n), expected) < 1e-4
    assert error(MVDR(2)(specgram, estimate.steering, psd_n), expected) < 1e-4
    souden = MaskBeamformer(2, beamformer="souden")(specgram, mask_s, mask_n)
    assert error(SoudenMVDR(2)(specgram, psd_s, psd_n), souden) < 1e-5


def test_functions_match_torchaudio(backend):
    peer = pytest.importorskip("torchaudio").functional
    specgram, mask_s, mask_n = mixture(2, dtype=torch.complex128)
    psd_s, psd_n = F.psd(specgram, mask_s), F.psd(specgram, mask_n)
    assert error(psd_s, peer.psd(specgram, mask_s)) < 1e-8
    assert error(F.psd(specgram), peer.psd(specgram) / specgram.shape[-1]) < 1e-8
    rtf, theirs = F.rtf_gevd(psd_s), peer.rtf_evd(psd_s)
    assert error(rtf, theirs / theirs[..., :1]) < 1e-8
    weights = F.mvdr_weights_rtf(theirs, psd_n, 1, loading=0)
    assert error(weights, peer.mvdr_weights_rtf(theirs, psd_n, 1, False)) < 1e-6
    souden = F.mvdr_weights_souden(psd_s, psd_n, 1, loading=0)
    assert error(souden, peer.mvdr_weights_souden(psd_s, psd_n, 1, False)) < 1e-6
    expected = peer.apply_beamforming(weights, specgram)
    assert error(F.apply_beamforming(weights, specgram), expected) < 1e-10


@pytest.mark.parametrize("has_noise_psd", [True, False])
def test_confidence_is_the_speech_share_of_the_beam(backend, has_noise_psd):
    steering = torch.nn.functional.normalize(complex_noise(4, 5), dim=-1)
    snr = torch.tensor([0, 0.25, 1, 99])
    psd_n = 7 * torch.eye(5, dtype=torch.complex64).expand(4, 5, 5)
    psd_x = psd_n + 7 * snr[:, None, None] * steering[:, :, None] * steering[:, None].conj()
    estimate = GEVD()(psd_x, psd_n if has_noise_psd else None)
    assert torch.allclose(estimate.confidence, snr / (1 + snr), atol=1e-4)
    assert torch.allclose(estimate.steering.norm(dim=-1), torch.ones(4))
    assert error(estimate.rtf[1:], (steering / steering[:, :1])[1:]) < 1e-4
