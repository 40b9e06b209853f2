"""Products so shallow that one operand stays in registers."""

from numba_kernels.kernels.cursor import advance, cursor_at, part_size, turn_of
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import repeat
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_most, fma, from_scalars
from shapes.matmul.tiny import TinyJob, TinyKind, TinyOperands
from shapes.target import BLOCK


def build(kind: TinyKind) -> Routine:
    as_a, as_b, as_out = cast_to(kind.a), cast_to(kind.b), cast_to(kind.out)
    depth, columns, dtype = kind.depth, kind.columns, kind.sums

    def dot(factors: list[Vector], vectors: list[Vector]) -> Vector:
        total = factors[0] * convert(vectors[0], dtype)
        for factor, vector in zip(factors[1:], vectors[1:], strict=True):
            total = fma(factor, convert(vector, dtype), total)
        return total

    @codegen
    def multiply(job: Pointer, a: Pointer, b: Pointer, out: Pointer, rows: Vector) -> None:
        a_row, out_row, a_stride, length = (
            job.row_axis.a,
            job.row_axis.out,
            job.depth_axis.a,
            job.column_axis.size,
        )
        b_rows = [b + job.depth_axis.b * k for k in range(depth)]
        if columns:
            stride = job.column_axis.b
            held = [
                p.load(columns) if kind.adjacent else from_scalars([p[stride * j] for j in range(columns)])
                for p in b_rows
            ]
        for i in repeat(rows):
            factors, row = (
                [convert(a[i * a_row + a_stride * k], dtype) for k in range(depth)],
                out + i * out_row,
            )
            if columns:
                row.store(dot(factors, held))
            else:
                # The last vector overlaps its neighbour.
                for turn in repeat((length + BLOCK - 1) // BLOCK):
                    first = at_most(turn * BLOCK, length - BLOCK)
                    (row + first).store(dot(factors, [(p + first).load(BLOCK) for p in b_rows]))

    def tiny(job: TinyJob, operands: TinyOperands, tasks: Tasks) -> None:
        cursor, last, axis = cursor_at(job.tasks, tasks.start), len(job.tasks) - 1, job.matrix_axis
        for _ in range(tasks.start, tasks.stop):
            a, b, out = (
                as_a(operands.a) + cursor.a,
                as_b(operands.b) + cursor.b,
                as_out(operands.out) + cursor.out,
            )
            rows = part_size(job.rows, turn_of(cursor, last))
            for i in range(part_size(job.matrices, turn_of(cursor, last - 1))):
                multiply(job, a + i * axis.a, b + i * axis.b, out + i * axis.out, rows)
            advance(job.tasks, cursor)

    return routine(tiny)
