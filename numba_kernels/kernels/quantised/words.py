"""Rounds each block of 32 floats to 16-bit words with a scale of its own, for a product by 4-bit weights.

A block keeps its room. Its words come first, paired as the weights' codes are: 0 with 4, 1 with 5, and so on.
"""

import operator

from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import repeat
from numba_kernels.simd.lanes import fold
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_least, at_most, fma
from shapes.operands import CopyOperands
from shapes.quantised.linear import QuantiseJob
from shapes.tile.kind import NIBBLE_BLOCK

SCALE, TOTAL, CENTRING = range(16, 19)
"""After the words: their scale; the sum of what they stand for; and -8 times their own sum."""
_ROUNDER, _ROUNDER_BITS = 1.5 * 2.0**23, 0x4B400000
_PAIRED = [first + i // 2 + i % 2 * 4 for first in range(0, NIBBLE_BLOCK, 8) for i in range(8)]


@codegen
def _round_row(job: Pointer, operands: Pointer, row: Vector) -> None:
    for block in repeat(job.codes_row // NIBBLE_BLOCK):
        first = block * NIBBLE_BLOCK
        x = (operands.x.cast("float32") + (row * job.length + first)).load(
            NIBBLE_BLOCK, at_most(job.length - first, NIBBLE_BLOCK)
        )
        # As integers, a NaN is the largest of all.
        peak = fold(abs(x).bits_as("int32"), at_least).bits_as("float32")
        scale = at_least(peak * (1 / 32767), 2.0**-126)
        words = fma(x, 1.0 / scale, _ROUNDER).bits_as("int32") - _ROUNDER_BITS
        out, total = operands.out.cast("float32") + (row * job.codes_row + first), fold(words, operator.add)
        out.cast("int16").store(words.shuffled(_PAIRED))
        out[SCALE], out[TOTAL] = scale + scale * 0.0, convert(total, "float32") * scale
        out.cast("int32")[CENTRING] = total * -8


def round_to_words(job: QuantiseJob, operands: CopyOperands, tasks: Tasks) -> None:
    for row in range(tasks.start * job.rows.chunk, min(tasks.stop * job.rows.chunk, job.rows.size)):
        _round_row(job, operands, row)


def build() -> Routine:
    return routine(round_to_words)
