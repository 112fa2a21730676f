import pytest
import torch
from torch.autograd import gradcheck

from tests.signals import error
from torch_rtf import STFT

SIZES = [(512, 128), (400, 160), (255, 64), (16, 8)]


@pytest.mark.parametrize(("n_fft", "hop"), SIZES)
@pytest.mark.parametrize("shape", [(1,), (100,), (3, 4001), (2, 3, 70_000)])
def test_matches_torch_and_inverts(backend, n_fft, hop, shape):
    stft, waveform = STFT(n_fft, hop), torch.randn(shape)
    expected = torch.stft(
        waveform.reshape(-1, shape[-1]),
        n_fft,
        hop,
        window=torch.hann_window(n_fft),
        pad_mode="constant",
        return_complex=True,
    )
    specgram = stft(waveform)
    assert specgram.shape == (*shape[:-1], n_fft // 2 + 1, stft.frames(shape[-1]))
    assert error(specgram.reshape(expected.shape), expected) < 1e-6
    assert error(stft.inverse(specgram, shape[-1]), waveform) < 1e-5


def test_inverse_of_an_altered_specgram_matches_torch(backend):
    specgram = STFT(64)(torch.randn(2, 1000)) * torch.rand(33, 63)
    expected = torch.istft(specgram, 64, 16, window=torch.hann_window(64), length=1000)
    assert error(STFT(64).inverse(specgram, 1000), expected) < 1e-6


def test_a_padded_item_equals_the_item_alone(backend):
    stft, waveform, lengths = STFT(64), torch.randn(2, 3, 1000), torch.tensor([1000, 613])
    waveform[1, :, 613:] = torch.nan
    specgram, alone = stft(waveform, lengths=lengths), stft(waveform[1, :, :613])
    frames = int(stft.frames(lengths)[1])
    assert error(specgram[1, ..., :frames], alone) < 1e-6
    mask = torch.rand(specgram.shape[-2:])
    restored = stft.inverse(specgram * mask, 1000, lengths=lengths)
    assert error(restored[1, :, :613], stft.inverse(alone * mask[:, :frames], 613)) < 1e-6
    assert not restored[1, :, 613:].any()


def test_derivatives(device):
    stft, mask = STFT(8), torch.rand(5, 11)
    waveform = torch.randn(2, 21, dtype=torch.float64, requires_grad=True)
    assert gradcheck(lambda x: stft.inverse(stft(x) * mask, 21), waveform)


def test_an_empty_batch(device):
    assert STFT(64).inverse(STFT(64)(torch.zeros(0, 2, 100)), 100).shape == (0, 2, 100)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: STFT(512, 512), ValueError, "do not overlap-add"),
        (lambda: STFT(512.0), TypeError, "n_fft must be an integer"),
        (lambda: STFT(64)(torch.zeros(9, dtype=torch.int16)), TypeError, "floating-point"),
        (lambda: STFT(64)(torch.zeros(2, 0)), ValueError, "no samples"),
        (lambda: STFT(32).inverse(STFT(64)(torch.zeros(99))), ValueError, "needs 17 bins"),
        (lambda: STFT(64).inverse(STFT(64)(torch.zeros(99)), 500), ValueError, "at most"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
