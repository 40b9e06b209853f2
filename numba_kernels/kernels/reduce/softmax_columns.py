"""Softmax and its logarithm along an axis that is not the last. Each lane has its own column."""

import math

from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.reduce.log_total import at_peak, below_peak, log_of_total
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, repeat
from numba_kernels.simd.functions import exp_of_nonpositive
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_least, constant
from shapes.operands import CopyOperands
from shapes.reduce.rows import RowsJob
from shapes.target import BLOCK


def build(dtype: str, logarithm: bool) -> Routine:
    typed = cast_to(dtype)

    def normalise(x: Pointer, out: Pointer, length: Vector, stride: Vector, count: Vector | None) -> None:
        peak, total = Variable(constant(-math.inf, dtype, BLOCK)), Variable(constant(0, "float64", BLOCK))
        peaks = Variable(total.value)
        for i in repeat(length):
            peak.value = at_least(peak.value, (x + i * stride).load(BLOCK, count))
        for i in repeat(length):
            shifted = (x + i * stride).load(BLOCK, count) - peak.value
            power = below_peak(shifted) if logarithm else exp_of_nonpositive(shifted)
            peaks.value += convert(at_peak(shifted), "float64")
            total.value += convert(power, "float64")
            (out + i * stride).store(shifted if logarithm else power, count)
        normaliser = convert(
            log_of_total(total.value, peaks.value) if logarithm else 1.0 / total.value, dtype
        )
        for i in repeat(length):
            value = (out + i * stride).load(BLOCK, count)
            (out + i * stride).store(value - normaliser if logarithm else value * normaliser, count)

    whole = codegen(lambda x, out, length, stride: normalise(x, out, length, stride, None))
    part = codegen(normalise)

    def softmax_columns(job: RowsJob, operands: CopyOperands, tasks: Tasks) -> None:
        vectors = (job.columns + BLOCK - 1) // BLOCK
        for task in range(tasks.start, tasks.stop):
            column = task % vectors * BLOCK
            first = task // vectors * job.length * job.columns + column
            x, out = typed(operands.x) + first, typed(operands.out) + first
            if column + BLOCK <= job.columns:
                whole(x, out, job.length, job.columns)
            else:
                part(x, out, job.length, job.columns, job.columns - column)

    return routine(softmax_columns)
