"""Moving lanes between NumPy arrays of any strides, registers and scratch arrays.

Lanes run along an array's last axis. Those past its end repeat its last entry: they compute the
same result and write it to the same place, so no loop needs a separate tail.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from torch_rtf.kernels.cpu.lanes import WIDTH, Lanes, split

#: Neighbouring elements that ``read_runs`` and ``write_runs`` move for each lane.
RUN = 8
_CACHE_LINE = 64


def _lanes_of(array: Any) -> Lanes:
    return array.dtype if isinstance(array.dtype, Lanes) else Lanes(array.dtype)


@intrinsic
def zero(context: Any, like: Any) -> Any:
    """Lanes of zeros with the dtype of the array ``like``."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return _lanes_of(like)(like), lower


def _array_of_lanes(like: Any, shape: Any, memory: Callable[..., tuple[Any, Any]]) -> Any:
    """``memory`` gives the data and their owner, from the array ``like`` and the size in bytes."""
    kind = types.Array(_lanes_of(like), len(shape), "C")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = context.get_data_type(kind.dtype)
        extents = cgutils.unpack_tuple(builder, values[1])
        strides = [cgutils.intp_t(context.get_abi_sizeof(element))]
        for extent in reversed(extents):
            strides.insert(0, builder.mul(strides[0], extent))
        data, owner = memory(context, builder, values[0], strides[0])
        array = context.make_array(kind)(context, builder)
        data = builder.bitcast(data, element.as_pointer())
        populate_array(array, data, extents, strides[1:], strides[-1], owner)
        return array._getvalue()

    return kind(like, types.UniTuple(types.intp, len(shape))), lower


@intrinsic
def scratch(context: Any, like: Any, shape: Any) -> Any:
    """A zeroed array whose elements are lanes with the dtype of the array ``like``."""

    def allocate(context: Any, builder: Any, _: Any, size: Any) -> tuple[Any, Any]:
        owner = context.nrt.meminfo_alloc_aligned(builder, size, _CACHE_LINE)
        data = context.nrt.meminfo_data(builder, owner)
        cgutils.memset(builder, data, size, 0)
        return data, owner

    return _array_of_lanes(like, shape, allocate)


@intrinsic
def lanes_in(context: Any, array: Any, shape: Any) -> Any:
    """Like ``scratch``, but in the memory of a dense array that is aligned to a cache line."""

    def borrow(context: Any, builder: Any, value: Any, _: Any) -> tuple[Any, Any]:
        return context.make_array(array)(context, builder, value).data, None

    return _array_of_lanes(array, shape, borrow)


class _Location:
    """Where the lanes that start at ``array[index]`` lie in memory."""

    def __init__(
        self, context: Any, builder: Any, kind: Any, array: Any, index: Any, is_dense: Any
    ) -> None:
        array = context.make_array(kind)(context, builder, array)
        index, shape, strides = (
            cgutils.unpack_tuple(builder, value) for value in (index, array.shape, array.strides)
        )
        self.builder = builder
        self.parts = 1 + Lanes(kind.dtype).is_complex
        self.number = context.get_value_type(Lanes(kind.dtype).part)
        # An element moves as one unit, in one instruction, whether real or complex.
        self.element = ir.IntType(kind.dtype.bitwidth)
        self.elements = ir.VectorType(self.element, WIDTH)
        self.numbers = ir.VectorType(self.number, WIDTH * self.parts)
        self.start = builder.bitcast(array.data, cgutils.voidptr_t)
        for position, stride in zip(index, strides, strict=True):
            self.start = builder.gep(self.start, [builder.mul(position, stride)])
        self.stride = strides[-1]
        self.last = builder.sub(builder.sub(shape[-1], index[-1]), cgutils.intp_t(1))
        found_dense = builder.and_(
            builder.icmp_signed("==", self.stride, cgutils.intp_t(kind.dtype.bitwidth // 8)),
            builder.icmp_signed(">=", self.last, cgutils.intp_t(WIDTH - 1)),
        )
        self.is_dense = builder.or_(is_dense, found_dense)

    def whole(self) -> Any:
        return self.builder.bitcast(self.start, self.numbers.as_pointer())

    def lane(self, lane: int) -> Any:
        builder, position = self.builder, cgutils.intp_t(lane)
        position = builder.select(
            builder.icmp_signed("<", position, self.last), position, self.last
        )
        address = builder.gep(self.start, [builder.mul(position, self.stride)])
        return builder.bitcast(address, self.element.as_pointer())

    def runs(self, row: int) -> list[Any]:
        """Where the runs of lanes ``row`` and ``row + RUN`` begin."""
        kind = ir.VectorType(self.number, RUN * self.parts).as_pointer()
        return [self.builder.bitcast(self.lane(lane), kind) for lane in range(row, WIDTH, RUN)]


def _shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    mask = ir.VectorType(cgutils.int32_t, len(order))(list(order))
    return builder.shuffle_vector(first, second, mask)


def _to_lanes(builder: Any, numbers: Any) -> Any:
    count = numbers.type.count
    orders = (range(part, count, count // WIDTH) for part in range(count // WIDTH))
    return cgutils.pack_array(builder, [_shuffle(builder, numbers, numbers, o) for o in orders])


def _interleave(builder: Any, lanes: Any) -> Any:
    parts = split(builder, lanes)
    order = [part * WIDTH + lane for lane in range(WIDTH) for part in range(len(parts))]
    return _shuffle(builder, parts[0], parts[-1], order)


def _transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Transposes each square of ``RUN`` elements in ``RUN`` vectors, by perfect shuffles."""
    count, half = rows[0].type.count, RUN // 2
    parts = count // WIDTH
    orders = [
        [
            source + (square + start + step) * parts + part
            for square in range(0, WIDTH, RUN)
            for step in range(half)
            for source in (0, count)
            for part in range(parts)
        ]
        for start in (0, half)
    ]
    for _ in range(RUN.bit_length() - 1):
        rows = [_shuffle(builder, rows[i], rows[i + half], o) for i in range(half) for o in orders]
    return rows


@intrinsic
def read(context: Any, array: Any, index: Any, is_dense: Any = False) -> Any:
    """Lanes from ``array[index]`` on. ``is_dense`` promises that they all lie side by side."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Location(context, builder, array, *values)
        slot = cgutils.alloca_once(builder, place.numbers)
        with builder.if_else(place.is_dense) as (dense, strided):
            with dense:
                builder.store(builder.load(place.whole(), align=1), slot)
            with strided:
                elements = place.elements(ir.Undefined)
                for lane in range(WIDTH):
                    element = builder.load(place.lane(lane), align=1)
                    elements = builder.insert_element(elements, element, cgutils.int32_t(lane))
                builder.store(builder.bitcast(elements, place.numbers), slot)
        return _to_lanes(builder, builder.load(slot))

    return Lanes(array.dtype)(array, types.UniTuple(types.intp, array.ndim), types.boolean), lower


@intrinsic
def write(context: Any, array: Any, index: Any, value: Any, is_dense: Any = False) -> Any:
    """The reverse of ``read``."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Location(context, builder, array, values[0], values[1], values[3])
        numbers = _interleave(builder, values[2])
        with builder.if_else(place.is_dense) as (dense, strided):
            with dense:
                builder.store(numbers, place.whole(), align=1)
            with strided:
                elements = builder.bitcast(numbers, place.elements)
                for lane in range(WIDTH):
                    element = builder.extract_element(elements, cgutils.int32_t(lane))
                    builder.store(element, place.lane(lane), align=1)
        return context.get_dummy_value()

    index = types.UniTuple(types.intp, array.ndim)
    return types.none(array, index, Lanes(array.dtype), types.boolean), lower


@intrinsic
def read_runs(context: Any, array: Any, index: Any) -> Any:
    """``RUN`` reads at once, for an array whose neighbours in memory lie along another axis."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Location(context, builder, array, values[0], values[1], cgutils.false_bit)
        loaded = [[builder.load(run, align=1) for run in place.runs(row)] for row in range(RUN)]
        rows = [_shuffle(builder, r[0], r[-1], range(place.numbers.count)) for r in loaded]
        steps = [_to_lanes(builder, each) for each in _transpose(builder, rows)]
        return context.make_tuple(builder, signature.return_type, steps)

    index = types.UniTuple(types.intp, array.ndim)
    return types.UniTuple(Lanes(array.dtype), RUN)(array, index), lower


@intrinsic
def write_runs(context: Any, array: Any, index: Any, steps: Any) -> Any:
    """The reverse of ``read_runs``, from a scratch array ``(RUN,)``."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Location(context, builder, array, values[0], values[1], cgutils.false_bit)
        data = context.make_array(steps)(context, builder, values[2]).data
        lanes = [builder.load(builder.gep(data, [cgutils.intp_t(step)])) for step in range(RUN)]
        rows = _transpose(builder, [_interleave(builder, each) for each in lanes])
        size = RUN * place.parts
        for row, numbers in enumerate(rows):
            for piece, run in enumerate(place.runs(row)):
                order = range(piece * size, (piece + 1) * size)
                builder.store(_shuffle(builder, numbers, numbers, order), run, align=1)
        return context.get_dummy_value()

    return types.none(array, types.UniTuple(types.intp, array.ndim), steps), lower


def _prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for_reading_into_second_level = [cgutils.int32_t(each) for each in (0, 2, 1)]
    builder.call(function, [address, *for_reading_into_second_level])


@intrinsic
def prefetch_lanes(context: Any, array: Any, index: Any) -> Any:
    """``prefetch`` for an array of lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = context.make_array(array)(context, builder, values[0])
        indices = cgutils.unpack_tuple(builder, values[1])
        address = cgutils.get_item_pointer(context, builder, array, lanes, indices)
        _prefetch(builder, builder.bitcast(address, cgutils.voidptr_t))
        return context.get_dummy_value()

    return types.none(array, types.UniTuple(types.intp, array.ndim)), lower


@intrinsic
def prefetch(context: Any, array: Any, index: Any, is_dense: Any = False) -> Any:
    """Start moving what ``read`` would into the cache. The index may be out of bounds."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Location(context, builder, array, *values)

        def request(step: Any, count: int) -> None:
            for position in map(cgutils.intp_t, range(count)):
                _prefetch(builder, builder.gep(place.start, [builder.mul(position, step)]))

        with builder.if_else(place.is_dense) as (dense, strided):
            with dense:
                lines = -(-WIDTH * array.dtype.bitwidth // 8 // _CACHE_LINE)
                request(cgutils.intp_t(_CACHE_LINE), lines)
            with strided:
                request(place.stride, WIDTH)
        return context.get_dummy_value()

    return types.none(array, types.UniTuple(types.intp, array.ndim), types.boolean), lower
