"""The derivative of the principal eigenpair of A φ = μ B φ.

With φᴴ B φ = 1 and a = B φ, first-order perturbation gives

    dμ = φᴴ (dA - μ dB) φ        dφ = S⁺ (dA - μ dB) φ - φ (φᴴ dB φ) / 2

where S⁺ = Σⱼ φⱼ φⱼᴴ / (μ - μⱼ) over the other eigenpairs. S⁺ g is one definite solve,
(μ B - A + μ a aᴴ)⁻¹ (g - a φᴴ g), so repeated minor eigenvalues do no harm. Raising the first μ
there damps the result as the top gap closes.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_rtf.numerics import load_diagonal, scale, trace, unit_gain

#: The derivative is exact while the gap below μ, relative to μ, is at least this.
NARROW_GAP = 1e-3
#: The gap that the derivative assumes once the true one has closed.
CLOSED_GAP = 0.1


def hermitian_part(matrices: Tensor) -> Tensor:
    return (matrices + matrices.mH) / 2


def is_deaf(pivot: Tensor) -> Tensor:
    """Where a_ref is rounding error. The norm of a lies between √loading and √size."""
    return pivot.detach().abs() < torch.finfo(pivot.dtype).eps


def _through_reference(
    vector: Tensor, steering: Tensor, grad_rtf: Tensor, grad_weights: Tensor, reference: int
) -> tuple[Tensor, Tensor]:
    """What h = a / a_ref and w = φ conj(a_ref) add to the gradients of φ and a."""
    pivot = steering[..., reference, None]
    is_reference = torch.arange(steering.shape[-1], device=steering.device) == reference
    inverse = pivot.masked_fill(is_deaf(pivot), 1).reciprocal().masked_fill(is_deaf(pivot), 0)
    grad_steering = grad_rtf.masked_fill(is_reference, 0) * inverse.conj()
    grad_pivot = grad_weights.conj() * vector - (steering * inverse).conj() * grad_steering
    return grad_weights * pivot, torch.where(is_reference, grad_pivot.sum(-1, True), grad_steering)


def _outer(left: Tensor, right: Tensor) -> Tensor:
    return left.unsqueeze(-1) * right.conj().unsqueeze(-2)


def eigenpair_gradients(
    solve: Callable[[Tensor, Tensor], Tensor],
    saved: Sequence[Tensor],
    grads: Sequence[Tensor | None],
    loading: float,
    reference: int,
) -> tuple[Tensor, Tensor]:
    """The gradients for A and for B before loading; zero where the pencil is empty."""
    matrices, psd_n, value, gap, vector, steering = saved
    grad_value, grad_vector, grad_steering, grad_rtf, grad_weights = (
        torch.zeros_like(like) if grad is None else grad
        for grad, like in zip(grads, (value, vector, vector, vector, vector), strict=True)
    )
    to_vector, to_steering = _through_reference(vector, steering, grad_rtf, grad_weights, reference)
    grad_vector, grad_steering = grad_vector + to_vector, grad_steering + to_steering
    psd_n, gain, _ = load_diagonal(hermitian_part(psd_n), loading)
    unit, is_empty = unit_gain(value)
    shift = CLOSED_GAP * (1 - gap / NARROW_GAP).clamp(0, 1) ** 4 + is_empty

    grad = grad_vector + (psd_n * grad_steering.unsqueeze(-2)).sum(-1)
    along = torch.linalg.vecdot(vector, grad).unsqueeze(-1)
    system = scale(psd_n, value * unit + shift) - scale(matrices, unit) + _outer(steering, steering)
    across = solve(system, (grad - steering * along).unsqueeze(-1)).squeeze(-1)

    pull = scale(across, unit) + scale(vector, grad_value.masked_fill(is_empty, 0))
    push = grad_steering - scale(pull, value) - vector * (along.real / 2)
    grad_loaded = hermitian_part(_outer(scale(push, gain.masked_fill(is_empty, 0)), vector))
    size = vector.shape[-1]
    grad_load = (trace(grad_loaded) * (loading / size)).unsqueeze(-1).expand_as(vector)
    return hermitian_part(_outer(pull, vector)), grad_loaded + torch.diag_embed(grad_load)
