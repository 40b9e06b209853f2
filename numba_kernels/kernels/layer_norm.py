"""Layer normalisation. Each pass covers several rows, so that their reductions overlap."""

import operator
from typing import Any

from numba_kernels.kernels.cursor import part_size
from numba_kernels.kernels.launch import Operands
from numba_kernels.kernels.rows import Vectors, map_row, reduce_row
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, on_stack, routine, traced
from numba_kernels.simd.convert import convert
from numba_kernels.simd.value import Value, constant, fma
from shapes.dtypes import working
from shapes.normalise import MOST_ROWS, RowsJob
from shapes.target import BLOCK


def build_layer_norm(stored: str, register_lanes: int, weighted: bool, biased: bool) -> Routine:
    dtype, lanes = working(stored), min(2 * register_lanes, BLOCK)
    typed, new_scalars = cast_to(stored), on_stack(dtype, MOST_ROWS)

    def deviations(x: Any, mean: Value) -> Vectors:
        return lambda offset, count: convert((x + offset).load(lanes, count), dtype) - mean

    def average(vectors: Vectors, length: Value) -> Value:
        return reduce_row(vectors, length, constant(0, dtype, lanes), operator.add) / convert(length, dtype)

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

        map_row(results, out, length, lanes)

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
