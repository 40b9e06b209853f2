"""A few rows times a large matrix. Several rows of b at a time are scaled, and added to the result."""

from numba_kernels.kernels.cursor import advance, cursor_at, part_size, turn_of
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import repeat, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.runs import zero_run
from numba_kernels.simd.vector import Vector, fma
from shapes.matmul.along_rows import AlongRowsJob, AlongRowsKind
from shapes.matmul.tiny import TinyOperands
from shapes.target import BLOCK


def build(kind: AlongRowsKind) -> Routine:
    as_a, as_b, as_out = cast_to(kind.a), cast_to(kind.b), cast_to(kind.sums)
    streams = 8 if kind.rows == 1 else 4

    def add_rows(job: Pointer, a: Pointer, b: Pointer, out: Pointer, columns: Vector, count: int) -> None:
        rows, depth = job.row_axis, job.depth_axis
        b_rows, out_rows = (
            [b + depth.b * k for k in range(count)],
            [out + rows.out * r for r in range(kind.rows)],
        )
        factors = [
            [convert(a[rows.a * r + depth.a * k], kind.sums) for k in range(count)] for r in range(kind.rows)
        ]
        ahead = depth.b * count

        def add_vector(column: Vector, lanes: Vector | None) -> None:
            values = [convert((row + column).load(BLOCK, lanes), kind.sums) for row in b_rows]
            if kind.prefetches:
                for row in b_rows:
                    (row + column + ahead).prefetch(level=2)
            for row, own in zip(out_rows, factors, strict=True):
                total = values[0] * own[0]
                for value, factor in zip(values[1:], own[1:], strict=True):
                    total = fma(value, factor, total)
                (row + column).store((row + column).load(BLOCK, lanes) + total, lanes)

        for vector in repeat(columns // BLOCK):
            add_vector(vector * BLOCK, None)
        with when(rest := columns % BLOCK):
            add_vector(columns - rest, rest)

    @codegen
    def multiply(job: Pointer, a: Pointer, b: Pointer, out: Pointer, columns: Vector, depth: Vector) -> None:
        for r in repeat(kind.rows):
            zero_run(out + job.row_axis.out * r, columns)
        for count, first, turns in (
            (streams, 0, depth // streams),
            (1, depth - depth % streams, depth % streams),
        ):
            for turn in repeat(turns):
                k = turn * count + first
                add_rows(job, a + k * job.depth_axis.a, b + k * job.depth_axis.b, out, columns, count)

    def along_rows(job: AlongRowsJob, operands: TinyOperands, tasks: Tasks) -> None:
        cursor = cursor_at(job.tasks, tasks.start)
        for _ in range(tasks.start, tasks.stop):
            a, b, out = (
                as_a(operands.a) + cursor.a,
                as_b(operands.b) + cursor.b,
                as_out(operands.out) + cursor.out,
            )
            columns = part_size(job.columns, turn_of(cursor, len(job.tasks) - 1))
            multiply(job, a, b, out, columns, part_size(job.depth, turn_of(cursor, 0)))
            advance(job.tasks, cursor)

    return routine(along_rows)
