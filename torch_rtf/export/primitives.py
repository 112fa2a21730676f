"""The primitives that inference needs, in real arithmetic that ONNX has operators for.

``kernels.definitions`` specifies each. A complex matrix A + iB is the real [[A, -B], [B, A]] here,
and a vector is its real part above its imaginary part.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_rtf.export.pairs import Pair, product, quotient
from torch_rtf.kernels.definitions import one_speaker_axis
from torch_rtf.numerics import is_negligible, negligible_weight, unit_gain, zero_padding

# The 2²⁰th power leaves 3e-5 of an eigenvector whose eigenvalue is 1e-5 under the top one.
_SQUARINGS = 20


def _by_bin(signal: Pair, lengths: Tensor | None) -> Tensor:
    """``(*items, 1, freq, 2 · channel, time)``"""
    rows = zero_padding(torch.cat([signal.real, signal.imag], -3), lengths)
    return rows.transpose(-3, -2).unsqueeze(-4)


def _as_real(matrices: Pair) -> Tensor:
    top, bottom = [matrices.real, -matrices.imag], [matrices.imag, matrices.real]
    return torch.cat([torch.cat(top, -1), torch.cat(bottom, -1)], -2)


def _hermitian(matrices: Pair) -> Tensor:
    blocks = _as_real(matrices)
    return (blocks + blocks.mT) / 2


def _halves(rows: Tensor, axis: int) -> Pair:
    size = rows.shape[axis] // 2
    return Pair(rows.narrow(axis, 0, size), rows.narrow(axis, size, size))


def _identity(like: Tensor) -> Tensor:
    steps = torch.arange(int(like.shape[-1]), device=like.device)
    return (steps[:, None] == steps).to(like.dtype)


def _outer_sums(signal: Pair, weights: list[Tensor], lengths: Tensor | None) -> list[Any]:
    # A runtime's single-precision sum over time would add twice the kernels' own rounding.
    x, sums, totals = _by_bin(signal, lengths).double(), [], []
    for masks in (zero_padding(each, lengths) for each in weights):
        blocks = (x * one_speaker_axis(masks, signal.real, 2).unsqueeze(-2).double()) @ x.mT
        rows = _halves(blocks.reshape(*masks.shape[:-1], *blocks.shape[-2:]), -2)
        top, bottom = _halves(rows.real, -1), _halves(rows.imag, -1)
        sums.append(
            Pair(top.real + bottom.imag, bottom.real - top.imag).map(Tensor.to, masks.dtype)
        )
        totals.append(masks.sum(-1))
    return [*sums, *totals]


def _quadratic_forms(
    signal: Pair, matrices: list[Pair], offsets: list[Tensor], lengths: Tensor | None, _: bool
) -> list[Tensor]:
    x, results = _by_bin(signal, lengths), []
    for squares, offset in zip(matrices, offsets, strict=True):
        forms = (x * (one_speaker_axis(_as_real(squares), signal.real, 3) @ x)).sum(-2)
        results.append(zero_padding(forms.reshape(*offset.shape, -1) + offset[..., None], lengths))
    return results


def _beamform(signal: Pair, weights: Pair, lengths: Tensor | None, _: bool) -> Pair:
    rows = _as_real(weights.conj().map(Tensor.unsqueeze, -2))
    beams = one_speaker_axis(rows, signal.real, 3) @ _by_bin(signal, lengths)
    return Pair(*beams.reshape(*rows.shape[:-1], beams.shape[-1]).unbind(-2))


def _factors(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Lᵀ and L⁻¹ for A = L Lᵀ, by eliminating one column of [A | I] at a time."""
    rest, rows = torch.cat([matrices, _identity(matrices).expand_as(matrices)], -1), []
    # Rounding must not make a pivot negative.
    least = torch.finfo(matrices.dtype).eps ** 2 * (matrices * _identity(matrices)).amax(
        (-2, -1), True
    )
    for step in range(size := int(matrices.shape[-1])):
        pivot = torch.maximum(rest[..., :1, step : step + 1], least)
        rows.append(row := rest[..., :1, :] / pivot.sqrt())
        if step + 1 < size:
            rest = rest[..., 1:, :] - row[..., step + 1 : size].mT * row
    both = torch.cat(rows, -2)
    return both[..., :size], both[..., size:]


def _hermitian_solve(matrices: Pair, right: Pair) -> Pair:
    inverse = _factors(_hermitian(matrices))[1]
    return _halves(inverse.mT @ (inverse @ torch.cat([right.real, right.imag], -2)), -2)


def _top_eigenvector(matrices: Tensor) -> Tensor:
    """``(..., size, 1)`` with unit norm, or zeros: the largest column of a high power."""
    power, identity = matrices, _identity(matrices)
    tiny = torch.finfo(matrices.dtype).tiny
    for step in range(_SQUARINGS):
        # From a largest entry of 1, two squarings can neither overflow nor vanish.
        if step % 2 == 0:
            power = power / power.abs().amax((-2, -1), True).clamp(min=tiny)
        power = power @ power
    largest = (power * identity).sum(-1).argmax(-1)
    column = power @ identity[largest].unsqueeze(-1)
    return column / (column * column).sum(-2, True).sqrt().clamp(min=tiny)


def _principal_eigenpair(
    matrices: Pair, psd_n: Pair, totals: list[Tensor], loading: float, reference: int
) -> list[Any]:
    """Without the gap, which only derivatives use."""
    noise, speech = _hermitian(psd_n), _hermitian(matrices)
    gain, is_empty = unit_gain((noise * _identity(noise)).sum((-2, -1)) / noise.shape[-1])
    load = (loading + is_empty.to(gain.dtype))[..., None, None]
    noise = noise * gain[..., None, None] + load * _identity(noise)
    upper, inverse = _factors(noise)
    whitened = inverse @ speech @ inverse.mT
    top = _top_eigenvector(whitened)
    value = (top * (whitened @ top)).sum((-2, -1))
    for total in totals:
        is_empty = is_empty | (total < negligible_weight(total.dtype))
    is_empty = (is_empty | is_negligible(value)) & ~value.isnan()

    unit = _identity(noise)[reference]
    column = noise[..., reference] / noise[..., reference, reference, None]
    vector = _halves(torch.where(is_empty[..., None], unit, (inverse.mT @ top)[..., 0]), -1)
    steering = _halves(torch.where(is_empty[..., None], column, (upper.mT @ top)[..., 0]), -1)
    pivot = steering.map(Tensor.narrow, -1, reference, 1)
    eps = torch.finfo(value.dtype).eps
    is_deaf = pivot.power() < eps**2
    rtf = quotient(
        steering, Pair(pivot.real.masked_fill(is_deaf, eps), pivot.imag.masked_fill(is_deaf, 0))
    )
    is_reference = _halves(unit, -1).real > 0
    rtf = Pair(rtf.real.masked_fill(is_reference, 1), rtf.imag.masked_fill(is_reference, 0))
    weights = product(vector, pivot.conj())
    return [value.masked_fill(is_empty, 0), None, gain, vector, steering, rtf, weights]


#: By the name of the op.
PRIMITIVES: dict[str, Callable[..., Any]] = {
    "outer_sums": _outer_sums,
    "quadratic_forms": _quadratic_forms,
    "beamform": _beamform,
    "hermitian_solve": _hermitian_solve,
    "principal_eigenpair": _principal_eigenpair,
}
