"""Softmax of short rows."""

import operator
from collections.abc import Callable

from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.flow import Variable, repeat
from numba_kernels.simd.functions import exp_of_nonpositive
from numba_kernels.simd.lanes import first_lanes, fold
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_least, at_most, index, where
from shapes.operands import CopyOperands
from shapes.reduce.rows import RowsJob
from shapes.reduce.softmax import SOFTMAX_GROUP


def build(dtype: str, lanes: int) -> Routine:
    """A few rows side by side share their loops, and fill the waits in each other's exponentials."""
    typed, group = cast_to(dtype), range(SOFTMAX_GROUP)

    @codegen
    def normalise(x: Pointer, out: Pointer, length: Vector, rows: Vector) -> None:
        # A short group repeats its last row. So each turn loads all before it stores, to work in place.
        starts = [at_most(index(r), rows - 1) * length for r in group]
        whole, last = (length - 1) // lanes, length - lanes

        def load(source: Pointer, offset: Vector) -> list[Vector]:
            return [(source + start + offset).load(lanes) for start in starts]

        def store(offset: Vector, vectors: list[Vector]) -> None:
            for start, vector in zip(starts, vectors, strict=True):
                (out + start + offset).store(vector)

        def accumulate(totals: list[Variable], vectors: list[Vector], combine: Callable[..., Vector]) -> None:
            for total, vector in zip(totals, vectors, strict=True):
                total.value = combine(total.value, vector)

        highest = list(map(Variable, load(x, last)))
        for turn in repeat(whole):
            accumulate(highest, load(x, turn * lanes), at_least)
        peaks = [fold(vector.value, at_least) for vector in highest]

        def powers(offset: Vector) -> list[Vector]:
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

    def softmax_groups(job: RowsJob, operands: CopyOperands, tasks: Tasks) -> None:
        end = min(tasks.stop * job.rows.chunk, job.rows.size)
        for row in range(tasks.start * job.rows.chunk, end, SOFTMAX_GROUP):
            first = row * job.length
            normalise(typed(operands.x) + first, typed(operands.out) + first, job.length, end - row)

    return routine(softmax_groups)
