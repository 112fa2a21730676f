"""Differentiable linear algebra on many small Hermitian matrices."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_rtf.kernels import ops, perturbation
from torch_rtf.kernels.derivatives import Primitive, call, is_transformed
from torch_rtf.kernels.products import correlate
from torch_rtf.numerics import effective_loading, scale


class Eigenpair(NamedTuple):
    """The solution of A φ = μ B φ with the largest μ, where B has been scaled and loaded.

    Derivatives hold the gain and the vectors' common phase still, which is exact for every result
    that does not depend on them.
    """

    value: Tensor  #: μ, ``(...)``; 0 where the pencil is empty
    gap: Tensor  #: from μ down to the next eigenvalue, relative to μ; not differentiable
    gain: Tensor  #: what B was scaled by, so that μ · gain belongs to the B that was given
    vector: Tensor  #: φ, ``(..., size)``
    steering: Tensor  #: a = B φ, with φᴴ a = 1
    rtf: Tensor  #: a / a_ref; huge, finite and constant where the reference hears nothing
    weights: Tensor  #: φ conj(a_ref), which is the MVDR beamformer for that RTF


def hermitian_solve(matrices: Tensor, right: Tensor) -> Tensor:
    """A⁻¹ R for positive definite ``(..., size, size)`` and ``(..., size, column)``."""
    return call(_HermitianSolve, matrices, right)


def identity_like(matrices: Tensor) -> Tensor:
    size = matrices.shape[-1]
    return torch.eye(size, dtype=matrices.dtype, device=matrices.device).expand_as(matrices)


def hermitian_inverse(matrices: Tensor) -> Tensor:
    return hermitian_solve(matrices, identity_like(matrices))


def log_determinant(matrices: Tensor) -> Tensor:
    """Of positive definite ``(..., size, size)``."""
    return call(_LogDeterminant, matrices)


def cholesky_factors(matrices: Tensor) -> list[Tensor]:
    """L and L⁻¹, where L Lᴴ is positive definite ``matrices``. They are constants to autograd."""
    return ops.cholesky_factors(matrices.detach())


def principal_eigenpair(
    matrices: Tensor,
    psd_n: Tensor,
    loading: float,
    reference: int = 0,
    totals: Sequence[Tensor] = (),
) -> Eigenpair:
    """The top eigenpair of Hermitian A against semidefinite B, as ``definitions`` specifies it."""
    loading = effective_loading(loading, psd_n.dtype)
    return Eigenpair(*call(_PrincipalEigenpair, matrices, psd_n, loading, reference, *totals))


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
        # The batch as bins and the columns as frames: matmul is slow on matrices this small.
        signal, beams = (
            each.reshape(-1, *grad.shape[-2:]).transpose(0, 1) for each in (-grad_right, solution)
        )
        product = correlate(signal, beams).permute(1, 2, 0).reshape(matrices.shape)
        return perturbation.hermitian_part(product), grad_right


class _LogDeterminant(Primitive):
    @staticmethod
    def forward(matrices: Tensor) -> Tensor:
        return 2 * ops.cholesky_diagonal(matrices).log().sum(-1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return scale(hermitian_inverse(*ctx.saved_tensors), grad)


class _PrincipalEigenpair(Primitive):
    @staticmethod
    def forward(
        matrices: Tensor, psd_n: Tensor, loading: float, reference: int, *totals: Tensor
    ) -> tuple[Tensor, ...]:
        return tuple(ops.principal_eigenpair(matrices, psd_n, list(totals), loading, reference))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        matrices, psd_n, ctx.loading, ctx.reference, *totals = inputs
        value, gap, gain, vector, steering, _, _ = output
        ctx.other_inputs = 2 + len(totals)
        ctx.mark_non_differentiable(gap, gain)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(matrices, psd_n, value, gap, vector, steering)

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, grads = list(ctx.saved_tensors), [output_grads[0], *output_grads[3:]]
        gradients = ops.eigenpair_gradients
        if is_transformed(*saved, *grads):
            gradients = partial(perturbation.eigenpair_gradients, hermitian_solve)
        return *gradients(saved, grads, ctx.loading, ctx.reference), *[None] * ctx.other_inputs
