"""The primitives as ``torch.library`` ops: their outputs, their batching rule and their dispatch.

The ops have no derivatives of their own. ``products`` and ``linalg`` wrap them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_rtf.kernels import definitions
from torch_rtf.kernels.backend import loops_for
from torch_rtf.kernels.pages import request_huge_pages

Outputs = Tensor | tuple[Tensor, ...]

_LIBRARY = torch.library.Library("torch_rtf", "DEF")


def _new_signal(like: Tensor, rows: int, dtype: torch.dtype, freq_innermost: bool) -> Tensor:
    items, _, bins, frames = like.shape
    if not freq_innermost:
        return like.new_empty((items, rows, bins, frames), dtype=dtype)
    strides = (rows * bins * frames, bins * frames, 1, bins)
    return like.new_empty_strided((items, rows, bins, frames), strides, dtype=dtype)


def _expect(tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    """The loops do not check bounds, so nothing else may reach them."""
    if tensor.shape != shape or tensor.dtype != dtype:
        found = f"{tensor.dtype} {tuple(tensor.shape)}"
        raise ValueError(f"A kernel expected {dtype} {tuple(shape)} but got {found}.")


def _expect_signal(signal: Tensor, weights: Sequence[Tensor], lengths: Tensor | None) -> int:
    """Returns the number of masks."""
    items, _, bins, frames = signal.shape
    _expect(signal, signal.shape, signal.dtype.to_complex())
    if lengths is not None:
        _expect(lengths, (items,), torch.int64)
    for masks in weights:
        _expect(masks, (items, masks.shape[1], bins, frames), signal.dtype.to_real())
    return sum(masks.shape[1] for masks in weights)


def _as_tuple(outputs: Outputs) -> tuple[Tensor, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def _fold_vmapped(argument: Any, axis: Any, size: int) -> Any:
    if isinstance(argument, list):
        axes = axis or [None] * len(argument)
        return [_fold_vmapped(*pair, size) for pair in zip(argument, axes, strict=True)]
    if not isinstance(argument, Tensor):
        return argument
    stacked = argument.expand(size, *argument.shape) if axis is None else argument.movedim(axis, 0)
    return stacked.flatten(0, 1)


def _primitive(schema: str) -> Callable[[Callable[..., Outputs]], Callable[..., Any]]:
    """Register an op, given the function that checks its arguments and allocates its outputs."""

    def register(allocate: Callable[..., Outputs]) -> Callable[..., Any]:
        name = allocate.__name__
        definition = getattr(definitions, name)

        def run(*arguments: Any) -> Outputs:
            outputs = allocate(*arguments)
            targets = _as_tuple(outputs)
            if not targets[0].numel():
                return outputs
            request_huge_pages(targets[0])
            if loops := loops_for(name, arguments[0]):
                loops(*arguments, *targets)
                return outputs
            with torch.no_grad(), torch.autocast(targets[0].device.type, enabled=False):
                for target, result in zip(targets, _as_tuple(definition(*arguments)), strict=True):
                    target.copy_(result)
            return outputs

        def run_vmapped(info: Any, axes: Any, *arguments: Any) -> tuple[Outputs, Any]:
            size = info.batch_size
            outputs = op(*_fold_vmapped(list(arguments), axes, size))
            if isinstance(outputs, Tensor):
                return outputs.unflatten(0, (size, -1)), 0
            return tuple(each.unflatten(0, (size, -1)) for each in outputs), (0,) * len(outputs)

        _LIBRARY.define(name + schema)
        _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
        op = getattr(torch.ops.torch_rtf, name).default
        torch.library.register_fake(op, allocate, lib=_LIBRARY)
        torch.library.register_vmap(op, run_vmapped, lib=_LIBRARY)
        return op

    return register


@_primitive("(Tensor signal, Tensor[] weights, Tensor? lengths) -> (Tensor, Tensor)")
def outer_sums(signal: Tensor, weights: list[Tensor], lengths: Tensor | None) -> Outputs:
    items, channels, bins, _ = signal.shape
    shape = (items, _expect_signal(signal, weights, lengths), bins)
    return signal.new_empty((*shape, channels, channels)), weights[0].new_empty(shape)


@_primitive("(Tensor left, Tensor right, Tensor? lengths) -> Tensor")
def cross_sums(left: Tensor, right: Tensor, lengths: Tensor | None) -> Outputs:
    items, channels, bins, frames = right.shape
    _expect_signal(right, [], lengths)
    _expect(left, (items, left.shape[1], bins, frames), right.dtype)
    return right.new_empty((items, bins, left.shape[1], channels))


@_primitive(
    "(Tensor signal, Tensor matrices, Tensor offsets, Tensor? lengths, bool freq_innermost)"
    " -> Tensor"
)
def quadratic_forms(
    signal: Tensor, matrices: Tensor, offsets: Tensor, lengths: Tensor | None, freq_innermost: bool
) -> Outputs:
    items, channels, bins, _ = signal.shape
    count = matrices.shape[1]
    _expect_signal(signal, [], lengths)
    _expect(matrices, (items, count, bins, channels, channels), signal.dtype)
    _expect(offsets, (items, count, bins), signal.dtype.to_real())
    return _new_signal(signal, count, offsets.dtype, freq_innermost)


@_primitive("(Tensor signal, Tensor matrices, Tensor[] weights, Tensor? lengths, bool freq_innermost)"
" -> Tensor")
def filter_frames(
    signal: Tensor, matrices: Tensor, weights: list[Tensor], lengths: Tensor | None, freq_innermost: bool
) -> Outputs:
    items, channels, bins, _ = signal.shape
    count, rows = _expect_signal(signal, weights, lengths) or 1, matrices.shape[3]
    _expect(matrices, (items, count, bins, rows, channels), signal.dtype)
    return _new_signal(signal, rows, signal.dtype, freq_innermost)


@_primitive("(Tensor matrices, Tensor right) -> Tensor")
def hermitian_solve(matrices: Tensor, right: Tensor) -> Outputs:
    count, size, _ = right.shape
    _expect(right, right.shape, right.dtype.to_complex())
    _expect(matrices, (count, size, size), right.dtype)
    return right.new_empty(right.shape)


@_primitive("(Tensor matrices, Tensor metrics) -> (Tensor, Tensor, Tensor, Tensor)")
def principal_eigenpair(matrices: Tensor, metrics: Tensor) -> Outputs:
    count, size, _ = matrices.shape
    _expect(matrices, (count, size, size), matrices.dtype.to_complex())
    _expect(metrics, matrices.shape, matrices.dtype)
    values = (matrices.new_empty(count, dtype=matrices.dtype.to_real()) for _ in range(2))
    return *values, matrices.new_empty((count, size)), matrices.new_empty((count, size))
