"""Small products, a few rows by one vector at a time, straight from their operands."""

import operator
from functools import reduce

from numba_kernels.kernels.cursor import advance, cursor_at, part_size, turn_of
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, opaque, repeat, times, when
from numba_kernels.simd.lanes import fold
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, constant, fma
from shapes.matmul.small import ROWS, SmallJob, SmallKind
from shapes.matmul.tiny import TinyOperands

_LONG_DEPTH = 32


def build(kind: SmallKind) -> Routine:
    as_a, as_b, as_out, lanes = cast_to(kind.a), cast_to(kind.b), cast_to(kind.out), kind.lanes

    def summed(
        job: Pointer, a_rows: list[Pointer], b: Pointer, depth: Vector, count: Vector | None
    ) -> list[Vector]:
        """Along a long depth, several sets of sums take turns, so that none waits for itself."""
        a_at, b_at, a_stride, b_stride = Variable(0), Variable(0), job.depth_axis.a, job.depth_axis.b
        first, *others = (
            [Variable(constant(0, kind.sums, lanes)) for _ in a_rows] for _ in range(max(4 // len(a_rows), 2))
        )

        def take(totals: list[Variable]) -> None:
            columns = convert((b + b_at.value).load(lanes, count), kind.sums)
            for total, row in zip(totals, a_rows, strict=True):
                total.value = fma(convert(row[a_at.value], kind.sums), columns, total.value)
            a_at.value, b_at.value = opaque(a_at.value + a_stride), opaque(b_at.value + b_stride)

        left = Variable(depth)
        with when(depth >= _LONG_DEPTH):
            for _ in times(depth // (1 + len(others))):
                for totals in (first, *others):
                    take(totals)
            for total, *more in zip(first, *others, strict=True):
                total.value = reduce(operator.add, (own.value for own in more), total.value)
            left.value = depth % (1 + len(others))
        for _ in times(left.value):
            take(first)
        return [total.value for total in first]

    def dotted(a_rows: list[Pointer], b: Pointer, depth: Vector) -> list[Vector]:
        totals = [Variable(constant(0, kind.sums, lanes)) for _ in a_rows]

        def take(first: Vector, count: Vector | None) -> None:
            column = convert((b + first).load(lanes, count), kind.sums)
            for total, row in zip(totals, a_rows, strict=True):
                total.value = fma(convert((row + first).load(lanes, count), kind.sums), column, total.value)

        for vector in repeat(depth // lanes):
            take(vector * lanes, None)
        with when(rest := depth % lanes):
            take(depth - rest, rest)
        return [fold(total.value, operator.add) for total in totals]

    @codegen
    def multiply(job: Pointer, a: Pointer, b: Pointer, out: Pointer, rows: Vector, depth: Vector) -> None:
        a_row, out_row, columns = job.row_axis.a, job.row_axis.out, job.columns

        def multiply_rows(first: Vector, height: int) -> None:
            a_rows = [a + (first + r) * a_row for r in range(height)]
            if kind.dots:
                for r, total in enumerate(dotted(a_rows, b, depth)):
                    out[(first + r) * out_row] = total
                return

            def multiply_vector(column: Vector, count: Vector | None) -> None:
                for r, total in enumerate(summed(job, a_rows, b + column, depth, count)):
                    (out + ((first + r) * out_row + column)).store(total, count)

            for vector in repeat(columns // lanes):
                multiply_vector(vector * lanes, None)
            if lanes > 1:
                with when(rest := columns % lanes):
                    multiply_vector(columns - rest, rest)

        for turn in repeat(rows // ROWS):
            multiply_rows(turn * ROWS, ROWS)
        for height in (2, 1):
            with when(rows & height):
                multiply_rows(rows & -2 * height, height)

    def small(job: SmallJob, operands: TinyOperands, tasks: Tasks) -> None:
        cursor, last, axis = cursor_at(job.tasks, tasks.start), len(job.tasks) - 1, job.matrix_axis
        for _ in range(tasks.start, tasks.stop):
            a, b = as_a(operands.a) + cursor.a, as_b(operands.b) + cursor.b
            out, depth = as_out(operands.out) + cursor.out, part_size(job.depth, turn_of(cursor, 0))
            rows = part_size(job.rows, turn_of(cursor, last))
            for i in range(part_size(job.matrices, turn_of(cursor, last - 1))):
                multiply(job, a + i * axis.a, b + i * axis.b, out + i * axis.out, rows, depth)
            advance(job.tasks, cursor)

    return routine(small)
