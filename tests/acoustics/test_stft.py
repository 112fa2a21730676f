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


WINDOWED = [(512, 160, 400), (64, 16, 64), (64, 8, 16), (33, 7, 16), (32, 7, 15), (31, 15, 31)]


@pytest.mark.parametrize(("n_fft", "hop", "win"), WINDOWED)
def test_a_shorter_window_matches_torch(backend, n_fft, hop, win):
    stft, waveform = STFT(n_fft, hop, win_length=win), torch.randn(2, 30 * hop)
    sizes = n_fft, hop, win, torch.hann_window(win)
    expected = torch.stft(waveform, *sizes, pad_mode="constant", return_complex=True)
    assert error(stft(waveform), expected) < 1e-6
    assert error(stft.inverse(expected, 30 * hop), waveform) < 1e-4
    altered = expected * torch.rand(expected.shape)
    assert error(stft.inverse(altered), torch.istft(altered, *sizes)) < 1e-5


@pytest.mark.parametrize(("n_fft", "hop", "win"), WINDOWED)
@pytest.mark.parametrize("sizes", [[1], [0, 3, 0], [1] * 70, [5, 0, 700, 1, 333], [160] * 7])
def test_any_chunking_gives_the_whole_result_within_a_window(device, n_fft, hop, win, sizes):
    stft, waveform = STFT(n_fft, hop, win_length=win), torch.randn(2, 3, sum(sizes)).double()
    gains = torch.rand(n_fft // 2 + 1, 1)
    frames, samples, analysis, synthesis, waiting = [], [], None, None, 0
    for chunk in waveform.split(sizes, -1):
        specgram, analysis = stft.step(chunk, analysis)
        done, synthesis = stft.inverse_step(specgram * gains, synthesis)
        frames, samples = [*frames, specgram], [*samples, done]
        waiting += chunk.shape[-1] - done.shape[-1]
        assert 0 <= waiting < win
    frames.append(stft.flush(analysis))
    done, synthesis = stft.inverse_step(frames[-1] * gains, synthesis)
    samples += [done, stft.inverse_flush(synthesis, sum(sizes))]
    whole = stft(waveform)
    torch.testing.assert_close(torch.cat(frames, -1), whole)
    torch.testing.assert_close(torch.cat(samples, -1), stft.inverse(whole * gains, sum(sizes)))


def test_a_stream_trains_chunk_by_chunk_and_resumes_from_a_file(tmp_path):
    stft, waveform = STFT(16), torch.randn(2, 90)
    analysis, synthesis, parts = None, None, []
    for chunk in waveform.split([2, 40, 1, 47], -1):
        specgram, analysis = stft.step(chunk.requires_grad_(), analysis)
        done, synthesis = stft.inverse_step(specgram, synthesis)
        done.sum().backward()
        torch.save((analysis, synthesis), tmp_path / "state.pt")
        (analysis, synthesis), parts = torch.load(tmp_path / "state.pt"), [*parts, done]
    assert error(torch.cat(parts, -1), waveform[:, :76]) < 1e-6


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda a, s: STFT(64, win_length=65), ValueError, "win_length must be from 4 to 64"),
        (lambda a, s: STFT(64, 17, win_length=32), ValueError, "at most 16"),
        (lambda a, s: STFT(64).step(torch.zeros(3, 9), a), ValueError, "other batch axes"),
        (lambda a, s: STFT(16).step(torch.zeros(2, 9), a), ValueError, "STFT sizes"),
        (lambda a, s: STFT(64).step(torch.zeros(2, 9), s), TypeError, "AnalysisState"),
        (lambda a, s: STFT(64).flush(None), TypeError, "that step returned"),
        (lambda a, s: STFT(32).inverse_flush(s), ValueError, "STFT sizes"),
        (lambda a, s: STFT(64).inverse_flush(s, 900), ValueError, "at most"),
        (lambda a, s: STFT(64).inverse_flush(s, 9), ValueError, "already been returned"),
    ],
)
def test_bad_windows_and_states(call, kind, message):
    specgram, analysis = STFT(64).step(torch.zeros(2, 200))
    with pytest.raises(kind, match=message):
        call(analysis, STFT(64).inverse_step(specgram)[1])
