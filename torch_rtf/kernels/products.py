"""Differentiable products of a signal with itself and with each bin's matrices.

The four primitives are one another's adjoints. ``definitions`` gives their shapes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_rtf.kernels import ops
from torch_rtf.kernels.derivatives import Primitive, call


def _has_freq_innermost(signal: Tensor) -> bool:
    """Whether ``(..., freq, time)`` lies in memory as ``torch.stft`` leaves it."""
    return signal.stride(-2) < signal.stride(-1)


def outer_sums(
    signal: Tensor, weights: Sequence[Tensor], lengths: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Σₜ w x xᴴ and Σₜ w for every mask, in one read of the signal."""
    return call(_OuterSums, signal, lengths, *weights)


def cross_sums(left: Tensor, right: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Σₜ y xᴴ."""
    return call(_CrossSums, left, right, lengths)


def quadratic_forms(
    signal: Tensor,
    matrices: Tensor,
    offsets: Tensor,
    lengths: Tensor | None = None,
    *,
    layout_of: Tensor | None = None,
) -> Tensor:
    """Re(xᴴ A x) + b, laid out in memory like ``layout_of`` or else like the signal."""
    layout = _has_freq_innermost(signal if layout_of is None else layout_of)
    return call(_QuadraticForms, signal, matrices, offsets, lengths, layout)


def filter_frames(
    signal: Tensor,
    matrices: Tensor,
    weights: Sequence[Tensor] = (),
    lengths: Tensor | None = None,
    *,
    layout_of: Tensor | None = None,
) -> Tensor:
    """A x, or Σₖ wₖ Aₖ x, laid out in memory like ``layout_of`` or else like the signal."""
    layout = _has_freq_innermost(signal if layout_of is None else layout_of)
    return call(_FilterFrames, signal, matrices, lengths, layout, *weights)


def _split_like(joined: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return joined.split([masks.shape[1] for masks in weights], dim=1)


class _OuterSums(Primitive):
    @staticmethod
    def forward(signal: Tensor, lengths: Tensor | None, *weights: Tensor) -> tuple[Tensor, Tensor]:
        return ops.outer_sums(signal, list(weights), lengths)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad_sums: Tensor, grad_totals: Tensor) -> tuple[Tensor | None, ...]:
        signal, lengths, *weights = ctx.saved_tensors
        grad_signal = None
        grad_weights: Sequence[Tensor | None] = [None] * len(weights)
        if ctx.needs_input_grad[0]:
            grad_signal = filter_frames(signal, grad_sums + grad_sums.mH, weights, lengths)
        if any(ctx.needs_input_grad[2:]):
            forms = quadratic_forms(signal, grad_sums, grad_totals, lengths, layout_of=weights[0])
            grad_weights = _split_like(forms, weights)
        return grad_signal, None, *grad_weights


class _CrossSums(Primitive):
    @staticmethod
    def forward(left: Tensor, right: Tensor, lengths: Tensor | None) -> Tensor:
        return ops.cross_sums(left, right, lengths)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right, lengths = ctx.saved_tensors
        grad_left = grad_right = None
        if ctx.needs_input_grad[0]:
            grad_left = filter_frames(right, grad[:, None], (), lengths, layout_of=left)
        if ctx.needs_input_grad[1]:
            grad_right = filter_frames(left, grad[:, None].mH, (), lengths, layout_of=right)
        return grad_left, grad_right, None


class _QuadraticForms(Primitive):
    @staticmethod
    def forward(
        signal: Tensor, matrices: Tensor, offsets: Tensor, lengths: Tensor | None, layout: bool
    ) -> Tensor:
        return ops.quadratic_forms(signal, matrices, offsets, lengths, layout)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        signal, matrices, _, lengths, _ = inputs
        ctx.save_for_backward(signal, matrices, lengths)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        signal, matrices, lengths = ctx.saved_tensors
        grad_signal = grad_matrices = grad_offsets = None
        if ctx.needs_input_grad[0]:
            grad_signal = filter_frames(signal, matrices + matrices.mH, [grad], lengths)
        if ctx.needs_input_grad[1] or ctx.needs_input_grad[2]:
            grad_matrices, grad_offsets = outer_sums(signal, [grad], lengths)
        return grad_signal, grad_matrices, grad_offsets, None, None


class _FilterFrames(Primitive):
    @staticmethod
    def forward(
        signal: Tensor, matrices: Tensor, lengths: Tensor | None, layout: bool, *weights: Tensor
    ) -> Tensor:
        return ops.filter_frames(signal, matrices, list(weights), lengths, layout)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        signal, matrices, lengths, _, *weights = inputs
        ctx.save_for_backward(signal, matrices, lengths, *weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        signal, matrices, lengths, *weights = ctx.saved_tensors
        grad_signal = grad_matrices = None
        grad_weights: Sequence[Tensor | None] = [None] * len(weights)
        if ctx.needs_input_grad[0]:
            grad_signal = filter_frames(grad, matrices.mH, weights, lengths, layout_of=signal)
        if ctx.needs_input_grad[1]:
            shares = [grad * mask for masks in weights for mask in masks.split(1, dim=1)] or [grad]
            grad_matrices = torch.stack([cross_sums(y, signal, lengths) for y in shares], dim=1)
        if any(ctx.needs_input_grad[4:]):
            terms = (filter_frames(signal, each, (), lengths) for each in matrices.split(1, dim=1))
            overlaps = [(grad.conj() * term).real.sum(1) for term in terms]
            grad_weights = _split_like(torch.stack(overlaps, dim=1), weights)
        return grad_signal, grad_matrices, None, None, *grad_weights
