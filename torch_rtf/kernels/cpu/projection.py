"""Iterative projection and its gradient, in the notation of ``kernels.projection``.

Arrays are ``(item, source, ..., freq)``. A unit of work is one item's group of bins.
"""

from typing import Any

from torch_rtf.kernels.cpu.cholesky import factorise, load_hermitian_part, solve_lower, solve_upper
from torch_rtf.kernels.cpu.lanes import WIDTH, conj, real, real_dot, sqrt, where
from torch_rtf.kernels.cpu.launch import Loop, helper
from torch_rtf.kernels.cpu.memory import read, scratch, write, zero


@helper
def _place(array: Any, unit: int) -> tuple[int, int]:
    item, group = divmod(unit, -(-array.shape[-1] // WIDTH))
    return item, group * WIDTH


@helper
def _load(vector: Any, array: Any, freq: int) -> None:
    for row in range(len(vector)):
        vector[row] = read(array, (row, freq))


@helper
def _store(rows: Any, array: Any, freq: int) -> None:
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            write(array, (row, column, freq), rows[row, column])


@helper
def _dot(left: Any, right: Any) -> Any:
    total = zero(left)
    for row in range(len(left)):
        total += conj(left[row]) * right[row]
    return total


@helper
def _apply(hermitian: Any, vector: Any, out: Any) -> None:
    for row in range(len(out)):
        total = zero(out)
        for column in range(len(out)):
            total += hermitian[row, column] * vector[column]
        out[row] = total


@helper
def _combine(rows: Any, factors: Any, out: Any) -> None:
    for column in range(len(out)):
        total = zero(out)
        for row in range(len(factors)):
            total += rows[row, column] * factors[row]
        out[column] = total


@helper
def _solve(factor: Any, vector: Any) -> None:
    solve_lower(factor, vector, len(vector))
    solve_upper(factor, vector)


@helper
def _steer(beams: Any, images: Any, k: int, epsilon: float, gram: Any, g: Any, a: Any) -> None:
    """Fills g, a and the factor of Wᴴ R W."""
    for row in range(len(g)):
        g[row] = zero(g) + (row == k) * 1.0
        for column in range(row + 1):
            gram[row, column] = _dot(beams[row], images[column])
    factorise(gram, epsilon)
    _solve(gram, g)
    _combine(images, g, a)


@helper
def _project(weighted: Any, freq: int, a: Any, limits: Any, factor: Any, w: Any) -> Any:
    """Fills w and the factor of V, and returns n."""
    loading, epsilon, negligible = limits
    load_hermitian_part(factor, weighted, freq)
    power = real(zero(a))
    for row in range(len(a)):
        power += real(factor[row, row]) / len(a)
    for row in range(len(a)):
        factor[row, row] += where(power < negligible, 1, power * loading)
        w[row] = a[row]
    factorise(factor, epsilon)
    solve_lower(factor, w, len(w))
    n = 1 / sqrt(real(_dot(w, w)))
    for row in range(len(a)):
        w[row] *= n
    solve_upper(factor, w)
    return n


@Loop
def sweep(
    start: int, stop: int, weighted: Any, psd: Any, weights: Any, limits: Any, updated: Any
) -> None:
    sources, size = weights.shape[1], weights.shape[2]
    mixture, factor = scratch(psd, (size, size)), scratch(psd, (size, size))
    beams, images = scratch(psd, (sources, size)), scratch(psd, (sources, size))
    gram, g, a = scratch(psd, (sources, sources)), scratch(psd, (sources,)), scratch(psd, (size,))
    for unit in range(start, stop):
        item, freq = _place(psd, unit)
        load_hermitian_part(mixture, psd[item, 0], freq)
        for k in range(sources):
            _load(beams[k], weights[item, k], freq)
            _apply(mixture, beams[k], images[k])
        for k in range(sources):
            _steer(beams, images, k, limits[1], gram, g, a)
            _project(weighted[item, k], freq, a, limits, factor, beams[k])
            _apply(mixture, beams[k], images[k])
        _store(beams, updated[item], freq)


@helper
def _add_hermitian_part(matrix: Any, left: Any, right: Any) -> None:
    """Of left rightᴴ."""
    for row in range(len(left)):
        for column in range(len(left)):
            product = left[row] * conj(right[column]) + right[row] * conj(left[column])
            matrix[row, column] += product * 0.5


@helper
def _fill_diagonal(matrix: Any, value: Any) -> None:
    for row in range(len(matrix)):
        for column in range(len(matrix)):
            matrix[row, column] = zero(matrix)
        matrix[row, row] += value


@Loop
def gradients(
    start: int,
    stop: int,
    weighted: Any,
    psd: Any,
    weights: Any,
    updated: Any,
    grad: Any,
    limits: Any,
    grad_weighted: Any,
    grad_psd: Any,
    grad_weights: Any,
) -> None:
    sources, size = weights.shape[1], weights.shape[2]
    squares, rows = scratch(psd, (3, size, size)), scratch(psd, (3, sources, size))
    mixture, factor, grad_mixture = squares[0], squares[1], squares[2]
    beams, images, grads = rows[0], rows[1], rows[2]
    gram, g, h = (
        scratch(psd, (sources, sources)),
        scratch(psd, (sources,)),
        scratch(psd, (sources,)),
    )
    vectors = scratch(psd, (5, size))
    a, w, p, c, work = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    for unit in range(start, stop):
        item, freq = _place(psd, unit)
        load_hermitian_part(mixture, psd[item, 0], freq)
        _fill_diagonal(grad_mixture, zero(psd))
        for k in range(sources):
            _load(grads[k], grad[item, k], freq)
            _load(beams[k], updated[item, k], freq)
            _apply(mixture, beams[k], images[k])
        for k in range(sources - 1, -1, -1):
            _load(beams[k], weights[item, k], freq)
            _apply(mixture, beams[k], images[k])
            _steer(beams, images, k, limits[1], gram, g, a)
            n = _project(weighted[item, k], freq, a, limits, factor, w)
            along = real(_dot(w, grads[k]))
            for row in range(size):
                p[row], grads[k, row] = grads[k, row], zero(p)
            _solve(factor, p)
            trace = real(zero(p))
            for row in range(size):
                c[row] = (p[row] - w[row] * along) * n
                p[row] = w[row] * along * 0.5 - p[row]
                trace += real_dot(w[row], p[row])
            _fill_diagonal(factor, trace * (limits[0] / size))
            _add_hermitian_part(factor, p, w)
            _store(factor, grad_weighted[item, k], freq)

            for source in range(sources):
                h[source] = _dot(images[source], c)
            _solve(gram, h)
            _combine(beams, h, work)
            for row in range(size):
                c[row] -= work[row]
            _combine(beams, g, work)
            _add_hermitian_part(grad_mixture, c, work)
            _apply(mixture, c, work)
            for source in range(sources):
                for row in range(size):
                    grads[source, row] += work[row] * conj(g[source]) - a[row] * conj(h[source])
        _store(grad_mixture, grad_psd[item, 0], freq)
        _store(grads, grad_weights[item], freq)
