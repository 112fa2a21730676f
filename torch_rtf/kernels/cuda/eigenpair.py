"""The principal generalised eigenpair, one pencil a lane. Views are ``(matrix, row, column)``.

Householder steps make the whitened matrix tridiagonal, and Sturm counts at several shifts at once
find its two largest eigenvalues. Inverse iteration from just above the largest gives its vector.
"""

import triton
import triton.language as tl

from torch_rtf.kernels.cuda.cholesky import factorise, load_hermitian_part, solve_lower, solve_upper
from torch_rtf.kernels.cuda.tiles import (
    adjoint,
    apply,
    choose,
    column_of,
    columns,
    conj,
    diagonal,
    entry,
    lanes,
    load_real,
    minus_product,
    only,
    power,
    row_of,
    rows,
    scaled,
    store,
    store_real,
    times,
    total,
)

_SHIFTS = tl.constexpr(8)


@triton.jit
def _tridiagonalise(matrix: tl.tuple, order: tl.tensor, epsilon: tl.constexpr) -> tl.tuple:
    """The diagonal and, shifted down by one, the subdiagonal's squared magnitudes."""
    row = rows(matrix[0].shape[0])
    couplings = tl.zeros_like(diagonal(matrix[0]))
    for step in range(order - 1):
        below = only(column_of(matrix, step), row > step)
        energy, head = total(power(below), 0), row_of(below, step + 1)
        norm, head_size = tl.sqrt(energy), tl.sqrt(power(head))
        phase = choose(head_size < epsilon**2.5, (1.0, 0.0), scaled(head, 1 / head_size))
        gain = tl.where(norm < epsilon**1.5, 0.0, 1 / tl.sqrt(norm * (norm + head_size)))
        v = scaled(choose(row == step + 1, scaled(phase, norm + head_size), below), gain)
        p = apply(matrix, v)
        overlap = total(v[0] * p[0] + v[1] * p[1], 0) * 0.5
        p = p[0] - v[0] * overlap, p[1] - v[1] * overlap
        matrix = minus_product(minus_product(matrix, v, adjoint(p)), p, adjoint(v))
        couplings = tl.where(row == step + 1, energy + epsilon**4, couplings)
    return diagonal(matrix[0]), couplings


@triton.jit
def _two_largest_eigenvalues(
    centres: tl.tensor, couplings: tl.tensor, order: tl.tensor, rounds: tl.constexpr
) -> tl.tuple:
    """Upper bounds for a matrix of Frobenius norm 1, and how far below them the values may lie."""
    steps = (rows(_SHIFTS) + 1).to(centres.dtype)
    rank = tl.minimum(columns(2), order - 1)
    bounds = tl.full((1, 2, centres.shape[2]), 1.125, centres.dtype)
    resolution = tl.full((1, 1, centres.shape[2]), 2.25, centres.dtype)
    for _ in range(rounds):
        resolution /= _SHIFTS
        trials = bounds - steps * resolution
        pivots = tl.full(trials.shape, 1, centres.dtype)
        above = tl.zeros(trials.shape, tl.int32)
        for step in range(order):
            pivots = trials - entry(centres, step) - entry(couplings, step) / pivots
            above += (pivots < 0).to(tl.int32)
        bounds -= total((above <= rank).to(centres.dtype), 0) * resolution
    top = total(tl.where(columns(2) == 0, bounds, 0.0), 1)
    return top, total(tl.where(columns(2) == 1, bounds, 0.0), 1), resolution


@triton.jit
def _top_vector(
    matrix: tl.tuple, shift: tl.tensor, order: tl.tensor, epsilon: tl.constexpr
) -> tl.tuple:
    row = rows(matrix[0].shape[0])
    identity = tl.where(
        (row == columns(matrix[0].shape[0])) & (row < order), 1.0, tl.zeros_like(matrix[0])
    )
    factor = factorise((identity * shift - matrix[0], -matrix[1]), order, epsilon)
    root = solve_lower(factor, (identity, tl.zeros_like(identity)), order)
    # The inverse's largest diagonal entry marks a start that cannot miss the top vector.
    sizes = total(power(root), 0)
    is_largest = sizes == tl.max(sizes, 1, keep_dims=True)
    start = tl.max(tl.where(is_largest, columns(matrix[0].shape[0]), 0), 1, keep_dims=True)
    vector = column_of(root, start)
    for _ in range(3):
        vector = apply(root, _normalised(_apply_adjoint(root, vector)))
    return _normalised(_apply_adjoint(root, vector))


@triton.jit
def _apply_adjoint(matrix: tl.tuple, vector: tl.tuple) -> tl.tuple:
    product = times(matrix, conj(vector))
    return adjoint((total(product[0], 0), total(product[1], 0)))


@triton.jit
def _normalised(vector: tl.tuple) -> tl.tuple:
    return scaled(vector, 1 / tl.sqrt(total(power(vector), 0)))


@triton.jit
def _norm(matrix: tl.tuple, smallest: tl.constexpr) -> tl.tensor:
    """The Frobenius norm, without squaring anything large or small. 0 if it is negligible."""
    size = total(total(tl.abs(matrix[0]) + tl.abs(matrix[1]), 0), 1)
    shrunk = scaled(matrix, tl.where(size < smallest, 0.0, 1 / size))
    return size * tl.sqrt(total(total(power(shrunk), 0), 1))


@triton.jit
def principal_eigenpair(
    count: tl.tensor,
    order: tl.tensor,
    matrices: tl.tuple,
    psd_n: tl.tuple,
    totals: tl.tuple,
    loading: tl.float64,
    reference: tl.tensor,
    out: tl.tuple,
    epsilon: tl.constexpr,
    negligible: tl.constexpr,
    negligible_weight: tl.constexpr,
    rounds: tl.constexpr,
    size: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """``totals`` and the tensors in ``out`` are dense."""
    lane, row = lanes(tl.program_id(0), width), rows(size)
    exists = lane < count
    noise = load_hermitian_part(psd_n, lane, count, order, size)
    level = total(diagonal(noise[0]), 0) / order
    gain = tl.where(level < negligible, 0.0, 1 / level)
    load = tl.where(level < negligible, 1.0, (level * gain * loading).to(level.dtype))
    noise = scaled(noise, gain)
    noise = (
        tl.where((row == columns(size)) & (row < order), noise[0] + load, noise[0]),
        noise[1],
    )
    fallback = column_of(noise, reference)
    fallback = scaled(fallback, 1 / entry(fallback[0], reference))
    factor = factorise(noise, order, epsilon)

    halfway = solve_lower(factor, load_hermitian_part(matrices, lane, count, order, size), order)
    whitened = solve_lower(factor, adjoint(halfway), order)
    norm = _norm(whitened, negligible * epsilon)
    mirrored, half = adjoint(whitened), tl.where(norm == 0, 0.0, 0.5 / norm)
    whitened = (whitened[0] + mirrored[0]) * half, (whitened[1] + mirrored[1]) * half
    centres, couplings = _tridiagonalise(whitened, order, epsilon)
    top, second, resolution = _two_largest_eigenvalues(centres, couplings, order, rounds)

    is_live = gain > 0
    for index in tl.static_range(len(totals)):
        is_live = is_live & ~(load_real(totals[index] + lane, exists) < negligible_weight)
    value = (top - resolution) * norm * is_live.to(norm.dtype)
    is_empty = value < negligible
    store_real(out[0] + lane, tl.where(is_empty, 0.0, value), exists)
    store_real(out[1] + lane, tl.where(is_empty, 1.0, (top - second) * norm / value), exists)
    store_real(out[2] + lane, gain, exists)

    # The margin exceeds the eigenvalue's rounding error, which keeps the shifted matrix definite.
    vector = _top_vector(whitened, top + (16 + 2 * size) * epsilon, order, epsilon)
    unit = (row == reference).to(norm.dtype), 0.0
    steering = choose(is_empty, choose(row == reference, unit, fallback), apply(factor, vector))
    vector = choose(is_empty, unit, solve_upper(factor, vector, order))
    pivot = row_of(steering, reference)
    inverse = scaled(conj(pivot), 1 / power(pivot))
    inverse = choose(power(pivot) < epsilon**2, (1 / epsilon, 0.0), inverse)
    offsets, inside = 2 * (lane * order + row), exists & (row < order)
    store(out[3] + offsets, vector, inside)
    store(out[4] + offsets, steering, inside)
    store(out[5] + offsets, choose(row == reference, unit, times(steering, inverse)), inside)
    store(out[6] + offsets, times(vector, conj(pivot)), inside)
