"""Reductions. A task keeps one total for each of its columns, and folds lines of the input into them."""

import operator
from collections.abc import Callable
from typing import Any

from numba_kernels.kernels.cursor import advance, new_counters, new_offsets, part_size, seek, turn_count
from numba_kernels.kernels.launch import Operands
from numba_kernels.kernels.reorder import fill_run
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, on_stack, routine, traced
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.lanes import first_lanes, fold
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.value import Value, constant, maximum, minimum, where
from shapes.dtypes import FLOATS, extremes, working
from shapes.reduction import MOST_COLUMNS, ReduceJob

_LANES = 16
_GROUP = 4
"""Vectors that are combined in their own precision before they join a total, which may be wider."""
_COMBINERS: dict[str, Callable[[Value, Value], Value]] = {"sum": operator.add, "max": maximum, "min": minimum}


def neutral(formula: str, dtype: str) -> int | float:
    low, high = extremes(dtype)
    return {"sum": 0, "max": low, "min": high}[formula]


def build_reduce(formula: str, loop: str, source: str, dtype: str, stored: str) -> Routine:
    combine, seed = _COMBINERS[formula], neutral(formula, dtype)
    loaded = working(source) if source in FLOATS else dtype
    as_source, as_stored, new_totals = (
        cast_to(source),
        cast_to(stored),
        on_stack(dtype, MOST_COLUMNS + _LANES),
    )

    def load(x: Pointer, count: Value | None = None) -> Value:
        return convert(x.load(_LANES, count), loaded)

    def add_to(total: Variable, line: Callable[[Value], Value], length: Value) -> None:
        for turn in repeat(length // _GROUP):
            a, b, c, d = (line(turn * _GROUP + i) for i in range(_GROUP))
            total.value = combine(total.value, convert(combine(combine(a, b), combine(c, d)), dtype))
        for turn in repeat(length % _GROUP):
            total.value = combine(total.value, convert(line(length - length % _GROUP + turn), dtype))

    @traced
    def fold_inner(totals: Any, x: Any, length: Any, step: Any, columns: Any, column_step: Any) -> None:
        for column in repeat(columns):
            line, total = x + column * column_step, Variable(constant(seed, dtype, _LANES))
            with when(rest := length % _LANES):
                tail = load(line + (length - rest), rest)
                total.value = convert(where(first_lanes(rest, _LANES), tail, seed) if seed else tail, dtype)
            add_to(total, lambda i, line=line: load(line + i * _LANES), length // _LANES)  # type: ignore[misc]
            totals[column] = combine(totals[column], fold(total.value, combine))

    @traced
    def fold_outer(totals: Any, x: Any, length: Any, step: Any, columns: Any, column_step: Any) -> None:
        def fold_vector(first: Value, count: Value | None) -> None:
            total = Variable((totals + first).load(_LANES))
            add_to(total, lambda i: load(x + first + i * step, count), length)
            (totals + first).store(total.value)

        for vector in repeat(columns // _LANES):
            fold_vector(vector * _LANES, None)
        with when(rest := columns % _LANES):
            fold_vector(columns - rest, rest)

    @traced
    def fold_strided(totals: Any, x: Any, length: Any, step: Any, columns: Any, column_step: Any) -> None:
        for column in repeat(columns):
            line, total = x + column * column_step, Variable(totals[column])
            add_to(total, lambda i, line=line: convert(line[i * step], loaded), length)  # type: ignore[misc]
            totals[column] = total.value

    fold_lines = {"inner": fold_inner, "outer": fold_outer, "strided": fold_strided}[loop]
    # Across columns, a few lines at a time keep the reads sequential enough for the prefetcher.
    lines_at_once = 2**62 if loop == "inner" else 8

    @traced
    def start_totals(totals: Any, columns: Any) -> None:
        fill_run(totals, columns + _LANES - 1, constant(seed, dtype))

    @traced
    def store_totals(totals: Any, out: Any, step: Any, columns: Any, divisor: Any) -> None:
        def store_all(finish: Callable[[Value], Value]) -> None:
            in_vectors = where(step.equals(1), columns - columns % _LANES, 0)
            for vector in repeat(in_vectors // _LANES):
                (out + vector * _LANES).store(finish((totals + vector * _LANES).load(_LANES)))
            for column in repeat(columns - in_vectors):
                out[(in_vectors + column) * step] = finish(totals[in_vectors + column])

        if formula != "sum" or dtype != "float64":
            return store_all(lambda total: total)
        with either(divisor.equals(1)) as (summing, averaging):
            with summing:
                store_all(lambda total: total)
            with averaging:
                store_all(lambda total: total / divisor)

    def reduce_columns(job: ReduceJob, operands: Operands, start: int, stop: int) -> None:
        counters, offsets, totals = new_counters(), new_offsets(), new_totals()
        other_counters, other = new_counters(), new_offsets()
        seek(job.tasks, counters, offsets, start)
        turns = turn_count(job.others)
        if turns:
            seek(job.others, other_counters, other, 0)
        for _ in range(start, stop):
            columns, part = (
                part_size(job.columns, counters[len(job.tasks) - 1]),
                part_size(job.parts, counters[0]),
            )
            length = part if job.cuts_line else job.line.size
            at_once = max(lines_at_once, MOST_COLUMNS // columns)
            start_totals(totals, columns)
            for i in range(1 if job.cuts_line else part):
                for _ in range(turns):
                    x, done = as_source(operands.x) + offsets.x + i * job.cut_step + other.x, 0
                    while done < length:
                        count = min(at_once, length - done)
                        fold_lines(totals, x + done * job.line.x, count, job.line.x, columns, job.column.x)
                        done += count
                    advance(job.others, other_counters, other)
            store_totals(totals, as_stored(operands.out) + offsets.out, job.column.out, columns, job.divisor)
            advance(job.tasks, counters, offsets)

    return routine(reduce_columns)
