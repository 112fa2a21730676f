"""What each primitive computes, in plain torch: the specification and the route for any device.

A signal is ``(item, channel, freq, time)`` and ``lengths`` is ``(item,)`` or ``None``. Frames from
an item's length on are never used, whatever they hold, and come out as zeros. ``weights`` is a
list of ``(item, mask, freq, time)`` tensors, read as if joined along ``mask``.
``freq_innermost`` chooses only how an op lays its result out in memory.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def _zero_padding(signal: Tensor, lengths: Tensor | None) -> Tensor:
    if lengths is None:
        return signal
    frames = torch.arange(signal.shape[-1], device=signal.device)
    return signal.where(frames < lengths[:, None, None, None], 0)


def _by_bin(signal: Tensor, lengths: Tensor | None) -> Tensor:
    """``(item, freq, channel, time)``, laid out for BLAS."""
    return _zero_padding(signal, lengths).transpose(1, 2).contiguous()


def _each_mask(weights: Sequence[Tensor], lengths: Tensor | None) -> list[Tensor]:
    return [mask for masks in weights for mask in _by_bin(masks, lengths).split(1, dim=2)]


def _hermitian_part(matrices: Tensor) -> Tensor:
    return (matrices + matrices.mH) / 2


def _cholesky(matrices: Tensor) -> Tensor:
    factor, failed = torch.linalg.cholesky_ex(_hermitian_part(matrices))
    size = matrices.abs().sum((-2, -1), keepdim=True).sqrt()
    identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
    return factor.where(failed[:, None, None] == 0, size * identity)


def outer_sums(
    signal: Tensor, weights: Sequence[Tensor], lengths: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Σₜ w x xᴴ as ``(item, mask, freq, channel, channel)``, and Σₜ w as ``(item, mask, freq)``."""
    x, masks = _by_bin(signal, lengths), _each_mask(weights, lengths)
    conjugate = x.mH.resolve_conj()
    sums = torch.stack([(x * mask) @ conjugate for mask in masks], dim=1)
    return _hermitian_part(sums), torch.stack([mask.sum((2, 3)) for mask in masks], dim=1)


def cross_sums(left: Tensor, right: Tensor, lengths: Tensor | None) -> Tensor:
    """Σₜ y xᴴ for two signals, as ``(item, freq, left channel, right channel)``."""
    return _by_bin(left, lengths) @ _by_bin(right, lengths).mH


def quadratic_forms(
    signal: Tensor, matrices: Tensor, offsets: Tensor, lengths: Tensor | None, freq_innermost: bool
) -> Tensor:
    """Re(xᴴ A x) + b as ``(item, mask, freq, time)``: the adjoint of ``outer_sums``."""
    x = _by_bin(signal, lengths)
    forms = [torch.linalg.vecdot(x, matrix @ x, dim=2).real for matrix in matrices.unbind(1)]
    return _zero_padding(torch.stack(forms, dim=1) + offsets[..., None], lengths)


def filter_frames(
    signal: Tensor, matrices: Tensor, weights: Sequence[Tensor], lengths: Tensor | None, freq_innermost: bool
) -> Tensor:
    """Σₖ wₖ Aₖ x as ``(item, row, freq, time)``, for matrices ``(item, mask, freq, row, channel)``.

    With no weights there is one matrix, and the result is A x.
    """
    x = _by_bin(signal, lengths)
    output = matrices[:, 0] @ x
    for index, mask in enumerate(_each_mask(weights, lengths)):
        output = output + mask * (matrices[:, index] @ x) if index else mask * output
    return _zero_padding(output.transpose(1, 2), lengths)


def hermitian_solve(matrices: Tensor, right: Tensor) -> Tensor:
    """A⁻¹ R for ``(count, size, size)`` and ``(count, size, column)``.

    A is the Hermitian part of the input. Where it is not positive definite, the result is finite
    and otherwise unspecified.
    """
    factor = _cholesky(matrices)
    halfway = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mH, halfway, upper=True)


def principal_eigenpair(matrices: Tensor, metrics: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For A φ = μ B φ: the largest μ, the next one, φ with φᴴ B φ = 1, and its dual B φ.

    A and B are the Hermitian parts of the ``(count, size, size)`` inputs, and B is treated as in
    ``hermitian_solve``. The phase of φ is arbitrary. At size 1 the next eigenvalue repeats the
    first. A pencil that is not finite gives NaN.
    """
    factor = _cholesky(metrics)
    halfway = torch.linalg.solve_triangular(factor, _hermitian_part(matrices), upper=False)
    whitened = torch.linalg.solve_triangular(factor, halfway.mH, upper=False)
    # eigh would raise for the whole batch, so the NaN goes around it.
    nan_if_broken = 0 * (whitened + factor).abs().amax((1, 2))[:, None]
    values, vectors = torch.linalg.eigh(whitened.where(nan_if_broken[..., None] == 0, 0))
    values, top = values + nan_if_broken, vectors[..., -1:] + nan_if_broken[..., None]
    vector = torch.linalg.solve_triangular(factor.mH, top, upper=True)
    return values[:, -1], values[:, -2:][:, 0], vector[..., 0], (factor @ top)[..., 0]
