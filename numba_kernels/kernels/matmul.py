"""The matmul family: its parallel kernel, and the blocked product on the tile."""

from typing import Any

import numpy as np
from numba import njit, prange

from numba_kernels.kernels.cursor import advance, move, new_counters, new_offsets, part_size, seek, turn_count
from numba_kernels.kernels.launch import Operands
from numba_kernels.kernels.reorder import copy_matrix
from numba_kernels.kernels.strip import aim, as_rows, new_strip, prefetch_step, set_line, set_row, start_strip
from numba_kernels.kernels.team import run_share
from numba_kernels.runtime.compiler import OPTIONS, Routine, helper
from numba_kernels.simd.bridge import address, invoke, routine
from shapes.matmul.job import ProductJob
from shapes.tiling import DOT_COLUMNS


@njit(parallel=True, **OPTIONS)
def matmul_kernel(team: int, workers: int) -> None:
    """The workers share batch x row blocks x column panels."""
    for worker in prange(workers):
        run_share(team, int(np.intp(worker)))


@helper
def _list_rows(job: ProductJob, table: Any, stack: int, rows: int) -> None:
    outer, inner = job.stack_axis, job.row_axis
    for i in range(stack):
        for j in range(rows):
            a = (i * rows + j) * job.a.row if address(job.a.packer.copy) else i * outer.x + j * inner.x
            bias, residual = i * outer.bias + j * inner.bias, i * outer.residual + j * inner.residual
            set_row(table[i * rows + j], a, bias, residual, i * outer.out + j * inner.out)


@helper
def _pack_a(job: ProductJob, a: Any, packed: Any, stack: int, rows: int, depth: int) -> None:
    """An odd depth of pairs ends in a zero."""
    packer = job.a.packer
    for i in range(stack):
        source, target = (
            a + i * job.stack_axis.x * job.a.item_bytes,
            packed + i * rows * job.a.row * job.sum_bytes,
        )
        copy_matrix(packer.copy, packer.steps, source, target, rows, depth, depth + depth % job.depth.unit)


@helper
def _run_passes(
    job: ProductJob, operands: Any, strip: Any, offsets: Any, b: Any, chunk: int, depth: int
) -> None:
    """One chunk of the depth, for each pass in a chunk of the columns."""
    passes, packer, unit = job.passes, job.b.packer, job.depth.unit
    columns, packs = part_size(job.columns, chunk), address(packer.copy) != 0
    steps = depth // unit if job.depth.has_tail else (depth + unit - 1) // unit
    set_line(strip, steps, job.a.step, passes.columns if packs else job.b.step)
    strip.dot_tail, strip.partial = depth % unit, operands.scratch + job.partial_at
    done = 0
    while done < columns:
        is_last = chunk * job.columns.chunk + done + passes.columns >= job.columns.size
        overlap = passes.overlap if is_last else 0
        strip.columns = min(passes.columns, columns - done) + overlap
        strip.b = b + -overlap * job.b.column * job.b.item_bytes
        if packs:
            copy_matrix(
                packer.copy,
                packer.steps,
                strip.b,
                operands.scratch + packer.at,
                depth,
                strip.columns,
                passes.columns,
            )
            strip.b = operands.scratch + packer.at
        aim(strip, operands, offsets, done - overlap)
        b += job.b.next_pass * job.b.item_bytes
        strip.ahead = b if job.b.prefetches else strip.b
        invoke(passes.last_tile if is_last else passes.tile, strip)
        strip.partial += strip.row_count * max(passes.columns, DOT_COLUMNS) * job.sum_bytes
        done += passes.columns


def build_product() -> Routine:
    def multiply_blocks(job: ProductJob, operands: Operands, start: int, stop: int) -> None:
        counters, offsets, strip = new_counters(), new_offsets(), new_strip()
        summed_counters, summed = new_counters(), new_offsets()
        seek(job.blocks, counters, offsets, start // job.slices)
        seek(job.summed, summed_counters, summed, 0)
        start_strip(strip, job.epilogue)
        strip.rows, strip.dot_column = as_rows(operands.scratch), job.b.column
        strip.block_rows = job.stack.chunk * job.rows.chunk
        last, turns, packs_a = len(job.blocks) - 1, turn_count(job.summed), address(job.a.packer.copy) != 0
        memo = operands.memo
        by_stack, first_slice = job.stack.chunk > 1, start % job.slices
        sliced_axis = job.stack_axis if by_stack else job.row_axis
        while start < stop:
            end_slice = min(first_slice + stop - start, job.slices)
            stack, rows = part_size(job.stack, counters[last - 2]), part_size(job.rows, counters[last - 1])
            skipped = 0
            if end_slice - first_slice < job.slices:
                size = stack if by_stack else rows
                skipped = size * first_slice // job.slices
                size = size * end_slice // job.slices - skipped
                stack, rows = (size, rows) if by_stack else (stack, size)
            start, first_slice = start + end_slice - first_slice, 0
            if not stack * rows:
                advance(job.blocks, counters, offsets)
                continue
            move(offsets, sliced_axis, skipped)
            if stack != memo.listed or rows != memo.listed_count:
                memo.listed, memo.listed_count, memo.copied = stack, rows, 0
                _list_rows(job, strip.rows, stack, rows)
            strip.row_count = stack * rows
            strip.ahead_step_bytes = prefetch_step(stack * rows, job.passes.tile_rows) * job.b.prefetches
            total = part_size(job.depth.parts, counters[0])
            chunks = max((total + job.depth.chunk - 1) // job.depth.chunk, 1)
            for turn in range(turns):
                for chunk in range(chunks):
                    done = chunk * job.depth.chunk
                    depth = min(job.depth.chunk, total - done)
                    strip.resumes, strip.finishes = turn + chunk > 0, turn + chunk == turns + chunks - 2
                    a = operands.x + (offsets.x + summed.x + done * job.depth.axis.x) * job.a.item_bytes
                    strip.a = operands.scratch + job.a.packer.at if packs_a else a
                    if packs_a and (address(a) != memo.copied or depth != memo.copied_count):
                        memo.copied, memo.copied_count = address(a), depth
                        _pack_a(job, a, strip.a, stack, rows, depth)
                    b = operands.y + (offsets.y + summed.y + done * job.depth.axis.y) * job.b.item_bytes
                    _run_passes(job, operands, strip, offsets, b, counters[last], depth)
                advance(job.summed, summed_counters, summed)
            move(offsets, sliced_axis, -skipped)
            advance(job.blocks, counters, offsets)

    return routine(multiply_blocks)
