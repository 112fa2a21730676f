"""The Numba back end. Each function fills the outputs that follow the primitive's arguments."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_rtf.kernels import perturbation
from torch_rtf.kernels.cacg import LEAST_LOG_RATIO
from torch_rtf.kernels.cpu import (
    beams,
    cacg,
    cholesky,
    eigenpair,
    forms,
    outer,
    pooled,
    projection,
    strips,
)
from torch_rtf.kernels.cpu import eigenpair_gradients as gradients
from torch_rtf.kernels.cpu.fourier import analyse as analyse
from torch_rtf.kernels.cpu.fourier import synthesise as synthesise
from torch_rtf.kernels.cpu.lanes import WIDTH
from torch_rtf.kernels.cpu.launch import Loop
from torch_rtf.numerics import negligible_power, negligible_weight

# Transpositions, by the number of axes that a tensor has after its batch axes.
_FIRST_TO_LAST = {0: (0,), 1: (1, 0), 2: (1, 2, 0)}
_THIRD_TO_LAST = {1: (0, 1, 2), 2: (0, 1, 3, 2), 3: (0, 1, 3, 4, 2)}


def _groups(count: int) -> int:
    return -(-count // WIDTH)


def _by_item(tensor: Tensor, item_axes: int, axes: int) -> np.ndarray:
    """``(item, speaker, ..., freq)``. ``axes`` counts the tensor's axes from ``freq`` on."""
    array = tensor.numpy(force=True)
    items, speakers = math.prod(array.shape[:item_axes]), math.prod(array.shape[item_axes:-axes])
    return array.reshape(items, speakers, *array.shape[-axes:]).transpose(_THIRD_TO_LAST[axes])


class _Pass:
    """One pass over a signal. Views tensors as ``(item, speaker or channel, ..., freq)`` arrays."""

    def __init__(self, signal: Tensor, lengths: Tensor | None) -> None:
        *leading, self.channels, bins, frames = signal.shape
        self._items = math.prod(leading)
        self._speaker_axis = len(leading)
        self._units = self._items * _groups(bins)
        self.signal = self.view(signal, 2)
        if lengths is None:
            self.lengths = np.full(self._items, frames, np.int64)
        else:
            self.lengths = lengths.numpy().flatten()
            if self.lengths.min() < 0 or self.lengths.max() > frames:
                raise ValueError(
                    f"lengths runs from {self.lengths.min()} to {self.lengths.max()}, but there "
                    f"are {frames} frames. If it counts samples, convert it with STFT.frames."
                )

    def view(self, tensor: Tensor, axes: int) -> np.ndarray:
        return _by_item(tensor, self._speaker_axis, axes)

    def views(self, tensors: Sequence[Tensor], axes: int) -> tuple[np.ndarray, ...]:
        return tuple(self.view(tensor, axes) for tensor in tensors)

    def size(self, work_per_sample: int) -> tuple[int, int]:
        """Units and work. Moving a sample costs about eight multiply-adds."""
        return self._units, self.signal.size * (8 + work_per_sample)

    def size_in_strips(self, work_per_sample: int) -> tuple[int, int]:
        count = -(-_groups(self.signal.shape[3]) // strips.GROUPS)
        return self._items * count, self.size(work_per_sample)[1]

    def sum_over_bins(self, out: Tensor, loop: Callable[[np.ndarray, np.ndarray], None]) -> None:
        """``loop`` takes ``strips.own_lanes`` and fills each strip's share of ``out``."""
        totals = self.view(out, 1)
        shares = np.empty((self.size_in_strips(0)[0], *totals.shape[1:]), totals.dtype)
        loop(strips.own_lanes(self.signal.shape[3], totals.dtype), shares)
        shares.reshape(self._items, -1, *totals.shape[1:]).sum(1, out=totals)


def _batch_last(tensor: Tensor, axes: int) -> np.ndarray:
    array = tensor.numpy(force=True)
    return array.reshape(-1, *array.shape[array.ndim - axes :]).transpose(_FIRST_TO_LAST[axes])


def outer_sums(signal: Tensor, weights: list[Tensor], lengths: Tensor | None, *out: Tensor) -> None:
    run, count = _Pass(signal, lengths), len(weights)
    masks = run.views(weights, 2)
    sums = run.views(out[:count], 3)
    totals = run.views(out[count:], 1)
    size = run.size(2 * count * masks[0].shape[1] * run.channels)
    outer.outer_sums(*size, run.signal, masks, run.lengths, sums, totals)


def quadratic_forms(
    signal: Tensor,
    matrices: list[Tensor],
    offsets: list[Tensor],
    lengths: Tensor | None,
    freq_innermost: bool,
    *out: Tensor,
) -> None:
    run = _Pass(signal, lengths)
    squares, results = run.views(matrices, 3), run.views(out, 2)
    size = run.size(2 * len(out) * results[0].shape[1] * run.channels)
    forms.quadratic_forms(*size, run.signal, squares, run.views(offsets, 1), run.lengths, results)


def blended_filter(
    signal: Tensor,
    matrices: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None,
    out: Tensor,
) -> None:
    run = _Pass(signal, lengths)
    squares, masks = run.views(matrices, 3), run.views(weights, 2)
    size = run.size(4 * len(masks) * masks[0].shape[1] * run.channels)
    forms.blended_filter(*size, run.signal, squares, masks, run.lengths, run.view(out, 2))


def beamform(
    signal: Tensor, weights: Tensor, lengths: Tensor | None, freq_innermost: bool, out: Tensor
) -> None:
    run = _Pass(signal, lengths)
    result = run.view(out, 2)
    size = run.size(4 * result.shape[1])
    beams.beamform(*size, run.signal, run.view(weights, 2), run.lengths, result)


def correlate(signal: Tensor, outputs: Tensor, lengths: Tensor | None, out: Tensor) -> None:
    run = _Pass(signal, lengths)
    result = run.view(out, 2)
    size = run.size(4 * result.shape[1])
    beams.correlate(*size, run.signal, run.view(outputs, 2), run.lengths, result)


def pooled_powers(signal: Tensor, weights: Tensor, out: Tensor) -> None:
    run = _Pass(signal, None)
    size = run.size_in_strips(4 * out.shape[-2])
    run.sum_over_bins(out, partial(pooled.powers, *size, run.signal, run.view(weights, 2)))


def pooled_sums(signal: Tensor, weights: Tensor, out: Tensor) -> None:
    run = _Pass(signal, None)
    size = run.size_in_strips((2 + weights.shape[-2]) * run.channels)
    pooled.sums(*size, run.signal, run.view(weights, 1), run.view(out, 3))


def pooled_forms(signal: Tensor, matrices: Tensor, out: Tensor) -> None:
    run = _Pass(signal, None)
    size = run.size_in_strips((2 + out.shape[-2]) * run.channels)
    run.sum_over_bins(out, partial(pooled.forms, *size, run.signal, run.view(matrices, 3)))


def _project(loop: Loop, tensors: Sequence[Tensor], loading: float, out: Sequence[Tensor]) -> None:
    *leading, sources, bins, size, _ = tensors[0].shape
    items = math.prod(leading)

    def views(group: Sequence[Tensor], matrices: int) -> list[np.ndarray]:
        return [
            _by_item(each, len(leading), 3 if index < matrices else 2)
            for index, each in enumerate(group)
        ]

    work = items * bins * sources * size**2 * (40 + 4 * size)
    limits = loading, *_limits(tensors[0])
    loop(items * _groups(bins), work, *views(tensors, 2), limits, *views(out, len(out) - 1))


def projection_sweep(
    weighted: Tensor, psd: Tensor, weights: Tensor, loading: float, out: Tensor
) -> None:
    _project(projection.sweep, (weighted, psd, weights), loading, [out])


def projection_gradients(*arguments: Any) -> None:
    _project(projection.gradients, arguments[:5], arguments[5], arguments[6:])


def _cacg_job(run: _Pass, matrices: Tensor, by_frame: Tensor, by_bin: Tensor) -> tuple[Any, ...]:
    limits = torch.finfo(by_bin.dtype).eps, math.exp(LEAST_LOG_RATIO / run.channels)
    size = run.size_in_strips(2 * by_bin.shape[-2] * (run.channels + 4))
    return *size, run.signal, run.view(matrices, 3), *run.views([by_frame, by_bin], 1), limits


def cacg_statistics(
    directions: Tensor, matrices: Tensor, by_frame: Tensor, by_bin: Tensor, *out: Tensor
) -> None:
    run = _Pass(directions, None)
    job = _cacg_job(run, matrices, by_frame, by_bin)
    sums, totals = run.view(out[0], 3), run.view(out[2], 1)
    run.sum_over_bins(out[1], lambda own, part: cacg.statistics(*job, own, sums, part, totals))


def cacg_posteriors(
    directions: Tensor, matrices: Tensor, by_frame: Tensor, by_bin: Tensor, *out: Tensor
) -> None:
    run = _Pass(directions, None)
    cacg.posteriors(*_cacg_job(run, matrices, by_frame, by_bin), *run.views(out, 2))


def _matrix_job(matrices: Tensor, work_per_row: int) -> tuple[int, int]:
    size = matrices.shape[-1]
    count = matrices.numel() // size**2
    return _groups(count), count * size * work_per_row


def _limits(like: Tensor) -> tuple[float, float]:
    return torch.finfo(like.dtype).eps, negligible_power(like.dtype)


def hermitian_solve(matrices: Tensor, right: Tensor, out: Tensor) -> None:
    size, columns = right.shape[-2:]
    cholesky.hermitian_solve(
        *_matrix_job(matrices, size * (20 + size + 4 * columns)),
        _batch_last(matrices, 2),
        _batch_last(right, 2),
        torch.finfo(out.dtype).eps,
        _batch_last(out, 2),
    )


def cholesky_diagonal(matrices: Tensor, out: Tensor) -> None:
    job = _matrix_job(matrices, out.shape[-1] * (20 + out.shape[-1]))
    epsilon = torch.finfo(out.dtype).eps
    cholesky.cholesky_diagonal(*job, _batch_last(matrices, 2), epsilon, _batch_last(out, 1))


def principal_eigenpair(
    matrices: Tensor,
    psd_n: Tensor,
    totals: list[Tensor],
    loading: float,
    reference: int,
    *out: Tensor,
) -> None:
    size = matrices.shape[-1]
    results = list(map(_batch_last, out, (0, 0, 0, 1, 1, 1, 1)))
    skipped = np.zeros(len(results[0]), results[0].dtype)
    for total in totals:
        skipped[_batch_last(total, 0) < negligible_weight(total.dtype)] = 1
    eigenpair.principal_eigenpair(
        *_matrix_job(matrices, 600 + 40 * size + 10 * size**2),
        _batch_last(matrices, 2),
        _batch_last(psd_n, 2),
        skipped,
        loading,
        reference,
        *_limits(matrices),
        *results,
    )


def eigenpair_gradients(
    saved: list[Tensor], grads: list[Tensor | None], loading: float, reference: int, *out: Tensor
) -> None:
    size = saved[0].shape[-1]
    arrays = list(map(_batch_last, saved, (2, 2, 0, 0, 1, 1)))
    likes = [arrays[2]] + [arrays[4]] * 4
    gradients.eigenpair_gradients(
        *_matrix_job(saved[0], size * (100 + size)),
        *arrays,
        *(
            np.zeros(like.shape, like.dtype) if grad is None else _batch_last(grad, like.ndim - 1)
            for grad, like in zip(grads, likes, strict=True)
        ),
        loading,
        reference,
        perturbation.NARROW_GAP,
        perturbation.CLOSED_GAP,
        *_limits(saved[0]),
        *map(_batch_last, out, (2, 2)),
    )
