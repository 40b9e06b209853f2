"""Softmax and its logarithm along rows. Each pass covers several rows, so that their reductions overlap."""

import math
import operator
from collections.abc import Callable

from numba_kernels.kernels.cursor import part_size
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.reduce.log_total import at_peak, below_peak, log_of_total
from numba_kernels.kernels.reduce.rows import Vectors, map_row, reduce_row
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, on_stack, routine
from numba_kernels.simd.functions import exp_of_nonpositive
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_least, constant
from shapes.operands import CopyOperands
from shapes.reduce.rows import MOST_ROWS, RowsJob


def build(dtype: str, lanes: int, logarithm: bool) -> Routine:
    typed, new_scalars = cast_to(dtype), on_stack(dtype, MOST_ROWS)
    zeros, lowest = constant(0, dtype, lanes), constant(-math.inf, dtype, lanes)

    def reader(row: Pointer, then: Callable[[Vector], Vector] = lambda v: v, width: int = lanes) -> Vectors:
        return lambda offset, count: then((row + offset).load(width, count))

    # The peak may drop a NaN: subtracting it from that NaN still poisons the row's sum.
    find_peak = codegen(lambda x, length: reduce_row(reader(x), length, lowest, at_least))
    subtract = codegen(
        lambda x, out, length, value: map_row(reader(x, lambda v: v - value), out, length, lanes)
    )

    @codegen
    def exponentiate(out: Pointer, length: Vector) -> None:
        map_row(reader(out, exp_of_nonpositive, 2 * lanes), out, length, 2 * lanes)

    @codegen
    def find_normaliser(out: Pointer, length: Vector) -> Vector:
        if logarithm:
            others, peaks = (
                reduce_row(reader(out, f), length, zeros, operator.add) for f in (below_peak, at_peak)
            )
            return log_of_total(others, peaks)
        return 1.0 / reduce_row(reader(out), length, zeros, operator.add)

    @codegen
    def normalise(out: Pointer, length: Vector, value: Vector) -> None:
        map_row(reader(out, lambda v: v - value if logarithm else v * value), out, length, lanes)

    def softmax_rows(job: RowsJob, operands: CopyOperands, tasks: Tasks) -> None:
        length, scalars = job.length, new_scalars()
        for task in range(tasks.start, tasks.stop):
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

    return routine(softmax_rows)
