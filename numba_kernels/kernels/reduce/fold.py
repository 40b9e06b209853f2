"""Reduces an expression as it is computed. Short runs are combined in their own type, and then widened."""

from collections.abc import Callable
from functools import partial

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
from shapes.elementwise.expression import Source, Step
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

    def values(sources: list[Pointer], scalars: Known) -> Callable[..., list[Vector]]:
        singles = [None if moves else start.load() for start, moves in zip(sources, kind.moves, strict=True)]

        def vector_at(first: Vector, count: Vector | None = None) -> list[Vector]:
            known = {slot: scalar.spread(lanes) for slot, scalar in scalars.items()}
            for i, (start, single) in enumerate(zip(sources, singles, strict=True)):
                known[Source(i)] = (
                    (start + first).load(lanes, count) if single is None else single.spread(lanes)
                )
            evaluate(kind.expression, known)
            return [convert(convert(known[Step(own)], kind.dtype), narrow) for own in kind.results]

        return vector_at

    def finished(total: Vector, job: Pointer) -> Vector:
        if wide != "float64" or kind.formula != "sum":
            return total
        result = Variable(total)
        with when(job.divisor.differs(1)):
            result.value = total / job.divisor
        return result.value

    def variables(dtype: str, count: int) -> list[Variable]:
        return [Variable(seed(dtype, count)) for _ in kind.results]

    def add(parts: list[Variable], values: list[Vector]) -> None:
        for part, value in zip(parts, values, strict=True):
            part.value = combine(part.value, value)

    def widened(parts: list[Variable]) -> list[Vector]:
        return [convert(fold_to(part.value, combine, BLOCK), wide) for part in parts]

    def fold_line(vectors_at: Callable[..., list[Vector]], length: Vector) -> list[Vector]:
        parts, totals, results = variables(narrow, lanes), variables(wide, BLOCK), variables(wide, 0)
        with when(rest := length % lanes):
            for part, value in zip(parts, vectors_at(length - rest, rest), strict=True):
                part.value = where(first_lanes(rest, lanes), value, part.value)
        vectors = length // lanes
        for run in repeat((vectors + _RUN - 1) // _RUN):
            with when(run):
                add(totals, widened(parts))
                for part in parts:
                    part.value = seed(narrow, lanes)
            for i in repeat(at_most(vectors - run * _RUN, _RUN)):
                add(parts, vectors_at((run * _RUN + i) * lanes))
        with either(vectors > _RUN) as (long, short):
            with long:
                add(totals, widened(parts))
                add(results, [fold(total.value, combine) for total in totals])
            with short:
                add(results, [convert(fold(part.value, combine), wide) for part in parts])
        return [result.value for result in results]

    def fold_lines(job: Pointer, outs: list[Pointer], starts: list[Pointer], scalars: Known) -> None:
        out_stride, *strides = (job.column.by_operand[i] for i in range(1 + len(starts)))
        length = job.line.size
        for column in repeat(job.column.size):
            sources = [start + column * stride for start, stride in zip(starts, strides, strict=True)]
            for out, total in zip(outs, fold_line(values(sources, scalars), length), strict=True):
                out[column * out_stride] = finished(total, job)

    def fold_columns(job: Pointer, outs: list[Pointer], starts: list[Pointer], scalars: Known) -> None:
        totals, length = [stack(wide, MOST_COLUMNS + BLOCK) for _ in outs], job.line.size
        strides = [job.line.by_operand[1 + i] for i in range(len(starts))]

        def add_run(run: Vector, first: Vector, at: Vector, count: Vector | None) -> None:
            parts = variables(narrow, BLOCK)
            for i in repeat(at_most(length - run * _RUN, _RUN)):
                sources = [own + (run * _RUN + i) * step for own, step in zip(starts, strides, strict=True)]
                add(parts, values(sources, scalars)(first + at, count))
            for total, value in zip(totals, widened(parts), strict=True):
                (total + at).store(combine((total + at).load(BLOCK), value))

        def store(first: Vector, at: Vector, count: Vector | None) -> None:
            for out, total in zip(outs, totals, strict=True):
                (out + (first + at)).store(finished((total + at).load(BLOCK), job), count)

        def each_vector(columns: Vector, do: Callable[[Vector, Vector | None], None]) -> None:
            for vector in repeat(columns // BLOCK):
                do(vector * BLOCK, None)
            with when(rest := columns % BLOCK):
                do(columns - rest, rest)

        for chunk in repeat((job.column.size + MOST_COLUMNS - 1) // MOST_COLUMNS):
            first = chunk * MOST_COLUMNS
            columns = at_most(job.column.size - first, MOST_COLUMNS)
            for total in totals:
                fill_run(total, columns + BLOCK - 1, seed(wide, 0))
            for run in repeat((length + _RUN - 1) // _RUN):
                each_vector(columns, partial(add_run, run, first))
            each_vector(columns, partial(store, first))

    @codegen
    def fold_task(job: Pointer, operands: Pointer, cursor: Pointer) -> None:
        pointers = operands.out, *(operands.sources[i] for i in range(len(kind.sources)))
        out, *starts = (
            (pointer + cursor.by_operand[i]).cast(dtype)
            for i, (pointer, dtype) in enumerate(zip(pointers, (kind.stored, *kind.sources), strict=True))
        )
        outs = [out + job.result_stride * number for number in range(len(kind.results))]
        scalars = scalars_of(kind.expression, job.scalars)
        (fold_lines if kind.along_line else fold_columns)(job, outs, starts, scalars)

    def fold_expression(job: FoldJob, operands: MapOperands, tasks: Tasks) -> None:
        cursor = cursor_at(job.axes, tasks.start)
        for _ in range(tasks.start, tasks.stop):
            fold_task(job, operands, cursor)
            advance(job.axes, cursor)

    return routine(fold_expression)
