"""What happens to a tile's sums before they are stored: scale, bias, residual and activation."""

from collections.abc import Callable

from numba_kernels.kernels.elementwise.loop import Stream
from numba_kernels.kernels.tile.sums import Sums
from numba_kernels.simd.bridge import invoke
from numba_kernels.simd.convert import convert, number_as
from numba_kernels.simd.flow import either, repeat, when
from numba_kernels.simd.pointer import Pointer, stack
from numba_kernels.simd.runs import zero_run
from numba_kernels.simd.vector import Vector, at_least, at_most, constant, index
from shapes.target import BLOCK
from shapes.tile.epilogue import EpilogueTypes

RowOffset = Callable[[Vector | int, str], Vector]
"""The offset of a row in "bias", "residual" or "out"."""


def offsets_in(rows: Pointer) -> RowOffset:
    """For a tile whose rows are those of a table."""
    return lambda row, name: getattr(rows[row], name)


def _place(start: Pointer, strides: Pointer, column: int) -> Pointer:
    return start + column % BLOCK + (strides.block_stride * (column // BLOCK) if column >= BLOCK else 0)


def _add(sums: Sums, strip: Pointer, name: str, stored: str, offset: RowOffset) -> None:
    strides, start, columns = getattr(strip.epilogue, name), getattr(strip, name).cast(stored), strip.columns

    def add_all(load: Callable[[Pointer, int], Vector]) -> None:
        for r, column, vector in sums.live():
            vector.value += convert(load(start + offset(r, name), column), sums.dtype)

    def load_part(row: Pointer, column: int) -> Vector:
        return _place(row, strides, column).load(sums.lanes, columns - column)

    with when(strides.present), either(strides.moves) as (moving, single):
        with moving, either(columns.equals(sums.columns)) as (whole, part):
            with whole:
                add_all(lambda row, column: _place(row, strides, column).load(sums.lanes))
            with part:
                add_all(load_part)
        with single:
            add_all(lambda row, column: row.load())


def _scale(sums: Sums, epilogue: Pointer) -> None:
    with when(epilogue.scaled):
        scale = number_as(epilogue.scale, sums.dtype)
        sums.apply(lambda vector: vector * scale)


def _clamp(sums: Sums, epilogue: Pointer) -> None:
    with when(epilogue.clamps):
        low = number_as(epilogue.low, sums.dtype)
        sums.apply(lambda vector: at_least(vector, low))
        with when(epilogue.clamps_above):
            high = number_as(epilogue.high, sums.dtype)
            sums.apply(lambda vector: at_most(vector, high))


def activate_spilled(epilogue: Pointer, memory: Pointer, count: Vector | int) -> None:
    streams = stack(Stream, 2)
    for stream in (streams[0], streams[1]):
        stream.start, stream.row_stride = memory, 0
    invoke(epilogue.loop, streams, index(1), index(count), epilogue.scalars)


def activate(sums: Sums, epilogue: Pointer) -> None:
    with when(epilogue.loop.as_integer()):
        activate_spilled(epilogue, memory := sums.spill(), sums.height * sums.columns)
        sums.reload(memory)


def store_whole(sums: Sums, strip: Pointer, stored: str, offset: RowOffset) -> None:
    start = strip.out.cast(stored)
    places = {
        column: _place(start, strip.epilogue.out, column) for column in range(0, sums.columns, sums.lanes)
    }
    for r, column, vector in sums.live():
        (places[column] + offset(r, "out")).store(vector.value)


def _store(sums: Sums, strip: Pointer, stored: str, offset: RowOffset) -> None:
    strides, start, columns = strip.epilogue.out, strip.out.cast(stored), strip.columns
    last = sums.columns - sums.lanes
    with either(columns.equals(sums.columns)) as (whole, part):
        with whole:
            store_whole(sums, strip, stored, offset)
        with part:
            memory = sums.spill()
            for row in repeat(sums.height):
                source, destination = memory + row * sums.columns, start + offset(row, "out")
                for column in range(0, last, sums.lanes):
                    _place(destination, strides, column).store((source + column).load(sums.lanes))
                _place(destination, strides, last).store((source + last).load(sums.lanes), columns - last)


def clear_spare_lanes(strip: Pointer, stored: str, height: Vector, offset: RowOffset) -> None:
    with when(strip.spare):
        columns, last = strip.columns, (strip.columns - 1) // BLOCK
        first = strip.out.cast(stored) + last * strip.epilogue.out.block_stride + (columns - last * BLOCK)
        with either(strip.spare.equals(BLOCK // 2)) as (half_a_block, other):
            with half_a_block:
                for row in repeat(height):
                    (first + offset(row, "out")).store(constant(0, stored, BLOCK // 2))
            with other:
                for row in repeat(height):
                    zero_run(first + offset(row, "out"), strip.spare)


def is_simple(strip: Pointer, columns: int) -> Vector:
    """Whether `finish_simply` can stand in for `finish`: whole vectors, simple addends and no call."""
    epilogue = strip.epilogue
    bias, residual = epilogue.bias, epilogue.residual
    unusual = (
        (bias.present & bias.by_row) | (residual.present & (residual.moves ^ 1)) | epilogue.loop.as_integer()
    )
    return unusual.equals(0) & strip.columns.equals(columns)


def simple_bias(strip: Pointer, types: EpilogueTypes, lanes: int, vectors: int) -> Pointer:
    """The bias of every row in a simple strip, or zeros."""
    dtype, strides, start = types.sums, strip.epilogue.bias, strip.bias.cast(types.bias)
    memory = stack(dtype, lanes * vectors)
    for column in range(0, lanes * vectors, lanes):
        (memory + column).store(constant(0, dtype, lanes))
        with when(strides.present), either(strides.moves) as (moving, single):
            with moving:
                (memory + column).store(_place(start, strides, column).load(lanes, strip.columns - column))
            with single:
                (memory + column).store(start.load().spread(lanes))
    return memory


def add_simply(sums: Sums, strip: Pointer, types: EpilogueTypes, offset: RowOffset, bias: Pointer) -> None:
    """For simple addends, all of the epilogue that runs in registers."""
    epilogue, residual = strip.epilogue, strip.residual.cast(types.residual)
    _scale(sums, epilogue)
    with when(epilogue.bias.present):
        for _, column, vector in sums.live():
            vector.value += (bias + column).load(sums.lanes)
    with when(epilogue.residual.present):
        for r, column, vector in sums.live():
            place = _place(residual, epilogue.residual, column) + offset(r, "residual")
            vector.value += convert(place.load(sums.lanes), sums.dtype)
    _clamp(sums, epilogue)


def finish_simply(sums: Sums, strip: Pointer, types: EpilogueTypes, offset: RowOffset, bias: Pointer) -> None:
    add_simply(sums, strip, types, offset, bias)
    store_whole(sums, strip, types.out, offset)


def finish(sums: Sums, strip: Pointer, types: EpilogueTypes, offset: RowOffset) -> None:
    """Only the last vector of a row may be partly filled."""
    epilogue = strip.epilogue
    _scale(sums, epilogue)
    _add(sums, strip, "bias", types.bias, offset)
    _add(sums, strip, "residual", types.residual, offset)
    _clamp(sums, epilogue)
    activate(sums, epilogue)
    _store(sums, strip, types.out, offset)
