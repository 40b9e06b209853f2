"""Softmax and layer normalisation. Each pass covers several rows, so that their reductions overlap."""

import math
import operator
from collections.abc import Callable
from typing import Any

from numba_kernels.kernels.cursor import part_size
from numba_kernels.kernels.launch import Operands
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, on_stack, routine, traced
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.functions import exp_of_nonpositive
from numba_kernels.simd.lanes import first_lanes, fold
from numba_kernels.simd.value import Value, at_least, at_most, constant, fma, where
from shapes.dtypes import working
from shapes.normalise import MOST_ROWS, RowsJob
from shapes.target import BLOCK

Vectors = Callable[[Value, Value | None], Value]
"""The vector at an offset in a row; with a count, only that many of its lanes are read."""

# A long sum restarts this often, so that its error does not grow with its length.
_SUM_BLOCK = 2048


def _reduce_row(
    vectors: Vectors, length: Value, seed: Value, combine: Callable[[Value, Value], Value]
) -> Value:
    lanes = seed.lanes
    total = Variable(seed)
    with when(rest := length % lanes):
        total.value = where(first_lanes(rest, lanes), vectors(length - rest, rest), seed)
    with when(length & lanes):
        total.value = combine(total.value, vectors(length & -2 * lanes, None))
    paired = length & -2 * lanes
    for block in repeat((paired + _SUM_BLOCK - 1) // _SUM_BLOCK):
        start, partial = block * _SUM_BLOCK, Variable(seed)
        for turn in repeat(at_most(paired - start, _SUM_BLOCK) // (2 * lanes)):
            first = start + turn * (2 * lanes)
            partial.value = combine(
                partial.value, combine(vectors(first, None), vectors(first + lanes, None))
            )
        total.value = combine(total.value, partial.value)
    return fold(total.value, combine)


def _map_row(vectors: Vectors, out: Any, length: Value, lanes: int) -> None:
    """The last vector overlaps its neighbour. It is computed first, so the row may be mapped in place."""
    with either(length >= lanes) as (long, short):
        with long:
            last = vectors(length - lanes, None)
            for turn in repeat((length - 1) // lanes):
                (out + turn * lanes).store(vectors(turn * lanes, None))
            (out + (length - lanes)).store(last)
        with short:
            out.store(vectors(length * 0, length), length)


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
    find_peak = traced(lambda x, length: _reduce_row(reader(x), length, lowest, at_least))
    subtract = traced(
        lambda x, out, length, value: _map_row(reader(x, lambda v: v - value), out, length, lanes)
    )

    @traced
    def exponentiate(out: Any, length: Any) -> None:
        _map_row(reader(out, exp_of_nonpositive, 2 * lanes), out, length, 2 * lanes)

    @traced
    def find_normaliser(out: Any, length: Any) -> Any:
        if logarithm:
            others, peaks = (
                _reduce_row(reader(out, f), length, zeros, operator.add) for f in (_below_peak, _at_peak)
            )
            return _log_of_total(others, peaks)
        return 1.0 / _reduce_row(reader(out), length, zeros, operator.add)

    @traced
    def normalise(out: Any, length: Any, value: Any) -> None:
        _map_row(reader(out, lambda v: v - value if logarithm else v * value), out, length, lanes)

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


def build_layer_norm(stored: str, register_lanes: int, weighted: bool, biased: bool) -> Routine:
    dtype, lanes = working(stored), min(2 * register_lanes, BLOCK)
    typed, new_scalars = cast_to(stored), on_stack(dtype, MOST_ROWS)

    def deviations(x: Any, mean: Value) -> Vectors:
        return lambda offset, count: convert((x + offset).load(lanes, count), dtype) - mean

    def average(vectors: Vectors, length: Value) -> Value:
        return _reduce_row(vectors, length, constant(0, dtype, lanes), operator.add) / convert(length, dtype)

    @traced
    def find_mean(x: Any, length: Any) -> Any:
        # Summing offsets from the first element keeps a large common level out of the rounding.
        level = convert(x[0], dtype)
        return level + average(deviations(x, level), length)

    @traced
    def find_scale(x: Any, length: Any, mean: Any, epsilon: Any) -> Any:
        def squares(offset: Value, count: Value | None) -> Value:
            deviation = deviations(x, mean)(offset, count)
            return deviation * deviation

        return 1.0 / (average(squares, length) + convert(epsilon, dtype)).intrinsic("sqrt")

    @traced
    def normalise(x: Any, out: Any, length: Any, mean: Any, scale: Any, operands: Any) -> None:
        weight, bias = operands.y.cast(dtype), operands.bias.cast(dtype)

        def results(offset: Value, count: Value | None) -> Value:
            value = deviations(x, mean)(offset, count) * scale
            gain = (weight + offset).load(lanes, count) if weighted else 1.0
            return fma(value, gain, (bias + offset).load(lanes, count)) if biased else value * gain

        _map_row(results, out, length, lanes)

    def normalise_rows(job: RowsJob, operands: Operands, start: int, stop: int) -> None:
        length, means, scales = job.length, new_scalars(), new_scalars()
        for task in range(start, stop):
            rows, first = part_size(job.rows, task), task * job.rows.chunk * length
            x, out = typed(operands.x) + first, typed(operands.out) + first
            for i in range(rows):
                means[i] = find_mean(x + i * length, length)
            for i in range(rows):
                scales[i] = find_scale(x + i * length, length, means[i], job.epsilon)
            for i in range(rows):
                normalise(x + i * length, out + i * length, length, means[i], scales[i], operands)

    return routine(normalise_rows)
