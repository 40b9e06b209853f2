"""Layer and RMS normalisation. Each pass covers several rows, so that their reductions overlap."""

import operator

from numba_kernels.kernels.cursor import part_size
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.reduce.rows import Vectors, map_row, reduce_row
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, on_stack, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, constant, fma
from shapes.dtypes import working
from shapes.reduce.norm import NormKind, NormOperands
from shapes.reduce.rows import MOST_ROWS, RowsJob
from shapes.target import BLOCK


def build(kind: NormKind) -> Routine:
    stored, dtype, lanes = kind.stored, working(kind.stored), min(2 * kind.register_lanes, BLOCK)
    typed, new_scalars = cast_to(stored), on_stack(dtype, MOST_ROWS)

    def deviations(x: Pointer, mean: Vector) -> Vectors:
        return lambda offset, count: convert((x + offset).load(lanes, count), dtype) - mean

    def average(vectors: Vectors, length: Vector) -> Vector:
        return reduce_row(vectors, length, constant(0, dtype, lanes), operator.add) / convert(length, dtype)

    @codegen
    def find_mean(x: Pointer, length: Vector) -> Vector:
        if not kind.centred:
            return constant(0, dtype)
        # Summing offsets from the first element keeps a large common level out of the rounding.
        level = convert(x[0], dtype)
        return level + average(deviations(x, level), length)

    @codegen
    def find_scale(x: Pointer, length: Vector, mean: Vector, epsilon: Vector) -> Vector:
        def squares(offset: Vector, count: Vector | None) -> Vector:
            deviation = deviations(x, mean)(offset, count)
            return deviation * deviation

        return 1.0 / (average(squares, length) + convert(epsilon, dtype)).intrinsic("sqrt")

    @codegen
    def normalise(
        x: Pointer, out: Pointer, length: Vector, mean: Vector, scale: Vector, operands: Pointer
    ) -> None:
        weight, bias = operands.weight.cast(dtype), operands.bias.cast(dtype)

        def results(offset: Vector, count: Vector | None) -> Vector:
            value = deviations(x, mean)(offset, count) * scale
            gain = (weight + offset).load(lanes, count) if kind.weighted else 1.0
            return fma(value, gain, (bias + offset).load(lanes, count)) if kind.biased else value * gain

        map_row(results, out, length, lanes)

    def norm(job: RowsJob, operands: NormOperands, tasks: Tasks) -> None:
        length, means, scales = job.length, new_scalars(), new_scalars()
        for task in range(tasks.start, tasks.stop):
            rows, first = part_size(job.rows, task), task * job.rows.chunk * length
            x, out = typed(operands.x) + first, typed(operands.out) + first
            for i in range(rows):
                means[i] = find_mean(x + i * length, length)
            for i in range(rows):
                scales[i] = find_scale(x + i * length, length, means[i], job.epsilon)
            for i in range(rows):
                normalise(x + i * length, out + i * length, length, means[i], scales[i], operands)

    return routine(norm)
