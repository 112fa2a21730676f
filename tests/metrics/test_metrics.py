import pytest
import scipy.signal
import torch
from torch.autograd import gradcheck

from tests.signals import error
from torch_rtf.acoustics.resampling import resample
from torch_rtf.metrics import si_sdr, snr, stoi

RATE = 16_000


def syllables(*shape):
    return torch.randn(shape) * (torch.arange(shape[-1]) / 900).sin().clamp(min=0)


@pytest.mark.parametrize("extended", [False, True])
@pytest.mark.parametrize("rate", [8_000, 10_000, 16_000, 44_100, 48_000])
@pytest.mark.parametrize("source", ["synthetic", "real"])
def test_stoi_matches_pystoi(device, request, source, rate, extended):
    pystoi, soundfile = pytest.importorskip("pystoi"), pytest.importorskip("soundfile")
    from torch_rtf.experiments.corpus import BUNDLED

    folder = BUNDLED if source == "synthetic" else request.getfixturevalue("data") / "librispeech"
    paths = [*sorted(folder.glob("*.ogg")), *sorted(folder.glob("*/*.flac"))][::13][:3]
    clips = [scipy.signal.resample_poly(soundfile.read(p)[0][:80_000], rate, RATE) for p in paths]
    lengths = torch.tensor([len(each) - 7 * index for index, each in enumerate(clips)])
    clean = torch.nn.utils.rnn.pad_sequence([torch.tensor(each).float() for each in clips], True)
    noisy = clean + 0.03 * torch.randn(clean.shape)
    scores = stoi(noisy, reference=clean, sample_rate=rate, extended=extended, lengths=lengths)
    for score, x, y, length in zip(scores, clean.cpu(), noisy.cpu(), lengths, strict=True):
        expected = pystoi.stoi(x[:length].numpy(), y[:length].numpy(), rate, extended)
        assert float(score) == pytest.approx(expected, abs=1e-5)


def test_stoi_is_nan_where_it_cannot_be_scored(device):
    clean = syllables(5, RATE)
    noisy = clean + torch.randn(5, RATE)
    expected = stoi(noisy[0], reference=clean[0], sample_rate=RATE)
    clean[1] = 0
    clean[2, 2000:] *= 1e-4
    noisy[3, 100] = torch.nan
    lengths = torch.tensor([RATE, RATE, RATE, RATE, 3000])
    scores = stoi(noisy, reference=clean, sample_rate=RATE, lengths=lengths)
    assert scores[0].item() == pytest.approx(expected.item(), abs=1e-6) and scores[1:].isnan().all()
    assert stoi(noisy[0, :10], reference=clean[0, :10], sample_rate=RATE).isnan()


@pytest.mark.parametrize("gain", [1e-20, 2.0**31])
def test_scores_ignore_the_gain(device, gain):
    clean = syllables(RATE)
    noisy = clean + 0.3 * torch.randn(RATE)
    for score in si_sdr, lambda x, reference: stoi(x, reference=reference, sample_rate=RATE):
        assert (
            error(score(noisy * gain, reference=clean * gain), score(noisy, reference=clean)) < 1e-5
        )


@pytest.mark.parametrize("extended", [False, True])
def test_stoi_is_differentiable(device, extended):
    clean = syllables(RATE).double()
    noisy = (clean + 0.3 * torch.randn(RATE)).requires_grad_()
    assert gradcheck(
        lambda x: stoi(x, reference=clean, sample_rate=RATE, extended=extended),
        noisy,
        fast_mode=True,
    )


@pytest.mark.parametrize(
    "score",
    [
        si_sdr,
        lambda x, reference: snr(x, noise=reference),
        lambda x, reference: stoi(x, reference=reference, sample_rate=RATE),
        lambda x, reference: stoi(x, reference=reference, sample_rate=RATE, extended=True),
    ],
)
@pytest.mark.parametrize("gains", [(1, 0), (0, 1), (0, 0), (1, torch.nan), (torch.inf, 1)])
def test_an_item_left_out_of_the_loss_has_no_gradient(device, score, gains):
    clean = syllables(2, RATE)
    noisy = clean + 0.3 * torch.randn(2, RATE)
    noisy[0] *= gains[0]
    clean[0] *= gains[1]
    pair = noisy.requires_grad_(), clean.requires_grad_()
    together = torch.autograd.grad(score(noisy, reference=clean)[1], pair)
    alone = torch.autograd.grad(score(noisy[1], reference=clean[1]), pair)
    for found, expected in zip(together, alone, strict=True):
        assert not found[0].any() and error(found[1], expected[1]) < 1e-4


def test_ratios_of_silence(device):
    silence, sound = torch.zeros(100), torch.randn(100)
    assert si_sdr(sound, reference=silence).isnan() and si_sdr(silence, reference=sound).isnan()
    assert snr(sound, noise=silence) == torch.inf and snr(silence, noise=sound) == -torch.inf


def test_ratios_of_orthogonal_signals(device):
    phase = torch.arange(1000) * (torch.pi / 50)
    speech, noise = phase.sin().expand(2, -1), 0.1 * phase.cos().repeat(2, 1)
    noise[1, 500:] = torch.nan
    lengths = torch.tensor([1000, 500])
    assert (
        error(si_sdr(-3 * (speech + noise), reference=speech, lengths=lengths), [20.0, 20]) < 1e-4
    )
    assert error(snr(speech, noise=noise, lengths=lengths), [20.0, 20]) < 1e-4


@pytest.mark.parametrize("rates", [(16_000, 48_000), (44_100, 16_000), (8_000, 11_025)])
def test_resampling_keeps_a_tone_and_its_phase(device, rates):
    before, after = (
        (torch.arange(rate).double() * (2 * torch.pi * 440 / rate)).sin() for rate in rates
    )
    assert error(resample(before, *rates)[500:-500], after[500:-500]) < 2e-3
