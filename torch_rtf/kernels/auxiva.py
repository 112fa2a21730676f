"""Independent vector analysis with the time-varying Gaussian source model, as one op.

An iteration does little work on each sample. So the loops lay the signal out for themselves once,
and run all the iterations on that. The backward pass runs them again instead of saving anything.
"""

from typing import Any

import torch
from torch import Tensor

from torch_rtf.kernels import products, projection
from torch_rtf.kernels.derivatives import Primitive, call, is_transformed
from torch_rtf.kernels.ops import expect, has_freq_innermost, new_by_bin, new_frames
from torch_rtf.kernels.registry import Outputs, primitive
from torch_rtf.numerics import unit_gain


def gaussian_iva(
    signal: Tensor, psd: Tensor, start: Tensor, iterations: int, loading: float
) -> Tensor:
    """The beamformers after sweeps of ``iterative_projection``, which describes the arguments.

    Each source's V is Σₜ x xᴴ / r, where r = Σ_f |wᴴ x|² is relative to its largest, plus a
    rounding error. That largest value and ``start`` are constants to autograd.
    """
    return call(_GaussianIVA, signal, psd, start, iterations, loading)


def _source_model(signal: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sources, 1 / r in every bin, and the derivative of 1 / r by the power."""
    sources = products.beamform(signal, weights)
    power = torch.view_as_real(sources).square().sum((-3, -1))
    gain, _ = unit_gain(power.amax(-1, keepdim=True))
    inverse = (power * gain + torch.finfo(power.dtype).eps).reciprocal()
    return sources, inverse.unsqueeze(-2).expand(sources.shape), -inverse.square() * gain


def _iterate(
    signal: Tensor, psd: Tensor, weights: Tensor, iterations: int, loading: float
) -> Tensor:
    for _ in range(iterations):
        (weighted,), _ = products.outer_sums(signal, [_source_model(signal, weights)[1]])
        weights = projection.iterative_projection(weighted, psd, weights, loading)
    return weights


def _gradients(
    signal: Tensor, psd: Tensor, start: Tensor, grad: Tensor, iterations: int, loading: float
) -> list[Tensor]:
    history = [start]
    for _ in range(iterations):
        history.append(_iterate(signal, psd, history[-1], 1, loading))
    grad_signal, grad_psd = torch.zeros_like(signal), torch.zeros_like(psd)
    for step in reversed(range(iterations)):
        weights, updated = history[step : step + 2]
        sources, inverse, slope = _source_model(signal, weights)
        (weighted,), (totals,) = products.outer_sums(signal, [inverse])
        grad_weighted, change, grad = projection.gradients(
            weighted, psd, weights, updated, grad, loading
        )
        (forms,) = products.quadratic_forms(signal, [grad_weighted], [torch.zeros_like(totals)])
        grad_sources = sources * (2 * slope * forms.sum(-2)).unsqueeze(-2)
        grad = grad + products.correlate(signal, grad_sources)
        grad_psd = grad_psd + change
        grad_signal = grad_signal + products.blended_filter(signal, [2 * grad_weighted], [inverse])
        grad_signal = grad_signal + products.spread(grad_sources, weights, None, signal)
    return [grad_signal, grad_psd]


def _check(signal: Tensor, psd: Tensor, *weights: Tensor) -> None:
    *items, channels, bins, _ = signal.shape
    expect([signal], signal.shape, signal.dtype.to_complex())
    expect([psd], (*items, bins, channels, channels), signal.dtype)
    expect(weights, (*items, weights[0].shape[-3], bins, channels), signal.dtype)


@primitive(
    "(Tensor signal, Tensor psd, Tensor start, int iterations, float loading) -> Tensor", _iterate
)
def auxiva(signal: Tensor, psd: Tensor, start: Tensor, iterations: int, loading: float) -> Outputs:
    _check(signal, psd, start)
    return start.new_empty(start.shape)


@primitive(
    "(Tensor signal, Tensor psd, Tensor start, Tensor grad, int iterations, float loading)"
    " -> Tensor[]",
    _gradients,
)
def auxiva_gradients(
    signal: Tensor, psd: Tensor, start: Tensor, grad: Tensor, iterations: int, loading: float
) -> Outputs:
    _check(signal, psd, start, grad)
    layout = has_freq_innermost(signal)
    return [new_frames(signal, signal.shape, layout), new_by_bin(psd, psd.shape, 2)]


class _GaussianIVA(Primitive):
    @staticmethod
    def forward(
        signal: Tensor, psd: Tensor, start: Tensor, iterations: int, loading: float
    ) -> Tensor:
        return auxiva(signal, psd, start, iterations, loading)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        *tensors, ctx.iterations, ctx.loading = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        arguments = *ctx.saved_tensors, grad, ctx.iterations, ctx.loading
        gradients = _gradients if is_transformed(*arguments) else auxiva_gradients
        return *gradients(*arguments), None, None, None
