"""Quantises each row of floats to bytes, by a scale and a zero point of its own."""

from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.reduce.rows import map_row, reduce_row
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_least, at_most, constant, fma, running_maximum
from shapes.quantised.linear import QuantiseJob, QuantiseOperands
from shapes.target import BLOCK

_LEAST_SCALE = 2.0**-126
_ROUNDER = 2.0**23
"""Beside it the spacing of floats is 1, so adding it rounds, and leaves the integer in the low bits."""


@codegen
def _quantise_row(job: Pointer, operands: Pointer, row: Vector) -> None:
    """A row that is not finite gets a scale of NaN, which reaches all its results."""
    x, nothing = operands.x.cast("float32") + row * job.length, constant(0, "float32", BLOCK)
    above = reduce_row(lambda at, count: (x + at).load(BLOCK, count), job.length, nothing, running_maximum)
    below = reduce_row(lambda at, count: -(x + at).load(BLOCK, count), job.length, nothing, at_least)
    scale = at_least(above / 255.0 + below / 255.0, _LEAST_SCALE)
    inverse, zero = 1.0 / scale, below / scale + _ROUNDER

    def codes(at: Vector, count: Vector | None) -> Vector:
        level = fma((x + at).load(BLOCK, count), inverse, zero)
        return convert(at_most(at_least(level, _ROUNDER), _ROUNDER + 255).bits_as("uint32"), "uint8")

    map_row(codes, operands.codes.cast("uint8") + row * job.codes_row, job.length, BLOCK)
    operands.scales.cast("float32")[row] = scale + scale * 0.0
    operands.zeros.cast("int32")[row] = zero.bits_as("int32") & 255


def quantise_rows(job: QuantiseJob, operands: QuantiseOperands, tasks: Tasks) -> None:
    for row in range(tasks.start * job.rows.chunk, min(tasks.stop * job.rows.chunk, job.rows.size)):
        _quantise_row(job, operands, row)


def build() -> Routine:
    return routine(quantise_rows)
