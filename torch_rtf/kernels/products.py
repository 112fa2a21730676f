"""Differentiable products of a signal with itself, with beams and with each bin's matrices.

These primitives are one another's adjoints. ``definitions`` gives their shapes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_rtf.kernels import ops
from torch_rtf.kernels.definitions import one_speaker_axis
from torch_rtf.kernels.derivatives import Primitive, call

Tensors = Sequence[Tensor]
Gradients = tuple[Tensor | None, ...]


def _halves(tensors: Tensors) -> tuple[list[Tensor], list[Tensor]]:
    middle = len(tensors) // 2
    return list(tensors[:middle]), list(tensors[middle:])


def outer_sums(
    signal: Tensor, weights: Tensors, lengths: Tensor | None = None
) -> tuple[list[Tensor], list[Tensor]]:
    """Σₜ w x xᴴ and Σₜ w for each tensor of weights, in one read of the signal."""
    return _halves(call(_OuterSums, signal, lengths, *weights))


def quadratic_forms(
    signal: Tensor,
    matrices: Tensors,
    offsets: Tensors,
    lengths: Tensor | None = None,
    *,
    layout_of: Tensor | None = None,
) -> Tensors:
    """Re(xᴴ A x) + b, laid out in memory like ``layout_of`` or else like the signal."""
    layout = ops.has_freq_innermost(signal if layout_of is None else layout_of)
    return call(_QuadraticForms, layout, signal, lengths, *matrices, *offsets)


def blended_filter(
    signal: Tensor, matrices: Tensors, weights: Tensors, lengths: Tensor | None = None
) -> Tensor:
    """Σ w A x."""
    return call(_BlendedFilter, signal, lengths, *matrices, *weights)


def beamform(
    signal: Tensor,
    weights: Tensor,
    lengths: Tensor | None = None,
    *,
    layout_of: Tensor | None = None,
) -> Tensor:
    """wᴴ x, laid out in memory like ``layout_of`` or else like the signal."""
    layout = ops.has_freq_innermost(signal if layout_of is None else layout_of)
    return call(_Beamform, layout, signal, lengths, weights)


def correlate(signal: Tensor, beams: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Σₜ x conj(y)."""
    return call(_Correlate, signal, lengths, beams)


def spread(beams: Tensor, weights: Tensor, lengths: Tensor | None, signal: Tensor) -> Tensor:
    """Σ w y over the speakers: a beamformer for each channel, with the speakers as microphones."""
    beams, weights = (one_speaker_axis(each, signal, 2) for each in (beams, weights))
    return beamform(beams, weights.transpose(-3, -1).conj(), lengths, layout_of=signal)


def _plus_adjoints(matrices: Tensors) -> list[Tensor]:
    return [each + each.mH for each in matrices]


class _Product(Primitive):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*(each for each in inputs if not isinstance(each, bool)))


class _OuterSums(_Product):
    @staticmethod
    def forward(signal: Tensor, lengths: Tensor | None, *weights: Tensor) -> tuple[Tensor, ...]:
        return tuple(ops.outer_sums(signal, list(weights), lengths))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        signal, lengths, *weights = ctx.saved_tensors
        grad_sums, grad_totals = _halves(grads)
        grad_signal = None
        grad_weights: Sequence[Tensor | None] = [None] * len(weights)
        if ctx.needs_input_grad[0]:
            grad_signal = blended_filter(signal, _plus_adjoints(grad_sums), weights, lengths)
        if any(ctx.needs_input_grad[2:]):
            grad_weights = quadratic_forms(
                signal, grad_sums, grad_totals, lengths, layout_of=weights[0]
            )
        return grad_signal, None, *grad_weights


class _QuadraticForms(_Product):
    @staticmethod
    def forward(
        layout: bool, signal: Tensor, lengths: Tensor | None, *matrices_then_offsets: Tensor
    ) -> tuple[Tensor, ...]:
        return tuple(ops.quadratic_forms(signal, *_halves(matrices_then_offsets), lengths, layout))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        signal, lengths, *rest = ctx.saved_tensors
        grad_signal = None
        grad_rest: Sequence[Tensor | None] = [None] * len(rest)
        if ctx.needs_input_grad[1]:
            grad_signal = blended_filter(signal, _plus_adjoints(_halves(rest)[0]), grads, lengths)
        if any(ctx.needs_input_grad[3:]):
            grad_rest = call(_OuterSums, signal, lengths, *grads)
        return None, grad_signal, None, *grad_rest


class _BlendedFilter(_Product):
    @staticmethod
    def forward(signal: Tensor, lengths: Tensor | None, *matrices_then_weights: Tensor) -> Tensor:
        return ops.blended_filter(signal, *_halves(matrices_then_weights), lengths)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        """Re(gᴴ A x) is a quadratic form in the stacked (g, x), with A as its upper right block."""
        signal, lengths, *rest = ctx.saved_tensors
        matrices, weights = _halves(rest)
        size, stacked = signal.shape[-3], torch.cat([grad, signal], dim=-3)
        grad_signal = blended_filter(grad, [each.mH for each in matrices], weights, lengths)
        sums, totals = outer_sums(stacked, weights, lengths)
        blocks = [torch.nn.functional.pad(each, (size, 0, 0, size)) for each in matrices]
        zeros = [torch.zeros_like(each) for each in totals]
        grad_weights = quadratic_forms(stacked, blocks, zeros, lengths)
        return grad_signal, None, *(each[..., :size, size:] for each in sums), *grad_weights


class _Beamform(_Product):
    @staticmethod
    def forward(layout: bool, signal: Tensor, lengths: Tensor | None, weights: Tensor) -> Tensor:
        return ops.beamform(signal, weights, lengths, layout)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        signal, lengths, weights = ctx.saved_tensors
        grad_signal = spread(grad, weights, lengths, signal) if ctx.needs_input_grad[1] else None
        grad_weights = correlate(signal, grad, lengths) if ctx.needs_input_grad[3] else None
        return None, grad_signal, None, grad_weights


class _Correlate(_Product):
    @staticmethod
    def forward(signal: Tensor, lengths: Tensor | None, beams: Tensor) -> Tensor:
        return ops.correlate(signal, beams, lengths)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        signal, lengths, beams = ctx.saved_tensors
        grad_signal = spread(beams, grad, lengths, signal) if ctx.needs_input_grad[0] else None
        grad_beams = beamform(signal, grad, lengths) if ctx.needs_input_grad[2] else None
        return grad_signal, None, grad_beams
