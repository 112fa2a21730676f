"""The Numba back end. Each function fills the outputs that follow the primitive's arguments."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torch_rtf.kernels import perturbation
from torch_rtf.kernels.cpu import beams, cholesky, eigenpair, forms, outer
from torch_rtf.kernels.cpu import eigenpair_gradients as gradients
from torch_rtf.kernels.cpu.fourier import analyse as analyse
from torch_rtf.kernels.cpu.fourier import synthesise as synthesise
from torch_rtf.kernels.cpu.lanes import WIDTH
from torch_rtf.numerics import negligible_power, negligible_weight

# Transpositions, by the number of axes that a tensor has after its batch axes.
_FIRST_TO_LAST = {0: (0,), 1: (1, 0), 2: (1, 2, 0)}
_THIRD_TO_LAST = {1: (0, 1, 2), 2: (0, 1, 3, 2), 3: (0, 1, 3, 4, 2)}


def _groups(count: int) -> int:
    return -(-count // WIDTH)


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
        """``axes`` counts the tensor's axes from ``freq`` on."""
        array = tensor.numpy(force=True)
        speakers = math.prod(array.shape[self._speaker_axis : -axes])
        array = array.reshape(self._items, speakers, *array.shape[-axes:])
        return array.transpose(_THIRD_TO_LAST[axes])

    def views(self, tensors: Sequence[Tensor], axes: int) -> tuple[np.ndarray, ...]:
        return tuple(self.view(tensor, axes) for tensor in tensors)

    def size(self, work_per_sample: int) -> tuple[int, int]:
        """Units and work. Moving a sample costs about eight multiply-adds."""
        return self._units, self.signal.size * (8 + work_per_sample)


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
