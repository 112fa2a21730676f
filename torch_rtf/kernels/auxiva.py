"""Independent vector analysis with the time-varying Gaussian source model, as one op.

An iteration does little work on each sample. So the loops lay the signal out for themselves once,
and run all the iterations on that. The backward pass runs them again instead of saving anything.
"""

from typing import Any

import torch
from torch import Tensor

from torch_rtf.kernels import products, projection
from torch_rtf.kernels.derivatives import Primitive, call, is_transformed
from torch_rtf.kernels.ops import Shape, expect, has_freq_innermost, new_by_bin, new_frames
from torch_rtf.kernels.registry import Outputs, primitive
from torch_rtf.numerics import Loaded, load_diagonal, real_dtype, scale, unit_gain

#: In rounding errors, for ``load_diagonal`` of the mixture's covariance.
MIXTURE_LOADING = 4


def gaussian_iva(
    signal: Tensor, whitener: Tensor, start: Tensor, iterations: int, loading: float
) -> tuple[Tensor, Tensor]:
    """The beamformers after sweeps of ``iterative_projection``, and the R that those used.

    Both belong to the channels x that the ``(..., channel, freq, channel)`` beamformers
    ``whitener`` make of the signal. Each source's V is Σₜ x xᴴ / r, where r = Σ_f |wᴴ x|² is
    relative to its largest, plus a rounding error. That largest value, ``whitener`` and ``start``
    are constants to autograd.
    """
    return call(_GaussianIVA, signal, whitener, start, iterations, loading)[:2]


def _ones(signal: Tensor) -> Tensor:
    return signal.new_ones((), dtype=real_dtype(signal)).expand(signal.select(-3, 0).shape)


def loaded(sums: Tensor) -> Loaded:
    """R, from Σₜ x xᴴ."""
    return load_diagonal(sums, MIXTURE_LOADING * torch.finfo(sums.dtype).eps)


def mixture_covariance(signal: Tensor) -> Loaded:
    return loaded(products.outer_sums(signal, [_ones(signal)])[0][0])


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


def _separate(
    signal: Tensor, whitener: Tensor, start: Tensor, iterations: int, loading: float
) -> list[Tensor]:
    white = products.beamform(signal, whitener)
    psd, gain, _ = mixture_covariance(white)
    return [_iterate(white, psd, start, iterations, loading), psd, gain]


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


def _check(signal: Tensor, *weights: Tensor) -> Shape:
    """The shape of R."""
    *items, channels, bins, _ = signal.shape
    expect([signal], signal.shape, signal.dtype.to_complex())
    expect(weights, (*items, weights[0].shape[-3], bins, channels), signal.dtype)
    return (*items, bins, channels, channels)


@primitive(
    "(Tensor signal, Tensor whitener, Tensor start, int iterations, float loading) -> Tensor[]",
    _separate,
)
def auxiva(
    signal: Tensor, whitener: Tensor, start: Tensor, iterations: int, loading: float
) -> Outputs:
    shape = _check(signal, start)
    expect([whitener], (*signal.shape[:-1], shape[-1]), signal.dtype)
    gain = signal.new_empty(shape[:-2], dtype=signal.dtype.to_real())
    return [start.new_empty(start.shape), signal.new_empty(shape), gain]


@primitive(
    "(Tensor signal, Tensor psd, Tensor start, Tensor grad, int iterations, float loading)"
    " -> Tensor[]",
    _gradients,
)
def auxiva_gradients(
    signal: Tensor, psd: Tensor, start: Tensor, grad: Tensor, iterations: int, loading: float
) -> Outputs:
    expect([psd], _check(signal, start, grad), signal.dtype)
    layout = has_freq_innermost(signal)
    return [new_frames(signal, signal.shape, layout), new_by_bin(psd, psd.shape, 2)]


class _GaussianIVA(Primitive):
    @staticmethod
    def forward(
        signal: Tensor, whitener: Tensor, start: Tensor, iterations: int, loading: float
    ) -> tuple[Tensor, ...]:
        return tuple(auxiva(signal, whitener, start, iterations, loading))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        *tensors, ctx.iterations, ctx.loading = inputs
        ctx.mark_non_differentiable(output[2])
        ctx.save_for_backward(*tensors, *output[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_psd: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        signal, whitener, start, psd, gain = ctx.saved_tensors
        white = products.beamform(signal, whitener)
        arguments = white, psd, start, grad, ctx.iterations, ctx.loading
        gradients = _gradients if is_transformed(*arguments) else auxiva_gradients
        grad_white, change = gradients(*arguments)
        grad_sums = scale(2 * change + grad_psd + grad_psd.mH, gain)
        grad_white = grad_white + products.blended_filter(white, [grad_sums], [_ones(white)])
        return products.spread(grad_white, whitener, None, signal), None, None, None, None
