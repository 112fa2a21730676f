"""Random inputs and comparisons that many tests share."""

import itertools

import torch


def complex_noise(*shape, dtype=torch.complex64):
    return torch.randn(*shape, dtype=dtype)


def freq_innermost(frames):
    """The same values, laid out as ``torch.stft`` leaves them."""
    return frames.mT.contiguous().mT


def mixture(*batch, channels=4, bins=9, frames=60, dtype=torch.complex64):
    """A source that speaks in half of the frames, in coloured noise: specgram, mask_s, mask_n."""
    is_active = torch.rand(*batch, bins, frames) < 0.5
    source = 3 * complex_noise(*batch, bins, frames, dtype=dtype) * is_active
    steering = complex_noise(*batch, channels, bins, 1, dtype=dtype)
    noise = complex_noise(*batch, channels, bins, frames, dtype=dtype)
    specgram = steering * source.unsqueeze(-3) + noise + 0.5 * noise.roll(1, -3)
    mask_s = (0.8 * is_active + 0.05 + 0.1 * torch.rand(is_active.shape)).to(dtype.to_real())
    return freq_innermost(specgram), mask_s, 1 - mask_s


def with_spectrum(values):
    """Hermitian complex128 matrices with these ``(..., size)`` eigenvalues."""
    size = values.shape[-1]
    basis = torch.linalg.qr(complex_noise(*values.shape, size, dtype=torch.complex128)).Q
    return (basis * values.unsqueeze(-2)) @ basis.mH


def pencil(count, size, *, condition=30.0, ratio=3.0):
    """psd_x and psd_n, with this condition number and this ratio of the top two eigenvalues."""
    spread = condition ** torch.linspace(0, 1, size, dtype=torch.float64)
    psd_n = with_spectrum(spread.expand(count, size))
    values = 1 + torch.rand(count, size, dtype=torch.float64).sort().values
    values[:, -1] = ratio * values[:, -2:][:, 0]
    factor = torch.linalg.cholesky(psd_n)
    return factor @ with_spectrum(values) @ factor.mH, psd_n


def error(actual, expected, dim=None):
    """The relative Euclidean error."""
    expected = torch.as_tensor(expected).to(actual.device)
    size = torch.linalg.vector_norm(expected, dim=dim)
    return torch.linalg.vector_norm(actual.to(expected.dtype) - expected, dim=dim) / size


def tolerance(dtype):
    return 2e-4 if dtype.to_real() == torch.float32 else 1e-10


def gradients(function, *inputs):
    """The output, and the gradients of a fixed random projection of it."""
    inputs = [each.detach().requires_grad_() for each in inputs]
    output = function(*inputs)
    generator = torch.Generator("cpu").manual_seed(1)
    upstream = torch.randn(output.shape, dtype=output.dtype, generator=generator, device="cpu")
    return output.detach(), *torch.autograd.grad(output, inputs, upstream.to(output.device))


def array_recording(*batch, channels=4, seconds=4.0, rate=16_000):
    """Bursts from one direction after a second's silence, and noise from another, at about 0 dB."""
    time = torch.arange(int(seconds * rate)) / rate
    is_on = (time > 1) & (time % 0.75 < 0.4)
    source, interferer = 0.05 * torch.randn(2, *batch, len(time))
    speech = torch.stack([(1.5 * source * is_on).roll(2 * c, -1) for c in range(channels)], -2)
    noise = torch.stack([interferer.roll(-3 * c, -1) for c in range(channels)], -2)
    return speech, noise + 0.002 * torch.randn(noise.shape)


def talkers(sources, channels, bins=17, frames=300, noise=0.01):
    """Sources whose loudness varies in time: their mixture, and each at every microphone."""
    loudness = torch.rand(sources, 1, 1, frames) ** 4 + 0.01
    steering = complex_noise(sources, channels, bins, 1).sgn()
    images = steering * loudness * complex_noise(sources, 1, bins, frames)
    return freq_innermost(images.sum(0) + 0.3 * noise * complex_noise(*images.shape[1:])), images


def error_in_any_order(actual, expected):
    """Of the sources along the first axis, in the best order."""
    orders = itertools.permutations(range(len(actual)), len(expected))
    return min(error(actual[list(order)], expected) for order in orders)
