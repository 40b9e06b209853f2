"""Softmax and its logarithm. Each pass covers several rows, so that their reductions overlap."""

import math
import operator
from collections.abc import Callable
from typing import Any

from numba_kernels.kernels.cursor import part_size
from numba_kernels.kernels.launch import Operands
from numba_kernels.kernels.rows import Vectors, map_row, reduce_row
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, on_stack, routine, traced
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, repeat
from numba_kernels.simd.functions import exp_of_nonpositive
from numba_kernels.simd.lanes import first_lanes, fold
from numba_kernels.simd.value import Value, at_least, at_most, constant, index, where
from shapes.normalise import MOST_ROWS, SOFTMAX_GROUP, RowsJob
from shapes.target import BLOCK


def _below_peak(shifted: Value) -> Value:
    return where(shifted.equals(0), 0.0, exp_of_nonpositive(shifted))


def _at_peak(shifted: Value) -> Value:
    return convert(shifted.equals(0), shifted.dtype)


def _log_of_total(others: Value, peaks: Value) -> Value:
    """log(peaks + others), without losing `others` where they are tiny beside a single peak's 1."""
    excess = others + (peaks - 1.0)
    rounded = excess + 1.0
    return where(rounded.equals(1), excess, rounded.intrinsic("log") * (excess / (rounded - 1.0)))


def _softmax_rows(dtype: str, lanes: int, logarithm: bool) -> Callable[..., None]:
    typed, new_scalars = cast_to(dtype), on_stack(dtype, MOST_ROWS)
    zeros, lowest = constant(0, dtype, lanes), constant(-math.inf, dtype, lanes)

    def reader(row: Any, then: Callable[[Value], Value] = lambda v: v, width: int = lanes) -> Vectors:
        return lambda offset, count: then((row + offset).load(width, count))

    # The peak may drop a NaN: subtracting it from that NaN still poisons the row's sum.
    find_peak = traced(lambda x, length: reduce_row(reader(x), length, lowest, at_least))
    subtract = traced(
        lambda x, out, length, value: map_row(reader(x, lambda v: v - value), out, length, lanes)
    )

    @traced
    def exponentiate(out: Any, length: Any) -> None:
        map_row(reader(out, exp_of_nonpositive, 2 * lanes), out, length, 2 * lanes)

    @traced
    def find_normaliser(out: Any, length: Any) -> Any:
        if logarithm:
            others, peaks = (
                reduce_row(reader(out, f), length, zeros, operator.add) for f in (_below_peak, _at_peak)
            )
            return _log_of_total(others, peaks)
        return 1.0 / reduce_row(reader(out), length, zeros, operator.add)

    @traced
    def normalise(out: Any, length: Any, value: Any) -> None:
        map_row(reader(out, lambda v: v - value if logarithm else v * value), out, length, lanes)

    def softmax_rows(job: RowsJob, operands: Operands, start: int, stop: int) -> None:
        length, scalars = job.length, new_scalars()
        for task in range(start, stop):
            rows, first = part_size(job.rows, task), task * job.rows.chunk * length
            x, out = typed(operands.x) + first, typed(operands.out) + first
            for i in range(rows):
                scalars[i] = find_peak(x + i * length, length)
            for i in range(rows):
                subtract(x + i * length, out + i * length, length, scalars[i])
            if not logarithm:
                exponentiate(out, rows * length)
            for i in range(rows):
                scalars[i] = find_normaliser(out + i * length, length)
            for i in range(rows):
                normalise(out + i * length, length, scalars[i])

    return softmax_rows


def _softmax_columns(dtype: str, logarithm: bool) -> Callable[..., None]:
    typed = cast_to(dtype)

    def normalise(x: Any, out: Any, length: Any, step: Any, count: Any) -> None:
        peak, total = Variable(constant(-math.inf, dtype, BLOCK)), Variable(constant(0, "float64", BLOCK))
        peaks = Variable(total.value)
        for i in repeat(length):
            peak.value = at_least(peak.value, (x + i * step).load(BLOCK, count))
        for i in repeat(length):
            shifted = (x + i * step).load(BLOCK, count) - peak.value
            power = _below_peak(shifted) if logarithm else exp_of_nonpositive(shifted)
            peaks.value += convert(_at_peak(shifted), "float64")
            total.value += convert(power, "float64")
            (out + i * step).store(shifted if logarithm else power, count)
        normaliser = convert(
            _log_of_total(total.value, peaks.value) if logarithm else 1.0 / total.value, dtype
        )
        for i in repeat(length):
            value = (out + i * step).load(BLOCK, count)
            (out + i * step).store(value - normaliser if logarithm else value * normaliser, count)

    whole = traced(lambda x, out, length, step: normalise(x, out, length, step, None))
    part = traced(normalise)

    def softmax_columns(job: RowsJob, operands: Operands, start: int, stop: int) -> None:
        vectors = (job.columns + BLOCK - 1) // BLOCK
        for task in range(start, stop):
            column = task % vectors * BLOCK
            first = task // vectors * job.length * job.columns + column
            x, out = typed(operands.x) + first, typed(operands.out) + first
            if column + BLOCK <= job.columns:
                whole(x, out, job.length, job.columns)
            else:
                part(x, out, job.length, job.columns, job.columns - column)

    return softmax_columns


def build_softmax(dtype: str, lanes: int, logarithm: bool, by_columns: bool) -> Routine:
    return routine(
        _softmax_columns(dtype, logarithm) if by_columns else _softmax_rows(dtype, lanes, logarithm)
    )


def build_softmax_groups(dtype: str, lanes: int) -> Routine:
    """A few rows side by side share their loops, and fill the waits in each other's exponentials."""
    typed, group = cast_to(dtype), range(SOFTMAX_GROUP)

    @traced
    def normalise(x: Any, out: Any, length: Any, rows: Any) -> None:
        # A short group repeats its last row. So each step loads all before it stores, to work in place.
        starts = [at_most(index(r), rows - 1) * length for r in group]
        whole, last = (length - 1) // lanes, length - lanes

        def load(source: Any, offset: Value) -> list[Value]:
            return [(source + start + offset).load(lanes) for start in starts]

        def store(offset: Value, vectors: list[Value]) -> None:
            for start, vector in zip(starts, vectors, strict=True):
                (out + start + offset).store(vector)

        def accumulate(totals: list[Variable], vectors: list[Value], combine: Callable[..., Value]) -> None:
            for total, vector in zip(totals, vectors, strict=True):
                total.value = combine(total.value, vector)

        highest = list(map(Variable, load(x, last)))
        for turn in repeat(whole):
            accumulate(highest, load(x, turn * lanes), at_least)
        peaks = [fold(vector.value, at_least) for vector in highest]

        def powers(offset: Value) -> list[Value]:
            return [exp_of_nonpositive(v - peak) for v, peak in zip(load(x, offset), peaks, strict=True)]

        # The last vector overlaps its neighbour.
        ends, repeated = powers(last), first_lanes(whole * lanes - last, lanes)
        sums = [Variable(where(repeated, 0.0, end)) for end in ends]
        for turn in repeat(whole):
            store(turn * lanes, vectors := powers(turn * lanes))
            accumulate(sums, vectors, operator.add)
        scales = [1.0 / fold(total.value, operator.add) for total in sums]
        for turn in repeat(whole):
            store(turn * lanes, list(map(operator.mul, load(out, turn * lanes), scales)))
        store(last, list(map(operator.mul, ends, scales)))

    def softmax_groups(job: RowsJob, operands: Operands, start: int, stop: int) -> None:
        end = min(stop * job.rows.chunk, job.rows.size)
        for row in range(start * job.rows.chunk, end, SOFTMAX_GROUP):
            first = row * job.length
            normalise(typed(operands.x) + first, typed(operands.out) + first, job.length, end - row)

    return routine(softmax_groups)
