"""The principal generalised eigenpair, one pencil a lane. The batch is the arrays' last axis.

The whitened matrix is reduced to a real tridiagonal one. Bisection finds its two largest
eigenvalues and inverse iteration the top vector. Every lane takes the same fixed steps, and the
result is backward stable whatever the gaps or the signs of the eigenvalues.
"""

import math
from typing import Any

from torch_rtf.kernels.cpu.cholesky import factorise, load_hermitian_part, solve_lower, solve_upper
from torch_rtf.kernels.cpu.lanes import (
    WIDTH,
    conj,
    real,
    real_dot,
    sqrt,
    squared_magnitude,
    taxicab,
    where,
)
from torch_rtf.kernels.cpu.launch import Loop, helper
from torch_rtf.kernels.cpu.memory import read, scratch, write, zero

_INVERSE_ITERATIONS = 3


@helper
def _whiten(factor: Any, matrix: Any, whitened: Any) -> None:
    """The lower triangle of L⁻¹ A L⁻ᴴ. Overwrites A."""
    size = matrix.shape[0]
    for row in range(size):
        for column in range(size):
            matrix[row, column] = conj(matrix[row, column])
        solve_lower(factor, matrix[row], size)
    for row in range(size):
        for column in range(row + 1):
            whitened[row, column] = conj(matrix[column, row])
        solve_lower(factor, whitened[row], row + 1)
        for column in range(row + 1):
            whitened[row, column] = conj(whitened[row, column])


@helper
def _normalise(matrix: Any, smallest: float) -> Any:
    """Bring the lower triangle to a size of 1, so that squares are safe. Returns the old size."""
    size = real(zero(matrix))
    for row in range(matrix.shape[0]):
        for column in range(row + 1):
            size += taxicab(matrix[row, column])
    inverse = where(size < smallest, 0, 1 / size)
    for row in range(matrix.shape[0]):
        for column in range(row + 1):
            matrix[row, column] *= inverse
    return size


@helper
def _reflect(matrix: Any, step: int, update: Any) -> None:
    """Apply I - v vᴴ to both sides of the block after ``step``; v lies in that row's upper part."""
    size = matrix.shape[0]
    for row in range(step + 1, size):
        value = matrix[step, row] * real(matrix[row, row])
        for column in range(step + 1, row):
            value += matrix[row, column] * matrix[step, column]
            update[column] += conj(matrix[row, column]) * matrix[step, row]
        update[row] = value
    overlap = real(zero(matrix))
    for row in range(step + 1, size):
        overlap += real_dot(matrix[step, row], update[row])
    for row in range(step + 1, size):
        update[row] -= matrix[step, row] * (overlap * 0.5)
        v, p = matrix[step, row], update[row]
        for column in range(step + 1, row + 1):
            matrix[row, column] -= v * conj(update[column]) + p * conj(matrix[step, column])


@helper
def _tridiagonalise(matrix: Any, phases: Any, bands: Any, update: Any, epsilon: float) -> None:
    """Householder reduction. The reflectors go to the upper triangle.

    ``bands`` receives the diagonal and, shifted by one, the subdiagonal, which ``phases`` turn
    real and positive.
    """
    size = matrix.shape[0]
    phases[0] = zero(matrix) + 1
    for step in range(size - 1):
        energy = zero(bands)
        for row in range(step + 1, size):
            energy += squared_magnitude(matrix[row, step])
        norm, head = sqrt(energy), matrix[step + 1, step]
        head_size = sqrt(squared_magnitude(head))
        phase = where(head_size < epsilon**2.5, 1, head / head_size)
        gain = where(norm < epsilon**1.5, 0, 1 / sqrt(norm * (norm + head_size)))
        matrix[step + 1, step] = head + phase * norm
        for row in range(step + 1, size):
            matrix[step, row] = matrix[row, step] * gain
        _reflect(matrix, step, update)
        phases[step + 1] = phases[step] * phase * -1
        bands[1, step + 1] = norm + epsilon**2
    for row in range(size):
        bands[0, row] = real(matrix[row, row])


@helper
def _two_largest_eigenvalues(bands: Any, epsilon: float) -> Any:
    """Upper bounds, tight to rounding, by Sturm counts. Each search hides the other's waits."""
    size = bands.shape[1]
    width = zero(bands)
    for row in range(size):
        reach = taxicab(bands[0, row]) + bands[1, row] + bands[1, min(row + 1, size - 1)]
        width = where(reach < width, width, reach)
    first = second = width
    for _ in range(2 - int(math.log2(epsilon))):
        first_trial, second_trial = first - width, second - width
        first_pivot = second_pivot = zero(bands) + 1
        above_first = above_second = zero(bands)
        for row in range(size):
            coupling = bands[1, row] * bands[1, row]
            first_pivot = first_trial - bands[0, row] - coupling / first_pivot
            second_pivot = second_trial - bands[0, row] - coupling / second_pivot
            above_first = where(first_pivot < 0, above_first + 1, above_first)
            above_second = where(second_pivot < 0, above_second + 1, above_second)
        first = where(above_first > 0, first, first_trial)
        second = where(above_second > min(1, size - 1), second, second_trial)
        width *= 0.5
    return first, second, width


@helper
def _top_vector(bands: Any, shift: Any, vector: Any, inverse_pivots: Any, epsilon: float) -> None:
    """Inverse iteration from just above the spectrum.

    The subdiagonal is positive, so the top vector is too: a start of ones cannot miss it, and no
    step subtracts.
    """
    size = bands.shape[1]
    inverse = zero(bands)
    for row in range(size):
        pivot = shift - bands[0, row] - bands[1, row] * bands[1, row] * inverse
        inverse = inverse_pivots[row] = 1 / where(pivot < epsilon**2, epsilon**2, pivot)
        vector[row] = zero(bands) + 1
    for _ in range(_INVERSE_ITERATIONS):
        for row in range(1, size):
            vector[row] += bands[1, row] * inverse_pivots[row - 1] * vector[row - 1]
        carried = energy = zero(bands)
        for row in range(size - 1, -1, -1):
            vector[row] = (vector[row] + carried) * inverse_pivots[row]
            carried = bands[1, row] * vector[row]
            energy += vector[row] * vector[row]
        gain = 1 / sqrt(energy)
        for row in range(size):
            vector[row] *= gain


@helper
def _undo_reflections(matrix: Any, vector: Any) -> None:
    size = matrix.shape[0]
    for step in range(size - 2, -1, -1):
        overlap = zero(matrix)
        for row in range(step + 1, size):
            overlap += conj(matrix[step, row]) * vector[row]
        for row in range(step + 1, size):
            vector[row] -= matrix[step, row] * overlap


@helper
def load_noise(noise: Any, psd_n: Any, first: int, loading: float, negligible: float) -> Any:
    """``load_diagonal`` on lanes. Returns the gain."""
    size = noise.shape[0]
    load_hermitian_part(noise, psd_n, first)
    power = real(zero(noise))
    for row in range(size):
        power += real(noise[row, row]) * (1 / size)
    gain = where(power < negligible, 0, 1 / power)
    for row in range(size):
        for column in range(size):
            noise[row, column] *= gain
        noise[row, row] += where(power < negligible, 1, power * gain * loading)
    return gain


@helper
def invert_pivot(pivot: Any, epsilon: float, if_deaf: float) -> Any:
    power = squared_magnitude(pivot)
    return where(power < epsilon**2, if_deaf, conj(pivot) / power)


@Loop
def principal_eigenpair(
    start: int,
    stop: int,
    matrices: Any,
    psd_n: Any,
    skipped: Any,
    loading: float,
    reference: int,
    epsilon: float,
    negligible: float,
    values: Any,
    gaps: Any,
    gains: Any,
    vectors: Any,
    steerings: Any,
    rtfs: Any,
    weights: Any,
) -> None:
    size = matrices.shape[0]
    squares, columns = scratch(matrices, (3, size, size)), scratch(matrices, (4, size))
    factor, matrix, whitened = squares[0], squares[1], squares[2]
    phases, vector, steering, fallback_steering = columns[0], columns[1], columns[2], columns[3]
    bands = scratch(values, (2, size))
    positive, inverse_pivots = scratch(values, (size,)), scratch(values, (size,))
    for first in range(start * WIDTH, stop * WIDTH, WIDTH):
        gain = load_noise(factor, psd_n, first, loading, negligible)
        for row in range(size):
            fallback_steering[row] = factor[row, reference] / real(factor[reference, reference])
        factorise(factor, epsilon)

        load_hermitian_part(matrix, matrices, first)
        _whiten(factor, matrix, whitened)
        scale = _normalise(whitened, negligible * epsilon)
        _tridiagonalise(whitened, phases, bands, vector, epsilon)
        top, second, resolution = _two_largest_eigenvalues(bands, epsilon)
        value = (top - resolution) * scale * where(gain > 0, 1 - read(skipped, (first,)), 0)
        is_empty = value < negligible
        write(values, (first,), where(is_empty, 0, value))
        write(gaps, (first,), where(is_empty, 1, (top - second) * scale / value))
        write(gains, (first,), gain)

        _top_vector(bands, top + resolution * 16, positive, inverse_pivots, epsilon)
        for row in range(size):
            vector[row] = phases[row] * positive[row]
        _undo_reflections(whitened, vector)
        for row in range(size):
            entry = vector[row] / real(factor[row, row])
            for column in range(row):
                entry += factor[row, column] * vector[column]
            steering[row] = where(is_empty, fallback_steering[row], entry)
        solve_upper(factor, vector)
        inverse = invert_pivot(steering[reference], epsilon, 1 / epsilon)
        for row in range(size):
            entry = where(is_empty, row == reference, vector[row])
            write(vectors, (row, first), entry)
            write(steerings, (row, first), steering[row])
            write(rtfs, (row, first), steering[row] * inverse)
            write(weights, (row, first), entry * conj(steering[reference]))
        write(rtfs, (reference, first), zero(rtfs) + 1)
