"""Differentiable products in which all of a frame's bins share one number.

They are the products of ``products`` summed over frequency, or with weights that do not depend on
it, without anything as large as a spectrogram in between. A signal is
``(*items, channel, freq, time)``, and every other tensor begins with ``(*items, source)``.
"""

from typing import Any

import torch
from torch import Tensor

from torch_rtf.kernels import products
from torch_rtf.kernels.derivatives import Primitive, call
from torch_rtf.kernels.ops import Shape, expect, new_by_bin
from torch_rtf.kernels.products import Gradients
from torch_rtf.kernels.registry import Outputs, primitive
from torch_rtf.numerics import outer, times


def frame_powers(signal: Tensor, weights: Tensor) -> Tensor:
    """Σ_f |wᴴ x|², ``(..., source, time)``, for ``(..., source, freq, channel)`` weights."""
    return call(_FramePowers, signal, weights)


def frame_sums(signal: Tensor, weights: Tensor) -> Tensor:
    """Σₜ w x xᴴ, ``(..., source, freq, channel, channel)``, for ``(..., source, time)`` weights."""
    return call(_FrameSums, signal, weights)


def frame_forms(signal: Tensor, matrices: Tensor) -> Tensor:
    """Σ_f Re(xᴴ A x), ``(..., source, time)``: the adjoint of ``frame_sums``."""
    return call(_FrameForms, signal, matrices)


def _in_every_bin(weights: Tensor, signal: Tensor) -> Tensor:
    return weights.unsqueeze(-2).expand(*weights.shape[:-1], *signal.shape[-2:])


def _powers(signal: Tensor, weights: Tensor) -> Tensor:
    return torch.view_as_real(products.beamform(signal, weights)).square().sum((-3, -1))


def _sums(signal: Tensor, weights: Tensor) -> Tensor:
    return products.outer_sums(signal, [_in_every_bin(weights, signal)])[0][0]


def _forms(signal: Tensor, matrices: Tensor) -> Tensor:
    zeros = torch.zeros_like(matrices[..., 0, 0].real)
    return products.quadratic_forms(signal, [matrices], [zeros])[0].sum(-2)


def _sources(signal: Tensor, other: Tensor) -> Shape:
    expect([signal], signal.shape, signal.dtype.to_complex())
    return (*signal.shape[:-3], other.shape[signal.ndim - 3])


@primitive("(Tensor signal, Tensor weights) -> Tensor", _powers)
def pooled_powers(signal: Tensor, weights: Tensor) -> Outputs:
    sources, (channels, bins, frames) = _sources(signal, weights), signal.shape[-3:]
    expect([weights], (*sources, bins, channels), signal.dtype)
    return signal.new_empty((*sources, frames), dtype=signal.dtype.to_real())


@primitive("(Tensor signal, Tensor weights) -> Tensor", _sums)
def pooled_sums(signal: Tensor, weights: Tensor) -> Outputs:
    sources, (channels, bins, frames) = _sources(signal, weights), signal.shape[-3:]
    expect([weights], (*sources, frames), signal.dtype.to_real())
    return new_by_bin(signal, (*sources, bins, channels, channels), 2)


@primitive("(Tensor signal, Tensor matrices) -> Tensor", _forms)
def pooled_forms(signal: Tensor, matrices: Tensor) -> Outputs:
    sources, (channels, bins, frames) = _sources(signal, matrices), signal.shape[-3:]
    expect([matrices], (*sources, bins, channels, channels), signal.dtype)
    return signal.new_empty((*sources, frames), dtype=signal.dtype.to_real())


def _signal_gradient(signal: Tensor, matrices: Tensor, weights: Tensor) -> Tensor:
    """Of Σ w Re(xᴴ A x)."""
    weights = _in_every_bin(weights, signal)
    return products.blended_filter(signal, [matrices + matrices.mH], [weights])


class _Pooled(Primitive):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)


class _FramePowers(_Pooled):
    @staticmethod
    def forward(signal: Tensor, weights: Tensor) -> Tensor:
        return pooled_powers(signal, weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        (signal, weights), needs = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _signal_gradient(signal, outer(weights, weights), grad) if needs[0] else None,
            times(frame_sums(signal, 2 * grad), weights) if needs[1] else None,
        )


class _FrameSums(_Pooled):
    @staticmethod
    def forward(signal: Tensor, weights: Tensor) -> Tensor:
        return pooled_sums(signal, weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        (signal, weights), needs = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _signal_gradient(signal, grad, weights) if needs[0] else None,
            frame_forms(signal, grad) if needs[1] else None,
        )


class _FrameForms(_Pooled):
    @staticmethod
    def forward(signal: Tensor, matrices: Tensor) -> Tensor:
        return pooled_forms(signal, matrices)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        (signal, matrices), needs = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _signal_gradient(signal, matrices, grad) if needs[0] else None,
            frame_sums(signal, grad) if needs[1] else None,
        )
