"""Complex arithmetic on real and imaginary parts, since ONNX has no complex operators."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


@dataclass
class Pair:
    """A complex tensor."""

    real: Any
    imag: Any

    @staticmethod
    def of(value: Any) -> "Pair":
        """From a pair, a number, or a real or complex tensor."""
        if isinstance(value, Pair):
            return value
        if isinstance(value, Tensor) and not value.is_complex():
            return Pair(value, torch.zeros_like(value))
        return (
            Pair(value.real, value.imag) if isinstance(value, Tensor | complex) else Pair(value, 0)
        )

    def map(self, function: Callable[..., Tensor], *arguments: Any, **options: Any) -> "Pair":
        """The same function of each part."""
        return Pair(*(function(each, *arguments, **options) for each in (self.real, self.imag)))

    def conj(self) -> "Pair":
        return Pair(self.real, -self.imag)

    def power(self) -> Tensor:
        return self.real * self.real + self.imag * self.imag

    def interleaved(self) -> Tensor:
        """As ``torch.view_as_real``."""
        return torch.stack([self.real, self.imag], -1)


def _is_complex(value: Any) -> bool:
    return isinstance(value, Pair | complex)


def product(left: Any, right: Any, times: Callable[[Any, Any], Tensor] = torch.mul) -> Pair:
    """``times`` is any product of real tensors."""
    if not _is_complex(right):
        return left.map(times, right)
    a, b = Pair.of(left), Pair.of(right)
    if not _is_complex(left):
        return b.map(partial(times, left))
    return Pair(
        times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real)
    )


def quotient(left: Any, right: Any) -> Pair:
    if not _is_complex(right):
        return left.map(torch.div, right)
    divisor = Pair.of(right)
    return product(left, divisor.conj()).map(torch.div, divisor.power())


def _sum(left: Any, right: Any, alpha: float = 1) -> Pair:
    a, b = Pair.of(left), Pair.of(right)
    return Pair(a.real + alpha * b.real, a.imag + alpha * b.imag)


def _parts_apart(op: Callable[..., Tensor], *positions: int) -> Callable[..., Any]:
    """For an op that only moves or adds the values at these positions among its arguments."""

    def lowered(*arguments: Any, **options: Any) -> Any:
        if dtype := options.get("dtype"):
            options["dtype"] = dtype.to_real()
        real, imag = list(arguments), list(arguments)
        for index in (each for each in positions if each < len(arguments)):
            if isinstance(values := arguments[index], Sequence):
                real[index] = [Pair.of(each).real for each in values]
                imag[index] = [Pair.of(each).imag for each in values]
            else:
                pair = Pair.of(values)
                real[index], imag[index] = pair.real, pair.imag
        first, second = op(*real, **options), op(*imag, **options)
        return Pair(first, second) if isinstance(first, Tensor) else list(map(Pair, first, second))

    return lowered


def _real_factory(op: Callable[..., Tensor]) -> Callable[..., Pair]:
    """For an op that makes real values, here asked for in a complex dtype."""

    def lowered(*arguments: Any, dtype: torch.dtype | None = None, **options: Any) -> Pair:
        plain = (each.real if isinstance(each, Pair) else each for each in arguments)
        return Pair.of(op(*plain, dtype=dtype and dtype.to_real(), **options))

    return lowered


def _cast(value: Any, dtype: torch.dtype | None = None, **_: Any) -> Any:
    if dtype is None:
        return value
    pair = Pair.of(value).map(Tensor.to, dtype.to_real())
    return pair if dtype.is_complex else pair.real


def _with_diagonal(
    matrices: Tensor, diagonal: Tensor, offset: int = 0, first: int = 0, second: int = 1
) -> Tensor:
    """``diagonal_scatter``, which the exporter cannot translate."""
    if offset or matrices.shape[first] != matrices.shape[second]:
        raise NotImplementedError
    steps = torch.arange(matrices.shape[first], device=matrices.device)
    moved = matrices.movedim((first, second), (-2, -1))
    filled = torch.where(steps[:, None] == steps, diagonal.unsqueeze(-1), moved)
    return filled.movedim((-2, -1), (first, second))


def _polar(size: Any, angle: Tensor) -> Pair:
    return Pair(size * angle.cos(), size * angle.sin())


def _power(base: Pair, exponent: Any) -> Pair:
    if not isinstance(base, Pair) or not isinstance(exponent, int | float):
        raise NotImplementedError
    return _polar(base.power() ** (exponent / 2), exponent * _angle(base))


def _angle(value: Pair) -> Tensor:
    # The real axis holds a spectrum's first and last bins, and the exporter's atan2 differs there.
    on_axis = math.pi * (value.real < 0).to(value.real.dtype)
    return torch.where(value.imag == 0, on_axis, torch.atan2(value.imag, value.real))


def _dft_basis(size: int, like: Tensor) -> Pair:
    """``(size, freq)``. The runtime works it out once, so the file need not hold it."""
    steps = torch.arange(size, device=like.device)
    turns = (steps[:, None] * steps[: size // 2 + 1]) % size
    angles = turns.to(like.dtype) * (-2 * math.pi / size)
    return Pair(angles.cos(), angles.sin().masked_fill(2 * turns == size, 0))


def _rfft(frames: Tensor, axes: list[int], normalisation: int, is_onesided: bool) -> Pair:
    """As a product of matrices, which every runtime has, and at any size."""
    if len(axes) != 1 or not is_onesided:
        raise NotImplementedError
    size = int(frames.shape[axes[0]])
    basis = _dft_basis(size, frames).map(torch.mul, size ** (-normalisation / 2))
    return product(frames.movedim(axes[0], -1), basis, torch.matmul).map(
        Tensor.movedim, -1, axes[0]
    )


def _irfft(spectra: Pair, axes: list[int], normalisation: int, size: int) -> Tensor:
    if len(axes) != 1:
        raise NotImplementedError
    spectra = spectra.map(Tensor.movedim, axes[0], -1)
    bins = torch.arange(size // 2 + 1, device=spectra.real.device)
    # All but the lowest and highest bins stand for their mirror images too.
    counts = 1 + ((bins > 0) & (2 * bins < size)).to(spectra.real.dtype)
    basis = _dft_basis(size, counts).map(torch.mul, counts * size ** (-normalisation / 2))
    return (spectra.real @ basis.real.T + spectra.imag @ basis.imag.T).movedim(-1, axes[0])


# The positions of each op's arguments that may be complex.
_LINEAR = {
    (0,): "alias cat clone cumsum detach diagonal expand flip gather index index_select mean neg "
    "permute repeat roll select slice split split_with_sizes squeeze stack sum t transpose unbind "
    "unfold unsqueeze scalar_tensor",
    (0, 1): "copy select_scatter slice_scatter",
    (0, 2): "constant_pad_nd masked_fill",
    (1, 2): "where",
}
_FACTORIES = "eye new_ones new_zeros ones ones_like zeros zeros_like"

#: Each aten op that takes or gives complex tensors, by name.
COMPLEX_OPS: dict[str, Callable[..., Any]] = {
    **{
        name: _parts_apart(getattr(aten, name), *positions)
        for positions, names in _LINEAR.items()
        for name in names.split()
    },
    **{name: _real_factory(getattr(aten, name)) for name in _FACTORIES.split()},
    "view": _parts_apart(aten.reshape, 0),
    "_unsafe_view": _parts_apart(aten.reshape, 0),
    "diagonal_scatter": _parts_apart(_with_diagonal, 0, 1),
    "_to_copy": _cast,
    "view_as_real": Pair.interleaved,
    "view_as_complex": lambda values: Pair(*values.unbind(-1)),
    "complex": lambda real, imag: Pair(*torch.broadcast_tensors(real, imag)),
    "polar": _polar,
    "_conj": Pair.conj,
    "_conj_physical": Pair.conj,
    "abs": lambda z: z.power().sqrt(),
    "angle": _angle,
    "sgn": lambda z: z.map(torch.div, z.power().sqrt().masked_fill(z.power() == 0, 1)),
    "pow": _power,
    "exp": lambda z: _polar(z.real.exp(), z.imag),
    "sym_size": lambda z, axis: z.real.shape[axis],
    "sym_numel": lambda z: z.real.numel(),
    "add": _sum,
    "sub": lambda left, right, alpha=1: _sum(left, right, -alpha),
    "rsub": lambda right, left, alpha=1: _sum(left, right, -alpha),
    "mul": product,
    "mm": partial(product, times=torch.matmul),
    "bmm": partial(product, times=torch.matmul),
    "div": quotient,
    "reciprocal": partial(quotient, 1.0),
    "_fft_r2c": _rfft,
    "_fft_c2r": _irfft,
}
