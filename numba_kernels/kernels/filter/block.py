"""What a step is given: a few slabs of a box, and where they lie."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from numba_kernels.simd.bridge import codegen, on_stack
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, maximum, minimum, where
from shapes.dtypes import FLOATS
from shapes.errors import MAX_RANK
from shapes.filter.job import StepKind

MOST_AXES = MAX_RANK + 2
COMBINERS = {"sum": Vector.__add__, "max": maximum, "min": minimum}


@dataclass
class BlockAxis:
    size: int
    start: int
    count: int


@dataclass
class Block:
    is_setup: bool
    """A worker calls each step once in this way first, for it to list its taps."""
    is_fresh: bool
    """The block before it on the rolling axis was not this worker's."""
    is_suspect: bool
    peak: float
    """The largest magnitude that a transform met."""
    source: Pointer
    destination: Pointer
    first_row: int
    """From `source` to the first of its rows."""
    wrap: int
    """The offset at which the rows of a ring start again."""
    source_bytes: int
    destination_bytes: int
    stage: Pointer
    tables: Pointer
    weights: Pointer
    outside: Pointer
    axes: Annotated[tuple[BlockAxis, ...], MOST_AXES]


new_block = on_stack(Block)


@codegen
def extent(step: Pointer, block: Pointer, axis: Vector) -> Vector:
    return block.axes[axis].count + step.axes[axis].extra


def row_length(step: Pointer, block: Pointer) -> Vector:
    lanes = step.axes.table_length() - 2
    return extent(step, block, lanes) * step.axes[lanes].source


def planes(step: Pointer, block: Pointer) -> Iterator[tuple[Vector, Vector]]:
    """A run-time loop over all but the rows and the lanes. It gives offsets in the source and destination."""
    outer, count = step.axes.table_length() - 2, Variable(1)

    def turns(axis: Vector) -> Vector:
        return where(axis.equals(step.rows_axis), 1, extent(step, block, axis))

    for axis in repeat(outer):
        count.value *= turns(axis)
    for plane in repeat(count.value):
        left, source, destination = Variable(plane), Variable(0), Variable(0)
        for i in repeat(outer):
            with when(left.value):
                axis = outer - 1 - i
                turn, left.value = left.value % turns(axis), left.value // turns(axis)
                source.value += turn * step.axes[axis].source
                destination.value += turn * step.axes[axis].destination
        yield source.value, destination.value


def wrapped(offset: Vector, wrap: Vector) -> Vector:
    return where(offset >= wrap, offset - wrap, offset)


class Finisher:
    """Reads a `Finish` once, for all the vectors of a call."""

    def __init__(self, kind: StepKind, finish: Pointer) -> None:
        self._kind, self._divisor, self._scale, self._casts = kind, finish.divisor, finish.scale, finish.casts

    def apply(self, totals: list[Variable]) -> None:
        work, cast = self._kind.work, self._kind.cast
        if work in FLOATS and self._kind.operation == "sum":
            for number, apply in ((self._divisor, Vector.__truediv__), (self._scale, Vector.__mul__)):
                with when(number.differs(1.0)):
                    for total in totals:
                        total.value = apply(total.value, convert(number, work))
        if cast != work:
            with when(self._casts):
                for total in totals:
                    wraps = work == "float64" and cast != "uint64"
                    total.value = convert(
                        convert(convert(total.value, "int64" if wraps else work), cast), work
                    )


def store_up_to(destination: Pointer, value: Vector, count: Vector) -> None:
    with either(count >= value.lanes) as (whole, part):
        with whole:
            destination.store(value)
        with part:
            destination.store(value, count)
