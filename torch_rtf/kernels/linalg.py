"""Differentiable linear algebra on many small Hermitian matrices, with any leading axes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_rtf.kernels import ops
from torch_rtf.kernels.derivatives import Primitive, call
from torch_rtf.kernels.products import cross_sums

#: The eigenvector's derivative is exact while the gap below μ, relative to μ, is at least this.
NARROW_GAP = 5e-3
#: The gap that the derivative assumes once the true one has closed.
_CLOSED_GAP = 0.1


class Eigenpair(NamedTuple):
    """The solution of A φ = μ B φ with the largest μ. The vectors share one arbitrary phase."""

    value: Tensor  #: μ, ``(...)``
    vector: Tensor  #: φ with φᴴ B φ = 1, ``(..., size)``
    dual: Tensor  #: B φ, ``(..., size)``


def scale(values: Tensor, factors: Tensor) -> Tensor:
    """Complex ``values`` times real ``factors``, one for each index of their leading axes.

    Several times faster than ``*``, which makes the factors complex and does not vectorise.
    """
    pairs = torch.view_as_real(values.resolve_conj())
    factors = factors.reshape(factors.shape + (1,) * (pairs.ndim - factors.ndim))
    return torch.view_as_complex(pairs * factors)


def hermitian_solve(matrices: Tensor, right: Tensor) -> Tensor:
    """A⁻¹ R for positive definite ``(..., size, size)`` and ``(..., size, column)``."""
    flat = (each.unsqueeze(0).flatten(0, -3) for each in (matrices, right))
    return call(_HermitianSolve, *flat).view(right.shape)


def principal_eigenpair(matrices: Tensor, metrics: Tensor) -> Eigenpair:
    """The top eigenpair of Hermitian A against positive definite B, both ``(..., size, size)``."""
    shape = matrices.shape[:-1]
    flat = (each.reshape(-1, shape[-1], shape[-1]) for each in (matrices, metrics))
    value, _, vector, dual = call(_PrincipalEigenpair, *flat)
    return Eigenpair(value.view(shape[:-1]), vector.view(shape), dual.view(shape))


def _outer(left: Tensor, right: Tensor) -> Tensor:
    return left.unsqueeze(-1) * right.conj().unsqueeze(-2)


def _plus_adjoint(matrices: Tensor) -> Tensor:
    return matrices + matrices.mH


class _HermitianSolve(Primitive):
    @staticmethod
    def forward(matrices: Tensor, right: Tensor) -> Tensor:
        return ops.hermitian_solve(matrices, right)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        matrices, solution = ctx.saved_tensors
        grad_right = hermitian_solve(matrices, grad)
        if not ctx.needs_input_grad[0]:
            return None, grad_right
        # With the columns as frames, Σₜ y xᴴ is the product that matmul is slow at.
        product = cross_sums(*(each.transpose(0, 1)[None] for each in (-0.5 * grad_right, solution)))
        return _plus_adjoint(product[0]), grad_right


class _PrincipalEigenpair(Primitive):
    """With a = B φ, first-order perturbation gives

        dμ = φᴴ (dA - μ dB) φ        dφ = S⁺ (dA - μ dB) φ - φ (φᴴ dB φ) / 2

    where S⁺ = Σⱼ φⱼ φⱼᴴ / (μ - μⱼ) over the other eigenpairs. S⁺ g is one definite solve,
    (μ B - A + μ a aᴴ)⁻¹ (g - a φᴴ g), so repeated minor eigenvalues do no harm. Shifting that μ
    upwards damps the result where the top gap closes. The phase of φ is held still, which is right
    for every function that does not depend on it.
    """

    @staticmethod
    def forward(matrices: Tensor, metrics: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return ops.principal_eigenpair(matrices, metrics)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(*inputs, *output)

    @staticmethod
    def backward(
        ctx: Any, grad_value: Tensor, _: Tensor, grad_vector: Tensor, grad_dual: Tensor
    ) -> tuple[Tensor, Tensor]:
        matrices, metrics, value, runner_up, vector, dual = ctx.saved_tensors
        size = value.detach().abs()
        unit = 1 / size.masked_fill(size < torch.finfo(size.dtype).tiny, 1)
        gap = (value.detach() - runner_up) * unit
        shift = _CLOSED_GAP * (1 - gap / NARROW_GAP).clamp(0, 1)

        grad = grad_vector + (_plus_adjoint(metrics) * (0.5 * grad_dual).unsqueeze(-2)).sum(-1)
        along = torch.linalg.vecdot(vector, grad).unsqueeze(-1)
        system = scale(metrics, value * unit + shift) - scale(matrices, unit) + _outer(dual, dual)
        across = hermitian_solve(system, (grad - dual * along).unsqueeze(-1)).squeeze(-1)

        pull = scale(across, unit) + scale(vector, grad_value)
        push = grad_dual - scale(pull, value) - vector * (0.5 * along.real)
        half = 0.5 * vector
        return _plus_adjoint(_outer(pull, half)), _plus_adjoint(_outer(push, half))
