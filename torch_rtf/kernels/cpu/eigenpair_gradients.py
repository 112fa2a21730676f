"""The eigenpair's backward pass on lanes. ``kernels.perturbation`` derives and defines it."""

from typing import Any

from torch_rtf.kernels.cpu.cholesky import factorise, load_hermitian_part, solve_lower, solve_upper
from torch_rtf.kernels.cpu.eigenpair import invert_pivot, load_noise
from torch_rtf.kernels.cpu.lanes import WIDTH, conj, real, real_dot, where
from torch_rtf.kernels.cpu.launch import Loop, helper
from torch_rtf.kernels.cpu.memory import read, scratch, write, zero


@helper
def _store_hermitian_outer(array: Any, first: int, left: Any, right: Any, diagonal: Any) -> None:
    for row in range(len(left)):
        for column in range(row + 1):
            value = (left[row] * conj(right[column]) + right[row] * conj(left[column])) * 0.5
            if row == column:
                value = real(value) + diagonal + zero(left)
            write(array, (column, row, first), conj(value))
            write(array, (row, column, first), value)


@Loop
def eigenpair_gradients(
    start: int,
    stop: int,
    matrices: Any,
    psd_n: Any,
    values: Any,
    gaps: Any,
    vectors: Any,
    steerings: Any,
    grad_values: Any,
    grad_vectors: Any,
    grad_steerings: Any,
    grad_rtfs: Any,
    grad_weights: Any,
    loading: float,
    reference: int,
    narrow_gap: float,
    closed_gap: float,
    epsilon: float,
    negligible: float,
    grad_matrices: Any,
    grad_psd_n: Any,
) -> None:
    size = matrices.shape[0]
    squares, columns = scratch(matrices, (2, size, size)), scratch(matrices, (4, size))
    noise, system = squares[0], squares[1]
    vector, steering, pull, push = columns[0], columns[1], columns[2], columns[3]
    for first in range(start * WIDTH, stop * WIDTH, WIDTH):
        gain = load_noise(noise, psd_n, first, loading, negligible)
        load_hermitian_part(system, matrices, first)
        value, gap = read(values, (first,)), read(gaps, (first,))
        is_empty = value < negligible
        unit, gain = where(is_empty, 0, 1 / value), where(is_empty, 0, gain)
        grad_value = where(is_empty, 0, read(grad_values, (first,)))
        closure = where(gap < narrow_gap, 1 - gap / narrow_gap, 0)
        shift = closure * closure * closure * closure * closed_gap
        for row in range(size):
            vector[row], steering[row] = read(vectors, (row, first)), read(steerings, (row, first))
            pull[row], push[row] = (
                read(grad_vectors, (row, first)),
                read(grad_steerings, (row, first)),
            )

        inverse = invert_pivot(steering[reference], epsilon, 0.0)
        for row in range(size):
            grad = read(grad_weights, (row, first))
            pull[row] += grad * steering[reference]
            push[reference] += conj(grad) * vector[row]
            if row != reference:
                grad = read(grad_rtfs, (row, first)) * conj(inverse)
                push[row] += grad
                push[reference] -= conj(steering[row] * inverse) * grad

        along = zero(matrices)
        for row in range(size):
            grad = pull[row]
            for column in range(size):
                grad += noise[row, column] * push[column]
            pull[row] = grad
            along += conj(vector[row]) * grad
        for row in range(size):
            pull[row] -= steering[row] * along
            for column in range(row + 1):
                entry = noise[row, column] * (1 + shift) - system[row, column] * unit
                system[row, column] = entry + steering[row] * conj(steering[column])
        factorise(system, epsilon)
        solve_lower(system, pull, size)
        solve_upper(system, pull)

        trace = zero(values)
        for row in range(size):
            pull[row] = pull[row] * unit + vector[row] * grad_value
            push[row] = (push[row] - pull[row] * value - vector[row] * (real(along) * 0.5)) * gain
            trace += real_dot(vector[row], push[row])
        _store_hermitian_outer(grad_matrices, first, pull, vector, zero(values))
        _store_hermitian_outer(grad_psd_n, first, push, vector, trace * (loading / size))
