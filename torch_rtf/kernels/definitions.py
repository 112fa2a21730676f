"""What each primitive computes, in plain torch: the specification and the route for any device.

A signal is ``(*items, channel, freq, time)``, and ``lengths`` is ``(*items)`` or ``None``. Frames
from an item's length on are never used, whatever they hold, and come out as zeros. Every other
tensor begins with ``(*items, *speakers, freq)``: the speakers, of whom there may be no axis, share
their item's signal. Tensors in a list have one shape. ``freq_innermost`` chooses only how an op
lays its result out in memory.
"""

import torch
from torch import Tensor

from torch_rtf.kernels.perturbation import hermitian_part, is_deaf
from torch_rtf.numerics import is_negligible, load_diagonal, matmul, negligible_weight, zero_padding

# cuSOLVER's workspace grows with the batch, and it fails near 32,000 matrices.
_MATRICES_PER_EIGH = 2048


def _by_bin(signal: Tensor, lengths: Tensor | None) -> Tensor:
    """``(*items, freq, channel, time)``, laid out for BLAS."""
    return zero_padding(signal, lengths).transpose(-3, -2).contiguous()


def one_speaker_axis(tensor: Tensor, signal: Tensor, axes: int) -> Tensor:
    """``axes`` counts the tensor's axes from ``freq`` on."""
    speakers = tensor.shape[signal.ndim - 3 : -axes].numel()
    return tensor.reshape(*signal.shape[:-3], speakers, *tensor.shape[-axes:])


def _each_speaker(tensor: Tensor, signal: Tensor, axes: int) -> tuple[Tensor, ...]:
    return one_speaker_axis(tensor, signal, axes).unbind(-axes - 1)


def outer_sums(signal: Tensor, weights: list[Tensor], lengths: Tensor | None) -> list[Tensor]:
    """Σₜ w x xᴴ for each tensor of weights, followed by Σₜ w for each."""
    x = _by_bin(signal, lengths)
    sums, totals = [], []
    for masks in (zero_padding(each, lengths) for each in weights):
        products = [
            matmul(x * mask.unsqueeze(-2), x.mH) for mask in _each_speaker(masks, signal, 2)
        ]
        sums.append(hermitian_part(torch.stack(products, -4)))
        totals.append(masks.sum(-1))
    return [each.reshape(*totals[0].shape, *each.shape[-2:]) for each in sums] + totals


def quadratic_forms(
    signal: Tensor,
    matrices: list[Tensor],
    offsets: list[Tensor],
    lengths: Tensor | None,
    freq_innermost: bool,
) -> list[Tensor]:
    """Re(xᴴ A x) + b in each frame, for each pair of tensors: the adjoint of ``outer_sums``."""
    x = _by_bin(signal, lengths)
    results = []
    for squares, offset in zip(matrices, offsets, strict=True):
        forms = [
            torch.linalg.vecdot(x, matmul(a, x), dim=-2) for a in _each_speaker(squares, signal, 3)
        ]
        joined = torch.stack(forms, -3).real.reshape(*offset.shape, x.shape[-1])
        results.append(zero_padding(joined + offset.unsqueeze(-1), lengths))
    return results


def blended_filter(
    signal: Tensor, matrices: list[Tensor], weights: list[Tensor], lengths: Tensor | None
) -> Tensor:
    """Σ w A x over all tensors and speakers, shaped like the signal."""
    x = _by_bin(signal, lengths)
    output = torch.zeros_like(x)
    for squares, masks in zip(matrices, weights, strict=True):
        pairs = zip(_each_speaker(squares, signal, 3), _each_speaker(masks, signal, 2), strict=True)
        for matrix, mask in pairs:
            output.addcmul_(matmul(matrix, x), mask.unsqueeze(-2))
    return zero_padding(output.transpose(-3, -2), lengths)


def beamform(
    signal: Tensor, weights: Tensor, lengths: Tensor | None, freq_innermost: bool
) -> Tensor:
    """wᴴ x in each frame, for weights ``(..., freq, channel)``."""
    rows = one_speaker_axis(weights, signal, 2).transpose(-3, -2).conj()
    beams = matmul(rows, _by_bin(signal, lengths)).transpose(-3, -2)
    return zero_padding(beams.reshape(*weights.shape[:-1], signal.shape[-1]), lengths)


def correlate(signal: Tensor, beams: Tensor, lengths: Tensor | None) -> Tensor:
    """Σₜ x conj(y), for beams ``(..., freq, time)``: the adjoint of ``beamform``."""
    y = _by_bin(one_speaker_axis(beams, signal, 2), lengths)
    sums = matmul(y.conj(), _by_bin(signal, lengths).mT).transpose(-3, -2)
    return sums.reshape(*beams.shape[:-1], signal.shape[-3])


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _cholesky(matrices: Tensor) -> Tensor:
    factor, failed = torch.linalg.cholesky_ex(matrices)
    substitute = matrices.abs().sum((-2, -1), keepdim=True).sqrt() * _identity(matrices)
    return factor.where(failed[..., None, None] == 0, substitute)


def hermitian_solve(matrices: Tensor, right: Tensor) -> Tensor:
    """A⁻¹ R for ``(..., size, size)`` and ``(..., size, column)``.

    A is the Hermitian part of the input. Where it is not positive definite, the result is finite
    and otherwise unspecified.
    """
    factor = _cholesky(hermitian_part(matrices))
    halfway = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mH, halfway, upper=True)


def cholesky_diagonal(matrices: Tensor) -> Tensor:
    """``(..., size)``, of the factor that ``hermitian_solve`` uses."""
    return _cholesky(hermitian_part(matrices)).diagonal(0, -2, -1).real


def cholesky_factors(matrices: Tensor) -> list[Tensor]:
    """The lower triangular L with L Lᴴ = A, for positive definite A, and L⁻¹."""
    factor = _cholesky(hermitian_part(matrices))
    return [factor, torch.linalg.solve_triangular(factor, _identity(factor), upper=False)]


def _eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    chunks = matrices.reshape(-1, *matrices.shape[-2:]).split(_MATRICES_PER_EIGH)
    values, vectors = map(torch.cat, zip(*map(torch.linalg.eigh, chunks), strict=True))
    return values.reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)


def principal_eigenpair(
    matrices: Tensor, psd_n: Tensor, totals: list[Tensor], loading: float, reference: int
) -> tuple[Tensor, ...]:
    """Solves A φ = μ B φ for the largest μ, where B is ``load_diagonal`` of ``psd_n``.

    Only the Hermitian parts of the ``(..., size, size)`` inputs count. ``linalg.Eigenpair`` lists
    the results. A pencil is empty where μ, the noise covariance or one of its masks' ``totals`` is
    negligible: then μ is 0 and φ is the unit vector ``reference``. NaN or infinity gives NaN.
    """
    psd_n, gain, is_empty = load_diagonal(hermitian_part(psd_n), loading)
    factor = _cholesky(psd_n)
    halfway = torch.linalg.solve_triangular(factor, hermitian_part(matrices), upper=False)
    whitened = torch.linalg.solve_triangular(factor, halfway.mH, upper=False)
    # eigh would raise for the whole batch, so the NaN goes around it.
    nan_if_broken = 0 * (whitened + factor).abs().amax((-2, -1), keepdim=True)
    values, vectors = _eigh(whitened.where(nan_if_broken == 0, 0))
    top = vectors[..., -1:] + nan_if_broken
    vector = torch.linalg.solve_triangular(factor.mH, top, upper=True)[..., 0]
    steering = (factor * top.mT).sum(-1)

    for total in totals:
        is_empty = is_empty | (total < negligible_weight(total.dtype))
    value = values[..., -1].masked_fill(is_empty, 0) + nan_if_broken[..., 0, 0]
    is_empty = is_negligible(value)
    gap = (value - values[..., -2:][..., 0]) / value
    unit = _identity(psd_n)[reference]
    vector = torch.where(is_empty[..., None], unit, vector)
    column = psd_n[..., reference]
    steering = torch.where(
        is_empty[..., None], (column / column[..., reference, None]).where(unit == 0, 1), steering
    )
    pivot = steering[..., reference, None]
    rtf = steering / pivot.masked_fill(is_deaf(pivot), torch.finfo(pivot.dtype).eps)
    return (
        value.masked_fill(is_empty, 0),
        gap.masked_fill(is_empty, 1),
        gain,
        vector,
        steering,
        rtf.where(unit == 0, 1),
        vector * pivot.conj(),
    )
