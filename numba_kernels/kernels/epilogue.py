"""What happens to a tile's sums before they are stored: scale, bias, residual and activation."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numba_kernels.kernels.elementwise import Stream
from numba_kernels.kernels.formulas import activator, number_as
from numba_kernels.kernels.reorder import zero_run
from numba_kernels.simd.bridge import invoke
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.pointer import Pointer, stack
from numba_kernels.simd.value import Value, index
from shapes.target import BLOCK

RowOffset = Callable[[Value | int, str], Value]
"""The offset of a row in "bias", "residual" or "out"."""


class Sums:
    """A tile in registers, of which the first `height` rows count."""

    def __init__(self, vectors: Sequence[Sequence[Value]], height: Value) -> None:
        self.rows = [[Variable(vector) for vector in row] for row in vectors]
        self.height = height
        self.dtype, self.lanes = vectors[0][0].dtype, vectors[0][0].lanes
        self.columns = len(vectors[0]) * self.lanes

    def live(self) -> Iterator[tuple[int, int, Variable]]:
        """(row, first column, vector), each under a test that the row counts."""
        for r, row in enumerate(self.rows):
            with when(self.height > (r or -1)):
                for v, vector in enumerate(row):
                    yield r, v * self.lanes, vector

    def apply(self, formula: Callable[[Value], Value]) -> None:
        for row in self.rows:
            for vector in row:
                vector.value = formula(vector.value)

    def spill(self) -> Pointer:
        memory = stack(self.dtype, len(self.rows) * self.columns)
        for i, vector in enumerate(vector for row in self.rows for vector in row):
            (memory + i * self.lanes).store(vector.value)
        return memory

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


def _activate(sums: Sums, epilogue: Any) -> None:
    with when(epilogue.clamps):
        sums.apply(activator("clip", epilogue.parameters, sums.dtype))
    with when(epilogue.activate.as_integer()):
        memory, streams = sums.spill(), stack(Stream, 2)
        for stream in (streams[0], streams[1]):
            stream.start, stream.row_step, stream.moves = memory, 0, 1
        invoke(epilogue.activate, streams, index(1), sums.height * sums.columns, epilogue.parameters)
        sums.reload(memory)


def _store(sums: Sums, strip: Any, stored: str, offset: RowOffset) -> None:
    steps, start, columns = strip.epilogue.out, strip.out.cast(stored), strip.columns
    last = sums.columns - sums.lanes
    with either(columns.equals(sums.columns)) as (whole, part):
        with whole:
            places = {column: _place(start, steps, column) for column in range(0, sums.columns, sums.lanes)}
            for r, column, vector in sums.live():
                (places[column] + offset(r, "out")).store(vector.value)
        with part:
            memory = sums.spill()
            for row in repeat(sums.height):
                source, target = memory + row * sums.columns, start + offset(row, "out")
                for column in range(0, last, sums.lanes):
                    _place(target, steps, column).store((source + column).load(sums.lanes))
                _place(target, steps, last).store((source + last).load(sums.lanes), columns - last)
    with when(strip.spare):
        for row in repeat(sums.height):
            zero_run(_place(start + offset(row, "out"), steps, last) + (columns - last), strip.spare)


def finish(sums: Sums, strip: Any, stored: str, offset: RowOffset) -> None:
    """Only the last vector of a row may be partly filled."""
    epilogue = strip.epilogue
    with when(epilogue.scaled):
        scale = number_as(epilogue.scale, sums.dtype)
        sums.apply(lambda vector: vector * scale)
    _add(sums, strip, "bias", stored, offset)
    _add(sums, strip, "residual", stored, offset)
    _activate(sums, epilogue)
    _store(sums, strip, stored, offset)
