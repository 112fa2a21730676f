import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from tests.signals import complex_noise, error, gradients, pencil, tolerance, with_spectrum
from torch_rtf import kernels
from torch_rtf.numerics import load_diagonal

SIZES = [1, 2, 3, 5, 8, 16, 64]


@pytest.mark.parametrize("size", SIZES)
def test_hermitian_solve(backend, dtype, size):
    matrices = pencil(11, size)[1]
    right = complex_noise(11, size, 3, dtype=torch.complex128)
    actual = kernels.hermitian_solve(matrices.to(dtype), right.to(dtype))
    assert error(actual, torch.linalg.solve(matrices, right)) < tolerance(dtype)
    expected = 1 + torch.linalg.slogdet(matrices).logabsdet
    assert error(1 + kernels.log_determinant(matrices.to(dtype)), expected) < tolerance(dtype)


def test_an_indefinite_matrix_gives_a_finite_solution(backend):
    matrices = with_spectrum(torch.randn(40, 8, dtype=torch.float64)).to(torch.complex64)
    assert kernels.hermitian_solve(matrices, complex_noise(40, 8, 1)).isfinite().all()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("condition", "ratio"), [(1, 1), (30, 1.0001), (1e4, 1e3), (1e8, 2)])
def test_eigenpair_has_a_small_residual(backend, dtype, size, condition, ratio):
    a, b = (each.to(dtype) for each in pencil(13, size, condition=condition, ratio=ratio))
    pair = kernels.principal_eigenpair(a, b, 1e-5)
    a, b = a.to(torch.complex128), load_diagonal(b.to(torch.complex128), 1e-5).matrices
    vector, value = pair.vector.to(torch.complex128)[..., None], pair.value[:, None, None]
    residual = torch.linalg.matrix_norm(a @ vector - value * (b @ vector))
    sizes = torch.linalg.matrix_norm(a) + pair.value * torch.linalg.matrix_norm(b)
    assert (residual / sizes / torch.linalg.matrix_norm(vector)).max() < tolerance(dtype) / 10
    top = torch.linalg.eigvals(torch.linalg.solve(b, a)).real.amax(-1)
    assert error(pair.value, top) < tolerance(dtype) * min(condition, 500)


def phase_free_results(a, b):
    pair = kernels.principal_eigenpair(a, b, 1e-3, a.shape[-1] - 1)
    projector = pair.vector[..., :1].conj() * pair.steering
    return torch.cat([pair.rtf, pair.weights, projector], -1)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_first_and_second_derivatives(backend, size):
    a, b = (each.requires_grad_() for each in pencil(3, size, condition=5))
    right = complex_noise(3, size, 2, dtype=torch.complex128).requires_grad_()

    def value(a, b):
        pair = kernels.principal_eigenpair(a, b, 1e-3)
        return pair.value * pair.gain

    for check in gradcheck, gradgradcheck:
        assert check(kernels.hermitian_solve, (b, right), fast_mode=True)
        assert check(kernels.log_determinant, (b,), fast_mode=True)
        assert check(phase_free_results, (a, b), fast_mode=True)
        assert check(value, (a, b), fast_mode=True)


def test_gradient_stays_bounded_as_the_gap_closes(backend):
    for ratio in 1, 1 + 1e-7, 1 + 1e-5, 1 + 1e-3:
        a, b = (each.to(torch.complex64) for each in pencil(50, 4, condition=2, ratio=ratio))
        results = gradients(lambda a, b: kernels.principal_eigenpair(a, b, 1e-5).weights, a, b)
        assert max(each.abs().max() for each in results) < 5e3
