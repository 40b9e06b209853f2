"""The matmul family, and the product on the tile.

A task is a slice of a part of the result: (batch x rows x columns). It takes the depth a chunk at a time,
and for each pass of columns calls the tile on all its rows and one panel of b.
"""

from numba import njit, prange

from numba_kernels.kernels.cursor import advance, cursor_at, move, part_size, turn_count, turn_of
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.launch.team import claim, join, leave
from numba_kernels.kernels.layout.matrix import copy_matrix
from numba_kernels.kernels.tile.strip import aim, new_strip, prefetch_stride, start_strip
from numba_kernels.kernels.tile.tables import entry, list_line, put, replicate, set_line
from numba_kernels.runtime.compiler import OPTIONS, Routine, helper
from numba_kernels.simd.bridge import address, codegen, invoke, routine
from numba_kernels.simd.flow import repeat
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, constant, index, where
from shapes.matmul.job import TiledJob, TiledOperands
from shapes.tile.kind import DOT_COLUMNS


@njit(parallel=True, **OPTIONS)
def matmul_kernel(team: int, workers: int) -> None:
    for worker in prange(workers):
        parts = join(team, worker)
        while claim(parts):
            # The body is `multiply_parts`, a tiny product, the packing of b, or attention.
            invoke(parts.body, parts.job, parts.operands, parts.tasks)
        leave(parts)


@codegen
def _list_rows(job: Pointer, table: Pointer, stack: Vector, rows: Vector) -> None:
    put(table, constant(0, "int64", 4))
    count = index(1)
    for axis, turns in ((job.row_axis, rows), (job.stack_axis, stack)):
        a = where(job.a.packed_row.differs(0), count * job.a.packed_row, axis.a)
        count = replicate(table, count, turns, entry(a, axis.bias, axis.residual, axis.out))


@codegen
def _pack_a(job: Pointer, a: Pointer, packed: Pointer, stack: Vector, rows: Vector, depth: Vector) -> None:
    for i in repeat(stack):
        copy_matrix(
            job.a.packing, a + i * job.stack_axis.a, packed + i * rows * job.a.packed_row, rows, depth
        )


@helper
def _run_passes(
    job: Pointer, operands: Pointer, strip: Pointer, cursor: Pointer, b: Pointer, depth: int
) -> None:
    """One chunk of the depth, for each pass in the part's columns."""
    passes, unit, chunk = job.passes, job.depth.unit, turn_of(cursor, len(job.parts) - 1)
    columns, partial = part_size(job.columns, chunk), operands.partial
    strip.depth.dot_tail = depth % unit * job.depth.has_tail
    set_line(strip.depth, (depth - strip.depth.dot_tail + unit - 1) // unit, job.a.stride, job.b.stride)
    list_line(strip.depth, operands.depth, job.depth.in_bursts)
    done = 0
    while done < columns:
        is_last = chunk * job.columns.chunk + done + passes.columns >= job.columns.size
        overlap = job.overlap if is_last else 0
        strip.columns = min(passes.columns, columns - done) + overlap
        strip.b, strip.partial = b + -overlap * job.b.column, partial
        if address(job.b.packing.code):
            copy_matrix(job.b.packing, strip.b, operands.packed_b, depth, strip.columns)
            strip.b = operands.packed_b
        aim(strip, operands, cursor, done - overlap)
        b += job.b.next_pass
        strip.ahead = strip.b
        if job.b.prefetches:
            strip.ahead = b
        invoke(passes.last_tile if is_last else passes.tile, strip)
        partial += strip.row_count * max(passes.columns, DOT_COLUMNS)
        done += passes.columns


def multiply_parts(job: TiledJob, operands: TiledOperands, tasks: Tasks) -> None:
    start, stop, memo, strip = tasks.start, tasks.stop, tasks.memo, new_strip()
    cursor, summed = cursor_at(job.parts, start // job.slices), cursor_at(job.summed, 0)
    start_strip(strip, job.epilogue)
    strip.rows, strip.unsliced_rows, strip.dot_column = (
        operands.rows,
        job.stack.chunk * job.rows.chunk,
        job.b.column,
    )
    last, turns = len(job.parts) - 1, turn_count(job.summed)
    by_stack, first_slice = job.stack.chunk > 1, start % job.slices
    sliced_axis = job.stack_axis if by_stack else job.row_axis
    while start < stop:
        end_slice = min(first_slice + stop - start, job.slices)
        stack, rows = (
            part_size(job.stack, turn_of(cursor, last - 2)),
            part_size(job.rows, turn_of(cursor, last - 1)),
        )
        skipped = 0
        if end_slice - first_slice < job.slices:
            size = stack if by_stack else rows
            skipped = size * first_slice // job.slices
            size = size * end_slice // job.slices - skipped
            stack, rows = (size, rows) if by_stack else (stack, size)
        start, first_slice = start + end_slice - first_slice, 0
        if stack * rows:
            move(cursor, sliced_axis, skipped)
            if stack != memo.listed or rows != memo.listed_count:
                memo.listed, memo.listed_count, memo.copied = stack, rows, 0
                _list_rows(job, strip.rows, stack, rows)
            strip.row_count = stack * rows
            strip.ahead_stride_bytes = prefetch_stride(stack * rows, job.passes.tile_rows) * job.b.prefetches
            total = part_size(job.depth.parts, turn_of(cursor, 0))
            chunks = max((total + job.depth.chunk - 1) // job.depth.chunk, 1)
            for turn in range(turns):
                for chunk in range(chunks):
                    done = chunk * job.depth.chunk
                    depth = min(job.depth.chunk, total - done)
                    strip.resumes, strip.finishes = turn + chunk > 0, turn + chunk == turns + chunks - 2
                    a = operands.a + (cursor.a + summed.a + done * job.depth.axis.a)
                    strip.a = operands.packed_a if job.a.packed_row else a
                    if job.a.packed_row and (address(a) != memo.copied or depth != memo.copied_count):
                        memo.copied, memo.copied_count = address(a), depth
                        _pack_a(job, a, operands.packed_a, stack, rows, depth)
                    b = operands.b + (cursor.b + summed.b + done * job.depth.axis.b)
                    _run_passes(job, operands, strip, cursor, b, depth)
                advance(job.summed, summed)
            move(cursor, sliced_axis, -skipped)
        advance(job.parts, cursor)


def build() -> Routine:
    return routine(multiply_parts)
