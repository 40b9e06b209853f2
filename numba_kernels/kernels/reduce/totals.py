"""Reductions. A task keeps one total for each of its columns, and folds lines of the input into them."""

import operator
from collections.abc import Callable
from math import inf

from numba_kernels.kernels.cursor import advance, cursor_at, part_size, turn_count, turn_of
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, on_stack, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.exact import two_sum
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.lanes import first_lanes, fold
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.runs import fill_run
from numba_kernels.simd.vector import Vector, constant, index, maximum, minimum, where
from shapes.dtypes import FLOATS, extremes, working
from shapes.reduce.totals import MOST_COLUMNS, TotalsJob, TotalsKind, TotalsOperands

_LANES = 16
_ERRORS = MOST_COLUMNS + _LANES
"""From a column's total to its rounding error."""
_LONG_LINE = 512
COMBINERS: dict[str, Callable[[Vector, Vector], Vector]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": maximum,
    "min": minimum,
}


def neutral(formula: str, dtype: str) -> int | float:
    low, high = extremes(dtype)
    return {"sum": 0, "prod": 1, "max": low, "min": high}[formula]


def _finite_or_zero(error: Vector) -> Vector:
    """An infinite total has an error of NaN, which must not spoil it."""
    return where(abs(error) < inf, error, 0)


def _fold_compensated(total: Vector, error: Vector) -> tuple[Vector, Vector]:
    while total.lanes > 1:
        halves = range(total.lanes // 2), range(total.lanes // 2, total.lanes)
        total, lost = two_sum(total.shuffled(halves[0]), total.shuffled(halves[1]))
        error = error.shuffled(halves[0]) + error.shuffled(halves[1]) + lost
    return total[0], error[0]


def build(kind: TotalsKind) -> Routine:
    formula, source, dtype, stored = kind.formula, kind.source, kind.accumulator, kind.stored
    loop, group, compensated, step = kind.loop, kind.group, kind.compensated, kind.step
    combine, seed = COMBINERS[formula], neutral(formula, dtype)
    loaded = working(source) if source in FLOATS else dtype
    as_source, as_stored = cast_to(source), cast_to(stored)
    new_totals = on_stack(dtype, _ERRORS * (1 + compensated))

    class Total:
        """A running total in registers, and if it is compensated, the sum of its rounding errors."""

        def __init__(self, start: Vector, error: Vector) -> None:
            self.sum, self.error = Variable(start), Variable(error)

        @classmethod
        def at(cls, place: Pointer, lanes: int = 0) -> "Total":
            error = (place + _ERRORS).load(lanes) if compensated else constant(0, dtype, lanes)
            return cls(place.load(lanes), error)

        def add(self, value: Vector) -> None:
            if compensated:
                self.sum.value, lost = two_sum(self.sum.value, value)
                self.error.value += lost
            else:
                self.sum.value = combine(self.sum.value, value)

        def store(self, place: Pointer) -> None:
            place.store(self.sum.value)
            if compensated:
                (place + _ERRORS).store(self.error.value)

    def load(x: Pointer, count: Vector | None = None) -> Vector:
        if step == 1:
            return convert(x.load(_LANES, count), loaded)
        # The second load starts one early, so that it ends on the last element wanted.
        low = x.load(_LANES, None if count is None else 2 * count - 1)
        high = (x + (_LANES - 1)).load(_LANES, None if count is None else 2 * count - _LANES)
        return convert(low.shuffled([*range(0, _LANES, 2), *range(_LANES + 1, 2 * _LANES, 2)], high), loaded)

    def tree(line: Callable[[Vector], Vector], first: Vector, count: int) -> Vector:
        if count == 1:
            return line(first)
        return combine(tree(line, first, count // 2), tree(line, first + count // 2, count // 2))

    def add_to(total: Total, line: Callable[[Vector], Vector], length: Vector) -> None:
        done = index(0)
        for size in sorted({group, min(group, 4), 1}, reverse=True):
            for turn in repeat((length - done) // size):
                total.add(convert(tree(line, done + turn * size, size), dtype))
            done = length - length % size

    def add_lanes(total: Total, lanes: Total, length: Vector) -> None:
        if not compensated:
            return total.add(fold(lanes.sum.value, combine))
        # A short line loses too little in its lanes to repay their compensation.
        with either(length >= (_LONG_LINE if group > 1 else 0)) as (long, short):
            with long:
                folded, error = _fold_compensated(lanes.sum.value, lanes.error.value)
                total.add(folded)
                total.error.value += error
            with short:
                total.add(fold(lanes.sum.value, combine))

    @codegen
    def fold_inner(
        totals: Pointer, x: Pointer, length: Vector, stride: Vector, columns: Vector, column_stride: Vector
    ) -> None:
        for column in repeat(columns):
            line = x + column * column_stride
            lanes = Total(constant(seed, dtype, _LANES), constant(0, dtype, _LANES))
            with when(rest := length % _LANES):
                tail = load(line + (length - rest) * step, rest)
                tail = where(first_lanes(rest, _LANES), tail, seed) if seed else tail
                lanes.sum.value = convert(tail, dtype)
            add_to(lanes, lambda i, line=line: load(line + i * (_LANES * step)), length // _LANES)  # type: ignore[misc]
            total = Total.at(totals + column)
            add_lanes(total, lanes, length)
            total.store(totals + column)

    @codegen
    def fold_outer(
        totals: Pointer, x: Pointer, length: Vector, stride: Vector, columns: Vector, column_stride: Vector
    ) -> None:
        def fold_vector(first: Vector, count: Vector | None) -> None:
            total = Total.at(totals + first, _LANES)
            add_to(total, lambda i: load(x + first * step + i * stride, count), length)
            total.store(totals + first)

        for vector in repeat(columns // _LANES):
            fold_vector(vector * _LANES, None)
        with when(rest := columns % _LANES):
            fold_vector(columns - rest, rest)

    @codegen
    def fold_strided(
        totals: Pointer, x: Pointer, length: Vector, stride: Vector, columns: Vector, column_stride: Vector
    ) -> None:
        for column in repeat(columns):
            line, total = x + column * column_stride, Total.at(totals + column)
            add_to(total, lambda i, line=line: convert(line[i * stride], loaded), length)  # type: ignore[misc]
            total.store(totals + column)

    fold_lines = {"inner": fold_inner, "outer": fold_outer, "strided": fold_strided}[loop]
    # Across columns, a few lines at a time keep the reads sequential enough for the prefetcher.
    lines_at_once = 2**62 if loop == "inner" else max(group, 8)

    @codegen
    def start_totals(totals: Pointer, columns: Vector) -> None:
        for start in (totals, totals + _ERRORS)[: 1 + compensated]:
            fill_run(start, columns + _LANES - 1, constant(seed, dtype))

    @codegen
    def store_totals(totals: Pointer, out: Pointer, errors: Pointer, columns: Vector, job: Pointer) -> None:
        stride, divisor = job.column.out, job.divisor

        def store_all(destination: Pointer, finish: Callable[[Total], Vector]) -> None:
            in_vectors = where(stride.equals(1), columns - columns % _LANES, 0)
            for vector in repeat(in_vectors // _LANES):
                (destination + vector * _LANES).store(finish(Total.at(totals + vector * _LANES, _LANES)))
            for column in repeat(columns - in_vectors):
                destination[(in_vectors + column) * stride] = finish(Total.at(totals + (in_vectors + column)))

        def result(total: Total) -> Vector:
            if not compensated:
                return total.sum.value
            return total.sum.value + where(
                errors.as_integer().equals(0), _finite_or_zero(total.error.value), 0
            )

        if formula != "sum" or dtype != "float64":
            return store_all(out, result)
        with either(divisor.equals(1)) as (summing, averaging):
            with summing:
                store_all(out, result)
            with averaging:
                store_all(out, lambda total: result(total) / divisor)
        if compensated:
            with when(errors.as_integer()):
                store_all(errors.cast(stored), lambda total: _finite_or_zero(total.error.value))

    def reduce_totals(job: TotalsJob, operands: TotalsOperands, tasks: Tasks) -> None:
        cursor, other, totals = cursor_at(job.tasks, tasks.start), cursor_at(job.others, 0), new_totals()
        turns = turn_count(job.others)
        for _ in range(tasks.start, tasks.stop):
            columns = part_size(job.columns, turn_of(cursor, len(job.tasks) - 1))
            part = part_size(job.parts, turn_of(cursor, 0))
            length = part if job.cuts_line else job.line.size
            at_once = max(lines_at_once, MOST_COLUMNS // columns)
            start_totals(totals, columns)
            for i in range(1 if job.cuts_line else part):
                for _ in range(turns):
                    x, done = as_source(operands.x) + cursor.x + i * job.cut_stride + other.x, 0
                    while done < length:
                        count = min(at_once, length - done)
                        fold_lines(totals, x + done * job.line.x, count, job.line.x, columns, job.column.x)
                        done += count
                    advance(job.others, other)
            store_totals(
                totals, as_stored(operands.out) + cursor.out, operands.errors + cursor.out, columns, job
            )
            advance(job.tasks, cursor)

    return routine(reduce_totals)
