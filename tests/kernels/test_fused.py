"""The fused loops against their definitions, which autograd differentiates."""

import pytest
import torch

from tests.signals import complex_noise, error, freq_innermost, gradients, tolerance
from torch_rtf import kernels
from torch_rtf.kernels import auxiva, projection

SIZES = [(1, 2, 3, 16), (3, 3, 45, 37), (4, 7, 70, 64)]


def definite(*shape, dtype):
    roots = complex_noise(*shape, 3 * shape[-1], dtype=dtype)
    return roots @ roots.mH / (3 * shape[-1])


@pytest.mark.parametrize("name", ["statistics", "posteriors"])
@pytest.mark.parametrize("size", SIZES)
def test_the_cacg_passes(dtype, name, size):
    (sources, channels, bins, frames), real = size, dtype.to_real()
    z = freq_innermost(complex_noise(2, channels, bins, frames, dtype=dtype))
    z[0, :, 1] = z[1, ..., 5] = 0
    priors = (torch.rand(2, sources, each, dtype=real) for each in (frames, bins))
    ranks = torch.tensor([channels, channels - 1], dtype=real)
    arguments = z, definite(2, sources, bins, channels, dtype=dtype), *priors, ranks
    fused = getattr(kernels.cacg, name)(*arguments)
    z.requires_grad_()
    pairs = zip(fused, getattr(kernels.cacg, name)(*arguments), strict=True)
    assert all(error(*pair) < tolerance(dtype) for pair in pairs)


@pytest.mark.parametrize("size", SIZES)
def test_iva_and_its_gradients(backend, dtype, size):
    sources, channels, bins, frames = size
    start = complex_noise(2, sources, bins, channels, dtype=dtype)
    start += 3 * torch.eye(sources, channels)[:, None]
    psd = definite(2, bins, channels, dtype=dtype)

    def iva(run):
        def joined(x):
            results = run(x, psd.transpose(1, 2), start, 2, 1e-3)[:2]
            return torch.cat([each.flatten() for each in results])

        return gradients(joined, signal)

    def sweep(run):
        return gradients(lambda *each: run(*each, 1e-3), weighted, psd, start)

    signal = complex_noise(2, channels, bins, frames, dtype=dtype)
    weighted = definite(2, sources, bins, channels, dtype=dtype)
    actual = *iva(kernels.gaussian_iva), *sweep(kernels.iterative_projection)
    expected = *iva(auxiva._separate), *sweep(projection._sweep)
    for ours, theirs in zip(actual, expected, strict=True):
        # The mixture's covariance has no gradient where there is a source for each channel.
        assert (ours - theirs).norm() < 10 * tolerance(dtype) * max(1, theirs.norm())


def test_cholesky_factors(backend, dtype):
    matrices = definite(19, 5, dtype=dtype)
    factor, inverse = kernels.cholesky_factors(matrices)
    assert error(factor, torch.linalg.cholesky(matrices)) < tolerance(dtype)
    assert error(inverse, factor.inverse()) < tolerance(dtype)


def test_sums_over_frequency_do_not_depend_on_the_threads():
    z, psd = freq_innermost(complex_noise(4, 257, 200)), definite(257, 4, dtype=torch.complex64)
    model = definite(2, 257, 4, dtype=z.dtype), torch.rand(2, 200), torch.rand(2, 257)
    start, before, results = complex_noise(2, 257, 4), torch.get_num_threads(), []
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            weights = kernels.gaussian_iva(z, psd.transpose(0, 1), start, 2, 1e-5)[0]
            results.append([weights, *kernels.cacg.statistics(z, *model, torch.tensor(4.0))])
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *results))
