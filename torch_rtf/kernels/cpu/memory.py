"""Moving lanes between NumPy arrays of any strides, registers and scratch arrays.

Lanes run along an array's last axis. Those past its end repeat its last entry: they compute the
same result and write it to the same place, so no loop needs a separate tail.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from torch_rtf.kernels.cpu.lanes import WIDTH, Lanes, split

_CACHE_LINE = 64


def _lanes_of(array: Any) -> Lanes:
    return array.dtype if isinstance(array.dtype, Lanes) else Lanes(array.dtype)


@intrinsic
def zero(context: Any, like: Any) -> Any:
    """Lanes of zeros with the dtype of the array ``like``."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return _lanes_of(like)(like), lower


@intrinsic
def scratch(context: Any, like: Any, shape: Any) -> Any:
    """A zeroed array whose elements are lanes with the dtype of the array ``like``."""
    kind = types.Array(_lanes_of(like), len(shape), "C")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = context.get_data_type(kind.dtype)
        extents = cgutils.unpack_tuple(builder, values[1])
        strides = [cgutils.intp_t(context.get_abi_sizeof(element))]
        for extent in reversed(extents):
            strides.insert(0, builder.mul(strides[0], extent))
        owner = context.nrt.meminfo_alloc_aligned(builder, strides[0], _CACHE_LINE)
        data = context.nrt.meminfo_data(builder, owner)
        cgutils.memset(builder, data, strides[0], 0)
        array = context.make_array(kind)(context, builder)
        data = builder.bitcast(data, element.as_pointer())
        populate_array(array, data, extents, strides[1:], strides[-1], owner)
        return array._getvalue()

    return kind(like, types.UniTuple(types.intp, len(shape))), lower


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


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(order))(order))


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
        numbers = builder.load(slot)
        orders = (range(part, WIDTH * place.parts, place.parts) for part in range(place.parts))
        parts = [_shuffle(builder, numbers, numbers, list(order)) for order in orders]
        return cgutils.pack_array(builder, parts)

    return Lanes(array.dtype)(array, types.UniTuple(types.intp, array.ndim), types.boolean), lower


@intrinsic
def write(context: Any, array: Any, index: Any, value: Any, is_dense: Any = False) -> Any:
    """The reverse of ``read``."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Location(context, builder, array, values[0], values[1], values[3])
        parts = split(builder, values[2])
        order = [part * WIDTH + lane for lane in range(WIDTH) for part in range(place.parts)]
        numbers = _shuffle(builder, parts[0], parts[-1], order)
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
def prefetch(context: Any, array: Any, index: Any, is_dense: Any = False) -> Any:
    """Start moving what ``read`` would into the cache. The index may be out of bounds."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Location(context, builder, array, *values)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading_into_second_level = [cgutils.int32_t(each) for each in (0, 2, 1)]

        def request(step: Any, count: int) -> None:
            for position in map(cgutils.intp_t, range(count)):
                address = builder.gep(place.start, [builder.mul(position, step)])
                builder.call(function, [address, *for_reading_into_second_level])

        with builder.if_else(place.is_dense) as (dense, strided):
            with dense:
                lines = -(-WIDTH * array.dtype.bitwidth // 8 // _CACHE_LINE)
                request(cgutils.intp_t(_CACHE_LINE), lines)
            with strided:
                request(place.stride, WIDTH)
        return context.get_dummy_value()

    return types.none(array, types.UniTuple(types.intp, array.ndim), types.boolean), lower
