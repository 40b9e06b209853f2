"""Products so shallow that one operand stays in registers."""

from typing import Any

from numba_kernels.kernels.cursor import advance, new_counters, new_offsets, part_size, seek
from numba_kernels.kernels.launch import Operands
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, routine, traced
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import repeat
from numba_kernels.simd.value import Value, at_most, fma, gather
from shapes.dtypes import working
from shapes.matmul.tiny import TinyJob
from shapes.target import BLOCK


def build_tiny_product(
    depth: int, columns: int, adjacent: bool, a_dtype: str, b_dtype: str, stored: str
) -> Routine:
    """With `columns` of 0 the rows of b are long, and are read as they are needed."""
    as_a, as_b, as_out = cast_to(a_dtype), cast_to(b_dtype), cast_to(stored)
    dtype = working(stored)

    def dot(factors: list[Value], vectors: list[Value]) -> Value:
        total = factors[0] * convert(vectors[0], dtype)
        for factor, vector in zip(factors[1:], vectors[1:], strict=True):
            total = fma(factor, convert(vector, dtype), total)
        return total

    @traced
    def multiply(job: Any, a: Any, b: Any, out: Any, rows: Any) -> None:
        a_row, out_row, a_step, length = (
            job.row_axis.x,
            job.row_axis.out,
            job.depth_axis.x,
            job.column_axis.size,
        )
        b_rows = [b + job.depth_axis.y * k for k in range(depth)]
        if columns:
            step = job.column_axis.y
            held = [
                p.load(columns) if adjacent else gather([p[step * j] for j in range(columns)]) for p in b_rows
            ]
        for i in repeat(rows):
            factors, row = (
                [convert(a[i * a_row + a_step * k], dtype) for k in range(depth)],
                out + i * out_row,
            )
            if columns:
                row.store(dot(factors, held))
            else:
                # The last vector overlaps its neighbour.
                for turn in repeat((length + BLOCK - 1) // BLOCK):
                    first = at_most(turn * BLOCK, length - BLOCK)
                    (row + first).store(dot(factors, [(p + first).load(BLOCK) for p in b_rows]))

    def multiply_tiny(job: TinyJob, operands: Operands, start: int, stop: int) -> None:
        counters, offsets, step = new_counters(), new_offsets(), job.matrix_axis
        seek(job.tasks, counters, offsets, start)
        for _ in range(start, stop):
            a, b, out = (
                as_a(operands.x) + offsets.x,
                as_b(operands.y) + offsets.y,
                as_out(operands.out) + offsets.out,
            )
            rows = part_size(job.rows, counters[len(job.tasks) - 1])
            for i in range(part_size(job.matrices, counters[len(job.tasks) - 2])):
                multiply(job, a + i * step.x, b + i * step.y, out + i * step.out, rows)
            advance(job.tasks, counters, offsets)

    return routine(multiply_tiny)
