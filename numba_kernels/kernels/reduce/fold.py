"""Reduces an expression as it is computed. Short runs are combined in their own type, and then widened."""

from collections.abc import Callable

from numba_kernels.kernels.cursor import advance, cursor_at
from numba_kernels.kernels.elementwise.loop import Known, evaluate, is_narrow, scalars_of
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.reduce.totals import COMBINERS, neutral
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.lanes import first_lanes, fold, fold_to
from numba_kernels.simd.pointer import Pointer, stack
from numba_kernels.simd.runs import fill_run
from numba_kernels.simd.vector import Vector, at_most, constant, where
from shapes.dtypes import FLOATS, working
from shapes.elementwise.expression import Source
from shapes.elementwise.map import MapOperands
from shapes.reduce.fold import FoldJob, FoldKind
from shapes.reduce.totals import MOST_COLUMNS
from shapes.target import BLOCK

_RUN = 16
"""The values that a lane combines before they join its total, as in NumPy's pairwise sums."""


def build(kind: FoldKind) -> Routine:
    combine, wide = COMBINERS[kind.formula], kind.accumulator
    narrow = working(kind.dtype) if kind.dtype in FLOATS and kind.formula != "prod" else wide
    lanes = 2 * BLOCK if kind.along_line and is_narrow(kind.expression) else BLOCK

    def seed(dtype: str, count: int) -> Vector:
        return constant(neutral(kind.formula, dtype), dtype, count)

    def values(sources: list[Pointer], scalars: Known) -> Callable[..., Vector]:
        singles = [None if moves else start.load() for start, moves in zip(sources, kind.moves, strict=True)]

        def vector_at(first: Vector, count: Vector | None = None) -> Vector:
            known = {slot: scalar.spread(lanes) for slot, scalar in scalars.items()}
            for i, (start, single) in enumerate(zip(sources, singles, strict=True)):
                known[Source(i)] = (
                    (start + first).load(lanes, count) if single is None else single.spread(lanes)
                )
            return convert(convert(evaluate(kind.expression, known), kind.dtype), narrow)

        return vector_at

    def finished(total: Vector, job: Pointer) -> Vector:
        if wide != "float64" or kind.formula != "sum":
            return total
        result = Variable(total)
        with when(job.divisor.differs(1)):
            result.value = total / job.divisor
        return result.value

    def fold_line(vector_at: Callable[..., Vector], length: Vector) -> Vector:
        part, total, result = (
            Variable(seed(narrow, lanes)),
            Variable(seed(wide, BLOCK)),
            Variable(seed(wide, 0)),
        )
        with when(rest := length % lanes):
            part.value = where(first_lanes(rest, lanes), vector_at(length - rest, rest), part.value)
        vectors = length // lanes
        for run in repeat((vectors + _RUN - 1) // _RUN):
            with when(run):
                total.value = combine(total.value, convert(fold_to(part.value, combine, BLOCK), wide))
                part.value = seed(narrow, lanes)
            for i in repeat(at_most(vectors - run * _RUN, _RUN)):
                part.value = combine(part.value, vector_at((run * _RUN + i) * lanes))
        with either(vectors > _RUN) as (long, short):
            with long:
                result.value = fold(
                    combine(total.value, convert(fold_to(part.value, combine, BLOCK), wide)), combine
                )
            with short:
                result.value = convert(fold(part.value, combine), wide)
        return result.value

    def fold_lines(job: Pointer, out: Pointer, starts: list[Pointer], scalars: Known) -> None:
        length, (out_stride, *strides) = (
            job.line.size,
            [job.column.by_operand[i] for i in range(1 + len(starts))],
        )
        for column in repeat(job.column.size):
            sources = [start + column * stride for start, stride in zip(starts, strides, strict=True)]
            out[column * out_stride] = finished(fold_line(values(sources, scalars), length), job)

    def fold_columns(job: Pointer, out: Pointer, starts: list[Pointer], scalars: Known) -> None:
        totals, length = stack(wide, MOST_COLUMNS + BLOCK), job.line.size
        strides = [job.line.by_operand[1 + i] for i in range(len(starts))]

        def add_run(run: Vector, first: Vector, at: Vector, count: Vector | None) -> None:
            part = Variable(seed(narrow, BLOCK))
            for i in repeat(at_most(length - run * _RUN, _RUN)):
                sources = [
                    own + (run * _RUN + i) * stride for own, stride in zip(starts, strides, strict=True)
                ]
                part.value = combine(part.value, values(sources, scalars)(first + at, count))
            (totals + at).store(combine((totals + at).load(BLOCK), convert(part.value, wide)))

        for chunk in repeat((job.column.size + MOST_COLUMNS - 1) // MOST_COLUMNS):
            first = chunk * MOST_COLUMNS
            columns = at_most(job.column.size - first, MOST_COLUMNS)
            fill_run(totals, columns + BLOCK - 1, seed(wide, 0))
            for run in repeat((length + _RUN - 1) // _RUN):
                for vector in repeat(columns // BLOCK):
                    add_run(run, first, vector * BLOCK, None)
                with when(rest := columns % BLOCK):
                    add_run(run, first, columns - rest, rest)
            for vector in repeat(columns // BLOCK):
                (out + (first + vector * BLOCK)).store(finished((totals + vector * BLOCK).load(BLOCK), job))
            with when(rest := columns % BLOCK):
                (out + (first + columns - rest)).store(
                    finished((totals + (columns - rest)).load(BLOCK), job), rest
                )

    @codegen
    def fold_task(job: Pointer, operands: Pointer, cursor: Pointer) -> None:
        pointers = operands.out, *(operands.sources[i] for i in range(len(kind.sources)))
        out, *starts = (
            (pointer + cursor.by_operand[i]).cast(dtype)
            for i, (pointer, dtype) in enumerate(zip(pointers, (kind.stored, *kind.sources), strict=True))
        )
        (fold_lines if kind.along_line else fold_columns)(
            job, out, starts, scalars_of(kind.expression, job.scalars)
        )

    def fold_expression(job: FoldJob, operands: MapOperands, tasks: Tasks) -> None:
        cursor = cursor_at(job.axes, tasks.start)
        for _ in range(tasks.start, tasks.stop):
            fold_task(job, operands, cursor)
            advance(job.axes, cursor)

    return routine(fold_expression)
