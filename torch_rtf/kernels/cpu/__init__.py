"""The Numba back end. Each function fills the outputs that follow the primitive's arguments."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torch_rtf.kernels.cpu import cholesky, eigenpair, filters, sums
from torch_rtf.kernels.cpu.lanes import WIDTH


def _signal(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True).swapaxes(2, 3)


def _matrices(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True).transpose(0, 1, 3, 4, 2)


def _batch_last(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True).transpose(*range(1, tensor.ndim), 0)


def _valid_frames(lengths: Tensor | None, signal: Tensor) -> np.ndarray:
    items, _, _, frames = signal.shape
    if lengths is None:
        return np.full(items, frames, np.int64)
    counts = lengths.numpy()
    if counts.min() < 0 or counts.max() > frames:
        raise ValueError(
            f"lengths runs from {counts.min()} to {counts.max()}, but there are {frames} frames. "
            "If it counts samples, convert it with STFT.frames."
        )
    return counts


def _groups(count: int) -> int:
    return -(-count // WIDTH)


def _size(signal: Tensor, work_per_sample: int) -> tuple[int, int]:
    """Units and work of a pass over ``signal``; moving a sample costs about six multiply-adds."""
    return signal.shape[0] * _groups(signal.shape[2]), signal.numel() * (6 + work_per_sample)


def outer_sums(
    signal: Tensor, weights: Sequence[Tensor], lengths: Tensor | None, out: Tensor, totals: Tensor
) -> None:
    sums.outer_sums(
        *_size(signal, 2 * out.shape[1] * signal.shape[1]),
        _signal(signal),
        tuple(map(_signal, weights)),
        _valid_frames(lengths, signal),
        _matrices(out),
        totals.numpy(),
    )


def cross_sums(left: Tensor, right: Tensor, lengths: Tensor | None, out: Tensor) -> None:
    sums.cross_sums(
        *_size(right, 4 * left.shape[1]),
        _signal(left),
        _signal(right),
        _valid_frames(lengths, right),
        out.numpy().transpose(0, 2, 3, 1),
    )


def quadratic_forms(
    signal: Tensor,
    matrices: Tensor,
    offsets: Tensor,
    lengths: Tensor | None,
    freq_innermost: bool,
    out: Tensor,
) -> None:
    filters.quadratic_forms(
        *_size(signal, 2 * out.shape[1] * signal.shape[1]),
        _signal(signal),
        _matrices(matrices),
        offsets.numpy(force=True),
        _valid_frames(lengths, signal),
        _signal(out),
    )


def filter_frames(
    signal: Tensor, matrices: Tensor, weights: Sequence[Tensor], lengths: Tensor | None, freq_innermost: bool, out: Tensor
) -> None:
    samples = _signal(signal)
    filters.filter_frames(
        *_size(signal, 4 * matrices.shape[1] * out.shape[1]),
        samples,
        _matrices(matrices),
        tuple(map(_signal, weights)) or (samples.real[:, :0],),
        _valid_frames(lengths, signal),
        _signal(out),
    )


def hermitian_solve(matrices: Tensor, right: Tensor, out: Tensor) -> None:
    count, size, columns = right.shape
    cholesky.hermitian_solve(
        _groups(count),
        matrices.numel() * (20 + size + 4 * columns),
        _batch_last(matrices),
        _batch_last(right),
        torch.finfo(out.dtype).eps,
        _batch_last(out),
    )


def principal_eigenpair(matrices: Tensor, metrics: Tensor, *outputs: Tensor) -> None:
    count, size, _ = matrices.shape
    limits = torch.finfo(matrices.dtype)
    eigenpair.principal_eigenpair(
        _groups(count),
        count * size * (1000 + 40 * size + 10 * size**2),
        _batch_last(matrices),
        _batch_last(metrics),
        limits.eps,
        limits.tiny,
        *map(_batch_last, outputs),
    )
