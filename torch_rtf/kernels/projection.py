"""One sweep of iterative projection, the update of independent vector analysis.

The columns of W are the sources' beamformers, R is the mixture's covariance, and V is one source's
weighted covariance, loaded. In turn, each source's column becomes w:

    g = (Wᴴ R W)⁻¹ e        a = R W g        v = V⁻¹ a        w = v / √(aᴴ v)

With as many sources as channels, a is a column of W⁻ᴴ. With fewer, it is that column once W has
been completed by beams that are uncorrelated with the sources. So one Hermitian form serves both.

For the gradient w̄, with n = 1 / √(aᴴ v), p = V⁻¹ w̄ and r = Re(wᴴ w̄), the chain rule gives

    ā = n (p - r w)         h = (Wᴴ R W)⁻¹ Wᴴ R ā         c = ā - W h
    V̄ = (r w / 2 - p) wᴴ    R̄ = c (W g)ᴴ                  W̄ = R c gᴴ - a hᴴ
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from torch_rtf.kernels.derivatives import Primitive, call, is_transformed
from torch_rtf.kernels.linalg import hermitian_solve, identity_like
from torch_rtf.kernels.ops import expect, new_by_bin
from torch_rtf.kernels.perturbation import hermitian_part
from torch_rtf.kernels.registry import Outputs, primitive
from torch_rtf.numerics import is_negligible, outer, scale, times, trace


def iterative_projection(weighted: Tensor, psd: Tensor, weights: Tensor, loading: float) -> Tensor:
    """The next weights.

    Args:
        weighted: V, ``(..., source, freq, channel, channel)``. An empty one counts as the identity.
        psd: R, ``(..., freq, channel, channel)``, positive definite.
        weights: W, ``(..., source, freq, channel)``, linearly independent.
        loading: Added to V's diagonal, relative to its mean.
    """
    return call(_Sweep, weighted, psd, weights, loading)


class _Step(NamedTuple):
    beams: Tensor  #: W
    images: Tensor  #: R W
    gram: Tensor  #: Wᴴ R W
    g: Tensor
    a: Tensor
    loaded: Tensor  #: V
    n: Tensor
    w: Tensor


def _solve(matrices: Tensor, vectors: Tensor) -> Tensor:
    return hermitian_solve(matrices, vectors.unsqueeze(-1)).squeeze(-1)


def _step(weighted: Tensor, psd: Tensor, columns: list[Tensor], k: int, loading: float) -> _Step:
    beams = torch.stack(columns, -1)
    images = (psd.unsqueeze(-1) * beams.unsqueeze(-3)).sum(-2)
    gram = outer(beams.conj(), images.conj()).sum(-3)
    g = _solve(gram, identity_like(gram)[..., k])
    a, power = times(images, g), trace(weighted) / weighted.shape[-1]
    loaded = weighted + scale(identity_like(weighted), loading * power + is_negligible(power))
    v = _solve(loaded, a)
    n = vecdot(a, v).real.rsqrt()
    return _Step(beams, images, gram, g, a, loaded, n, scale(v, n))


def _sweep(weighted: Tensor, psd: Tensor, weights: Tensor, loading: float) -> Tensor:
    psd, columns = hermitian_part(psd), list(weights.unbind(-3))
    for k, matrices in enumerate(weighted.unbind(-4)):
        columns[k] = _step(matrices, psd, columns, k, loading).w
    return torch.stack(columns, -3)


def _gradients(
    weighted: Tensor, psd: Tensor, weights: Tensor, updated: Tensor, grad: Tensor, loading: float
) -> list[Tensor]:
    psd, old, new = hermitian_part(psd), weights.unbind(-3), updated.unbind(-3)
    grads, grad_psd = list(grad.unbind(-3)), torch.zeros_like(psd)
    grad_weighted: list[Tensor] = []
    for k in reversed(range(len(old))):
        step = _step(weighted.select(-4, k), psd, [*new[:k], *old[k:]], k, loading)
        p, along = _solve(step.loaded, grads[k]), scale(step.w, vecdot(step.w, grads[k]).real)
        grad_a = scale(p - along, step.n)
        h = _solve(step.gram, times(step.images.mH, grad_a))
        c = grad_a - times(step.beams, h)
        grad_v = hermitian_part(outer(along / 2 - p, step.w))
        grad_load = trace(grad_v) * (loading / psd.shape[-1])
        grad_weighted.insert(0, grad_v + scale(identity_like(grad_v), grad_load))
        grad_psd = grad_psd + outer(c, times(step.beams, step.g))
        changes = (outer(times(psd, c), step.g) - outer(step.a, h)).unbind(-1)
        grads = [each if j == k else grads[j] + each for j, each in enumerate(changes)]
    return [torch.stack(grad_weighted, -4), hermitian_part(grad_psd), torch.stack(grads, -3)]


def _check(weighted: Tensor, psd: Tensor, *weights: Tensor) -> None:
    *items, sources, bins, channels = weights[0].shape
    expect(weights, weights[0].shape, psd.dtype.to_complex())
    expect([weighted], (*items, sources, bins, channels, channels), psd.dtype)
    expect([psd], (*items, bins, channels, channels), psd.dtype.to_complex())


@primitive("(Tensor weighted, Tensor psd, Tensor weights, float loading) -> Tensor", _sweep, -1)
def projection_sweep(weighted: Tensor, psd: Tensor, weights: Tensor, loading: float) -> Outputs:
    _check(weighted, psd, weights)
    return new_by_bin(weights, weights.shape, 1)


@primitive(
    "(Tensor weighted, Tensor psd, Tensor weights, Tensor updated, Tensor grad, float loading)"
    " -> Tensor[]",
    _gradients,
    -1,
)
def projection_gradients(
    weighted: Tensor, psd: Tensor, weights: Tensor, updated: Tensor, grad: Tensor, loading: float
) -> Outputs:
    _check(weighted, psd, weights, updated, grad)
    inputs = (weighted, 2), (psd, 2), (weights, 1)
    return [new_by_bin(each, each.shape, axes) for each, axes in inputs]


def gradients(*arguments: Any) -> list[Tensor]:
    """Of V, R and W. The loops serve unless the gradients are themselves differentiated."""
    return (_gradients if is_transformed(*arguments) else projection_gradients)(*arguments)


class _Sweep(Primitive):
    @staticmethod
    def forward(weighted: Tensor, psd: Tensor, weights: Tensor, loading: float) -> Tensor:
        return projection_sweep(weighted, psd, weights, loading)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        *tensors, ctx.loading = inputs
        ctx.save_for_backward(*tensors, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *gradients(*ctx.saved_tensors, grad, ctx.loading), None
