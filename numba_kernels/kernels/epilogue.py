"""What happens to a tile's sums before they are stored: scale, bias, residual and activation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from numba_kernels.kernels.elementwise import Stream
from numba_kernels.kernels.formulas import number_as
from numba_kernels.kernels.reorder import zero_run
from numba_kernels.simd.bridge import invoke
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.pointer import Pointer, stack
from numba_kernels.simd.value import Value, at_least, at_most, constant, index
from shapes.target import BLOCK

RowOffset = Callable[[Value | int, str], Value]
"""The offset of a row in "bias", "residual" or "out"."""


def offsets_in(rows: Any) -> RowOffset:
    """For a tile whose rows are those of a table."""
    return lambda row, role: getattr(rows[row], role)


class Sums:
    """A tile in registers, of which the first `height` rows count."""

    def __init__(self, vectors: Sequence[Sequence[Value]], height: Value | int) -> None:
        self.rows = [[Variable(vector) for vector in row] for row in vectors]
        self.height = height
        self.dtype, self.lanes = vectors[0][0].dtype, vectors[0][0].lanes
        self.columns = len(vectors[0]) * self.lanes

    def live(self) -> Iterator[tuple[int, int, Variable]]:
        """(row, first column, vector), each under a test that the row counts."""
        for r, row in enumerate(self.rows):
            with when(self.height > r) if r and isinstance(self.height, Value) else nullcontext():
                for v, vector in enumerate(row):
                    yield r, v * self.lanes, vector

    def set(self, vectors: Sequence[Sequence[Value]]) -> None:
        for variables, values in zip(self.rows, vectors, strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable.value = value

    def apply(self, formula: Callable[[Value], Value]) -> None:
        for row in self.rows:
            for vector in row:
                vector.value = formula(vector.value)

    def spill(self, memory: Pointer | None = None) -> Pointer:
        if memory is None:
            memory = stack(self.dtype, len(self.rows) * self.columns)
        for i, vector in enumerate(vector for row in self.rows for vector in row):
            (memory + i * self.lanes).store(vector.value)
        return memory

    def spill_live(self, memory: Pointer) -> None:
        for r, column, vector in self.live():
            (memory + (r * self.columns + column)).store(vector.value)

    def add_spilled(self, memory: Pointer) -> None:
        for r, column, vector in self.live():
            vector.value += (memory + (r * self.columns + column)).load(self.lanes)

    def reload(self, memory: Pointer) -> None:
        for i, vector in enumerate(vector for row in self.rows for vector in row):
            vector.value = (memory + i * self.lanes).load(self.lanes)


def _place(start: Pointer, steps: Any, column: int) -> Pointer:
    return start + column % BLOCK + (steps.block_step * (column // BLOCK) if column >= BLOCK else 0)


def _add(sums: Sums, strip: Any, role: str, stored: str, offset: RowOffset) -> None:
    steps, start, columns = getattr(strip.epilogue, role), getattr(strip, role).cast(stored), strip.columns

    def add_all(load: Callable[[Pointer, int], Value]) -> None:
        for r, column, vector in sums.live():
            vector.value += convert(load(start + offset(r, role), column), sums.dtype)

    def load_part(row: Pointer, column: int) -> Value:
        return _place(row, steps, column).load(sums.lanes, columns - column)

    with when(steps.present), either(steps.moves) as (moving, single):
        with moving, either(columns.equals(sums.columns)) as (whole, part):
            with whole:
                add_all(lambda row, column: _place(row, steps, column).load(sums.lanes))
            with part:
                add_all(load_part)
        with single:
            add_all(lambda row, column: row.load())


def _scale(sums: Sums, epilogue: Any) -> None:
    with when(epilogue.scaled):
        scale = number_as(epilogue.scale, sums.dtype)
        sums.apply(lambda vector: vector * scale)


def _clamp(sums: Sums, epilogue: Any) -> None:
    with when(epilogue.clamps):
        low = number_as(epilogue.parameters.first, sums.dtype)
        sums.apply(lambda vector: at_least(vector, low))
        with when(epilogue.clamps_above):
            high = number_as(epilogue.parameters.second, sums.dtype)
            sums.apply(lambda vector: at_most(vector, high))


def activate_spilled(epilogue: Any, memory: Pointer, count: Value | int) -> None:
    streams = stack(Stream, 2)
    for stream in (streams[0], streams[1]):
        stream.start, stream.row_step = memory, 0
    invoke(epilogue.activate, streams, index(1), index(count), epilogue.parameters)


def _activate(sums: Sums, epilogue: Any) -> None:
    with when(epilogue.activate.as_integer()):
        activate_spilled(epilogue, memory := sums.spill(), sums.height * sums.columns)
        sums.reload(memory)


def store_whole(sums: Sums, strip: Any, stored: str, offset: RowOffset) -> None:
    start = strip.out.cast(stored)
    places = {
        column: _place(start, strip.epilogue.out, column) for column in range(0, sums.columns, sums.lanes)
    }
    for r, column, vector in sums.live():
        (places[column] + offset(r, "out")).store(vector.value)


def _store(sums: Sums, strip: Any, stored: str, offset: RowOffset) -> None:
    steps, start, columns = strip.epilogue.out, strip.out.cast(stored), strip.columns
    last = sums.columns - sums.lanes
    with either(columns.equals(sums.columns)) as (whole, part):
        with whole:
            store_whole(sums, strip, stored, offset)
        with part:
            memory = sums.spill()
            for row in repeat(sums.height):
                source, target = memory + row * sums.columns, start + offset(row, "out")
                for column in range(0, last, sums.lanes):
                    _place(target, steps, column).store((source + column).load(sums.lanes))
                _place(target, steps, last).store((source + last).load(sums.lanes), columns - last)


def clear_spare_lanes(strip: Any, stored: str, height: Value, offset: RowOffset) -> None:
    with when(strip.spare):
        columns, last = strip.columns, (strip.columns - 1) // BLOCK
        first = strip.out.cast(stored) + last * strip.epilogue.out.block_step + (columns - last * BLOCK)
        with either(strip.spare.equals(BLOCK // 2)) as (half_a_block, other):
            with half_a_block:
                for row in repeat(height):
                    (first + offset(row, "out")).store(constant(0, stored, BLOCK // 2))
            with other:
                for row in repeat(height):
                    zero_run(first + offset(row, "out"), strip.spare)


def has_simple_addends(strip: Any, columns: int) -> Value:
    """Whole vectors, and one bias for all rows."""
    bias, residual = strip.epilogue.bias, strip.epilogue.residual
    unusual = (bias.present & bias.by_row) | (residual.present & (residual.moves ^ 1))
    return unusual.equals(0) & strip.columns.equals(columns)


def is_simple(strip: Any, columns: int) -> Value:
    """Whether `finish_simply` can stand in for `finish`, as it can for most layers of a network."""
    return has_simple_addends(strip, columns) & strip.epilogue.activate.as_integer().equals(0)


def simple_bias(strip: Any, stored: str, dtype: str, lanes: int, vectors: int) -> Pointer:
    """The bias of every row in a simple strip, or zeros."""
    memory, steps, start = stack(dtype, lanes * vectors), strip.epilogue.bias, strip.bias.cast(stored)
    for column in range(0, lanes * vectors, lanes):
        (memory + column).store(constant(0, dtype, lanes))
        with when(steps.present), either(steps.moves) as (moving, single):
            with moving:
                (memory + column).store(_place(start, steps, column).load(lanes, strip.columns - column))
            with single:
                (memory + column).store(start.load().spread(lanes))
    return memory


def add_simply(sums: Sums, strip: Any, stored: str, offset: RowOffset, bias: Pointer) -> None:
    """For simple addends, all of the epilogue that runs in registers."""
    epilogue, residual = strip.epilogue, strip.residual.cast(stored)
    _scale(sums, epilogue)
    with when(epilogue.bias.present):
        for _, column, vector in sums.live():
            vector.value += (bias + column).load(sums.lanes)
    with when(epilogue.residual.present):
        for r, column, vector in sums.live():
            place = _place(residual, epilogue.residual, column) + offset(r, "residual")
            vector.value += convert(place.load(sums.lanes), sums.dtype)
    _clamp(sums, epilogue)


def finish_simply(sums: Sums, strip: Any, stored: str, offset: RowOffset, bias: Pointer) -> None:
    add_simply(sums, strip, stored, offset, bias)
    store_whole(sums, strip, stored, offset)


def finish(sums: Sums, strip: Any, stored: str, offset: RowOffset) -> None:
    """Only the last vector of a row may be partly filled."""
    epilogue = strip.epilogue
    _scale(sums, epilogue)
    _add(sums, strip, "bias", stored, offset)
    _add(sums, strip, "residual", stored, offset)
    _clamp(sums, epilogue)
    _activate(sums, epilogue)
    _store(sums, strip, stored, offset)
