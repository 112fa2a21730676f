import pytest
import torch

from tests.signals import array_recording, error
from torch_rtf import Enhancer
from torch_rtf.metrics import si_sdr
from torch_rtf.recordings.recording import InMemory

RATE = 16_000
WAYS = pytest.mark.parametrize(("window", "noise"), [(2.0, None), (None, [(0, 0.4), (0.5, 1)])])


def moving(seconds=8):
    """The talker jumps to the mirrored direction halfway through."""
    speech, noise = array_recording(seconds=seconds)
    half = speech.shape[-1] // 2
    speech[1:, half:] = speech[1:, half:].flip(0)
    return speech, noise


@WAYS
def test_removes_a_point_source_and_stays_aligned(device, window, noise):
    speech, interference = array_recording(2, seconds=4.013)
    output = Enhancer(RATE, reference_channel=1, window=window)(speech + interference, noise=noise)
    assert output.shape == speech[:, 1].shape
    assert error(output, speech[:, 1], -1).max() < 0.25


@pytest.mark.parametrize("rate", [8_000, 22_050, 48_000, 96_000])
def test_defaults_follow_the_sample_rate(device, rate):
    speech, noise = array_recording(rate=rate)
    layer = Enhancer(rate, reference_channel=0)
    assert 0.1 < layer.n_fft / rate < 0.16
    assert si_sdr(layer(speech + noise), reference=speech[0]) > 10


def test_windows_follow_a_talker_who_moves(device):
    speech, noise = moving()
    errors = [
        error(Enhancer(RATE, reference_channel=0, window=w)(speech + noise), speech[0])
        for w in (2, None)
    ]
    assert errors[0] < 0.35 and errors[0] < 0.6 * errors[1]


@WAYS
def test_gain_channel_order_and_batching_change_nothing(device, window, noise):
    batch = torch.stack([sum(moving()), sum(array_recording(seconds=8))])
    layer = Enhancer(RATE, window=window)
    expected = torch.stack([layer(item, noise=noise) for item in batch])
    for gain in 1e-12, 1e-6, 2.0**31:
        assert error(layer(batch * gain, noise=noise) / gain, expected) < 1e-3
    assert error(layer(batch[:, [2, 0, 3, 1]], noise=noise), expected) < 2e-3


@pytest.mark.parametrize("seconds", [8.9, 13])
def test_sections_join_without_a_seam(device, seconds):
    speech, noise = array_recording(channels=3, seconds=seconds)
    layer = Enhancer(RATE, reference_channel=0, config={"section_seconds": 5})
    residual = layer(speech + noise) - speech[0]
    assert residual.unfold(0, 800, 400).std(-1).max() < 0.4 * noise.std()


@pytest.mark.parametrize(
    "spoil",
    [
        torch.zeros_like,
        lambda channel: torch.full_like(channel, 0.1),
        lambda channel: 1e-5 * torch.randn_like(channel),
        torch.randn_like,
        lambda channel: channel * (torch.arange(len(channel)) < 20_000),
    ],
    ids=["dead", "stuck", "hiss", "loud", "drops out"],
)
def test_the_automatic_reference_is_a_working_microphone(device, spoil):
    speech, noise = array_recording()
    mixture = speech + noise
    mixture[0] = spoil(mixture[0])
    reference = Enhancer(RATE).reference_of(mixture)
    assert reference != 0
    assert si_sdr(Enhancer(RATE)(mixture), reference=speech[reference]) > 6


def test_digital_silence_is_not_taken_for_the_noise(device):
    speech, noise = (torch.nn.functional.pad(each, (5 * RATE, 0)) for each in array_recording())
    assert si_sdr(Enhancer(RATE, reference_channel=0)(speech + noise), reference=speech[0]) > 10


@WAYS
def test_silence_gives_silence(device, window, noise):
    assert not Enhancer(RATE, window=window)(torch.zeros(3, RATE), noise=noise).any()


@pytest.mark.parametrize("samples", [1, 100, 2047, 3000])
def test_very_short_input(device, samples):
    output = Enhancer(RATE)(torch.randn(3, samples))
    assert output.shape == (samples,) and output.isfinite().all()


def test_a_silent_interval_passes_the_reference(device):
    speech = array_recording()[0]
    assert error(Enhancer(RATE, reference_channel=2)(speech, noise=(0, 1)), speech[2]) < 0.01


@pytest.mark.parametrize("position", [500, -1])
def test_nan_is_an_error_alone_and_spares_the_rest_of_a_batch(device, position):
    batch = sum(array_recording(3, seconds=2.01))
    expected = Enhancer(RATE)(batch)
    batch[1, 2, position] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        Enhancer(RATE)(batch[1])
    with pytest.warns(RuntimeWarning, match="1 of 3 items"):
        output = Enhancer(RATE)(batch)
    assert torch.equal(output[::2], expected[::2]) and output[1].isnan().all()


def test_a_padded_item_equals_the_item_alone(device):
    batch, lengths = sum(array_recording(3)), torch.tensor([64_000, 40_001, 64_000])
    alone = Enhancer(RATE)(batch[1, :, :40_001])
    batch[1, :, 40_001:] = torch.nan
    output = Enhancer(RATE)(batch, lengths=lengths)
    assert error(output[1, :40_001], alone) < 1e-5 and not output[1, 40_001:].any()
    assert error(output[2], Enhancer(RATE)(batch[2])) < 1e-4


def test_the_reference_ignores_padding_and_refuses_nan(device):
    batch, layer = sum(array_recording(2)), Enhancer(RATE)
    batch[0, 1:, :40_000] += 0.5 * batch.std() * torch.randn(3, 40_000)
    batch[0, 0, 40_000:] = 100 * batch.std() * torch.randn(24_000)
    batch[0, 0, -1] = torch.nan
    references = layer.reference_of(batch, lengths=torch.tensor([40_000, 64_000]))
    assert references.tolist() == [0, layer.reference_of(batch[1])]
    with pytest.raises(ValueError, match="NaN"):
        layer.reference_of(batch[0])


def test_a_stream_is_the_forward_pass_in_stretches(device):
    batch, layer = sum(array_recording(2, seconds=2)), Enhancer(RATE)
    expected = layer(batch)
    reference, parts = layer.stream(batch[0])
    assert reference == layer.reference_of(batch[0])
    assert error(torch.cat(list(parts)), expected[0]) < 1e-4
    batch[1, 2, 500] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        layer.stream(InMemory(batch[1:]))
    with pytest.warns(RuntimeWarning, match="1 of 2 items"):
        output = torch.cat(list(layer.stream(batch)[1]), -1)
    assert error(output[0], expected[0]) < 1e-4 and output[1].isnan().all()


@WAYS
def test_gradients_match_finite_differences(device, window, noise):
    mixture = sum(moving(4)).double().requires_grad_()
    layer = Enhancer(RATE, reference_channel=0, window=window)
    direction, weights = (
        mixture.detach().std() * torch.randn_like(mixture),
        torch.randn_like(mixture[0]),
    )
    (gradient,) = torch.autograd.grad(layer(mixture, noise=noise) @ weights, mixture)
    ahead, behind = (layer(mixture.detach() + h * direction, noise=noise) for h in (1e-7, -1e-7))
    slope = (ahead - behind) @ weights / 2e-7
    assert (gradient * direction).sum().item() == pytest.approx(slope.item(), rel=1e-3)


@pytest.mark.parametrize(
    ("options", "shape", "noise", "message"),
    [
        ({}, (RATE,), None, r"\(..., channel, sample\)"),
        ({}, (1, RATE), None, "at least 2 channels"),
        ({}, (RATE, 4), None, "transpose"),
        ({}, (2, 0), None, "no samples"),
        ({}, (2, RATE), (0, 2), "outside the recording"),
        ({}, (2, RATE), (-1, 1), "at least 0"),
        ({}, (2, RATE), (0.5, 0.2), "does not end after"),
        ({}, (2, RATE), (0, 0.05), "at least 0.16 s"),
        ({}, (2, RATE), (0, 0.5, 1), r"\(start, end\)"),
        ({}, (2, RATE), [], r"\(start, end\)"),
        ({"reference_channel": 2}, (2, RATE), None, "there are 2 channels"),
        ({"reference_channel": "best"}, (2, RATE), None, "auto"),
        ({"window": 0}, (2, RATE), None, "window"),
        ({"n_fft": 1023}, (2, RATE), None, "multiple of 4"),
    ],
)
def test_bad_input(options, shape, noise, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Enhancer(RATE, **options)(torch.zeros(shape), noise=noise)
