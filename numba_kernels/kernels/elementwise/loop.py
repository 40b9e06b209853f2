"""The loop that evaluates an expression along rows."""

from collections.abc import Callable
from dataclasses import dataclass

from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd import math
from numba_kernels.simd.bridge import codegen, routine
from numba_kernels.simd.convert import convert, number_as
from numba_kernels.simd.flow import either, repeat, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_most, index, where
from shapes.dtypes import ITEM_BYTES
from shapes.elementwise.expression import Block, Call, Expression, Number, Slot, Source, Step
from shapes.elementwise.loop import LoopKind
from shapes.elementwise.primitives import PRIMITIVES

LANES = 16
_ALIGNED_ROW = 256
_MOST_WIDENED_CYCLES = 2
Known = dict[Expression, Vector]


def evaluate(expression: Expression, known: Known) -> Vector:
    """`known` starts with the sources and the slots. A part that occurs twice is computed once."""
    if isinstance(expression, Block):
        for position, step in enumerate(expression.arguments):
            known[Step(position)] = evaluate(step, known)
        return known[Step(position)]
    if expression not in known:
        assert isinstance(expression, Call)
        arguments = (
            convert(evaluate(argument, known), expression.dtype) for argument in expression.arguments
        )
        value = PRIMITIVES[expression.primitive].formula(math, *arguments)
        assert isinstance(value, Vector)
        known[expression] = value
    return known[expression]


def scalars_of(expression: Expression, numbers: Pointer) -> Known:
    slots = (part for part in expression.parts() if isinstance(part, Slot))
    return {slot: number_as(numbers[slot.position], slot.dtype) for slot in slots}


def is_narrow(expression: Expression) -> bool:
    """Otherwise one vector already gives the CPU several chains, and a second would only spill."""
    calls = (part for part in expression.parts() if isinstance(part, Call))
    return expression.cycles <= _MOST_WIDENED_CYCLES and all(call.dtype != "float64" for call in calls)


@dataclass
class Stream:
    """An operand of the loop."""

    start: Pointer
    row_stride: int


def build(kind: LoopKind) -> Routine:
    """The loop takes the result's stream, followed in memory by those of the sources."""

    def map_row(out: Pointer, sources: list[Pointer], length: Vector, scalars: Known) -> None:
        singles = [None if moves else start.load() for start, moves in zip(sources, kind.moves, strict=True)]

        def vector_at(first: Vector, count: Vector | None = None, lanes: int = LANES) -> Vector:
            known = {slot: scalar.spread(lanes) for slot, scalar in scalars.items()}
            for i, (start, single) in enumerate(zip(sources, singles, strict=True)):
                known[Source(i)] = (
                    (start + first).load(lanes, count) if single is None else single.spread(lanes)
                )
            return evaluate(kind.expression, known)

        def map_part(first: Vector, count: Vector) -> None:
            with when(count):
                (out + first).store(vector_at(first, count), count)

        head = index(0)
        if kind.expression.is_long and is_narrow(kind.expression) and not kind.bypasses_caches:
            # Several vectors at once keep the CPU busy while each waits for its own chain of instructions.
            wide = 2 * LANES
            head = length - length % wide
            for turn in repeat(length // wide):
                (out + turn * wide).store(vector_at(turn * wide, lanes=wide))
        elif kind.bypasses_caches or not kind.expression.cycles:
            # A long row starts with as much as brings its stores to the start of a vector.
            head = at_most(-out.as_integer() // ITEM_BYTES[kind.stored] % LANES, length)
            head = head if kind.bypasses_caches else where(length >= _ALIGNED_ROW, head, 0)
            map_part(index(0), head)

        def map_vectors(put: Callable[[Pointer, Vector], None]) -> None:
            for turn in repeat((length - head) // LANES):
                put(out + head + turn * LANES, vector_at(head + turn * LANES))

        if kind.bypasses_caches:
            # An unaligned array never reaches the start of a vector.
            with either(out.as_integer() % ITEM_BYTES[kind.stored]) as (unaligned, aligned):
                with unaligned:
                    map_vectors(Pointer.store)
                with aligned:
                    map_vectors(Pointer.stream)
        else:
            map_vectors(Pointer.store)
        rest = (length - head) % LANES
        map_part(length - rest, rest)

    @codegen
    def map_rows(streams: Pointer, rows: Vector, length: Vector, numbers: Pointer) -> None:
        scalars = scalars_of(kind.expression, numbers)
        starts = [streams[i].start.cast(element) for i, element in enumerate((kind.stored, *kind.sources))]
        row_strides = [streams[i].row_stride for i in range(len(starts))]
        for row in repeat(rows):
            out, *sources = (start + row * stride for start, stride in zip(starts, row_strides, strict=True))
            map_row(out, sources, length, scalars)

    def loop(streams: Stream, rows: int, length: int, numbers: Number) -> None:
        map_rows(streams, rows, length, numbers)

    return routine(loop)
