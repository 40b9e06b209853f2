"""The matmul family: the blocked product on the tile, and the product of tiny matrices."""

from typing import Any

import numpy as np
from numba import njit, prange

from numba_kernels.kernels.cursor import advance, new_counters, new_offsets, part_size, seek, turn_count
from numba_kernels.kernels.program import Operands, run_share
from numba_kernels.kernels.reorder import copy_matrix
from numba_kernels.kernels.strip import aim, as_rows, new_strip, prefetch_step, set_line, set_row, start_strip
from numba_kernels.runtime.compiler import OPTIONS, Routine, helper
from numba_kernels.simd.bridge import address, cast_to, invoke, routine, traced
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import repeat
from numba_kernels.simd.value import fma, gather
from shapes.dtypes import working
from shapes.matmul.choose import TinyJob
from shapes.matmul.tiled import ProductJob
from shapes.tiling import DOT_COLUMNS


@njit(parallel=True, **OPTIONS)
def matmul_kernel(launch: int, operands: int, panels: int, workers: int) -> None:
    """Each worker takes a contiguous share of batch x row blocks x column panels."""
    for worker in prange(workers):
        share = np.intp(worker)
        run_share(launch, operands, panels * share // workers, panels * (share + 1) // workers, share)


@helper
def _list_rows(job: ProductJob, table: Any, stack: int, rows: int) -> None:
    outer, inner = job.stack_axis, job.row_axis
    for i in range(stack):
        for j in range(rows):
            a = (i * rows + j) * job.a_row if address(job.a_packer.copy) else i * outer.x + j * inner.x
            bias, residual = i * outer.bias + j * inner.bias, i * outer.residual + j * inner.residual
            set_row(table[i * rows + j], a, bias, residual, i * outer.out + j * inner.out)


@helper
def _pack_a(job: ProductJob, a: Any, packed: Any, stack: int, rows: int, depth: int) -> None:
    """An odd depth of pairs ends in a zero."""
    packer = job.a_packer
    for i in range(stack):
        source, target = (
            a + i * job.stack_axis.x * job.a_item_bytes,
            packed + i * rows * job.a_row * job.sum_bytes,
        )
        copy_matrix(packer.copy, packer.steps, source, target, rows, depth, depth + depth % job.depth_unit)


@helper
def _run_passes(
    job: ProductJob,
    operands: Any,
    strip: Any,
    offsets: Any,
    b: Any,
    first_column: int,
    columns: int,
    depth: int,
) -> None:
    """One chunk of the depth, for each pass of a task's columns."""
    steps = depth // job.depth_unit if job.is_dot else (depth + job.depth_unit - 1) // job.depth_unit
    strip.dot_tail = depth % job.depth_unit
    strip.partial = operands.scratch + job.partial_at
    done = 0
    while done < columns:
        strip.columns = min(job.pass_columns, columns - done)
        if first_column + done < job.b_packed_from:
            strip.b = b
            set_line(strip, steps, job.a_step, job.b_step)
        else:
            strip.b = operands.scratch + job.b_packer.at
            copy_matrix(
                job.b_packer.copy, job.b_packer.steps, b, strip.b, depth, strip.columns, job.pass_columns
            )
            set_line(strip, steps, job.a_step, job.pass_columns)
        aim(strip, operands, offsets, done)
        b += job.b_pass * job.b_item_bytes
        done += strip.columns
        strip.ahead = b if job.prefetches else strip.b
        invoke(job.last_tile if first_column + done == job.columns.size else job.tile, strip)
        strip.partial += strip.row_count * max(job.pass_columns, DOT_COLUMNS) * job.sum_bytes


def build_product() -> Routine:
    def multiply_blocks(job: ProductJob, operands: Operands, start: int, stop: int) -> None:
        counters, offsets, strip = new_counters(), new_offsets(), new_strip()
        summed_counters, summed = new_counters(), new_offsets()
        seek(job.tasks, counters, offsets, start)
        seek(job.summed, summed_counters, summed, 0)
        start_strip(strip, job.epilogue)
        strip.rows, strip.dot_column = as_rows(operands.scratch), job.b_column
        last, turns = len(job.tasks) - 1, turn_count(job.summed)
        listed_stack = listed_rows = packed_a = 0
        for _ in range(start, stop):
            stack, rows = part_size(job.stack, counters[last - 2]), part_size(job.rows, counters[last - 1])
            if stack != listed_stack or rows != listed_rows:
                listed_stack, listed_rows, packed_a = stack, rows, 0
                _list_rows(job, strip.rows, stack, rows)
                strip.row_count = stack * rows
                strip.ahead_step_bytes = prefetch_step(stack * rows, job.tile_rows) if job.prefetches else 0
            first_column, columns = counters[last] * job.columns.chunk, part_size(job.columns, counters[last])
            total = part_size(job.parts, counters[0])
            chunks = max((total + job.depth_chunk - 1) // job.depth_chunk, 1)
            for turn in range(turns):
                for chunk in range(chunks):
                    done = chunk * job.depth_chunk
                    depth = min(job.depth_chunk, total - done)
                    strip.resumes, strip.finishes = turn + chunk > 0, turn + chunk == turns + chunks - 2
                    a = operands.x + (offsets.x + summed.x + done * job.depth_axis.x) * job.a_item_bytes
                    strip.a = operands.scratch + job.a_packer.at if address(job.a_packer.copy) else a
                    if address(job.a_packer.copy) and (address(a) != packed_a or chunks > 1 or counters[0]):
                        packed_a = address(a)
                        _pack_a(job, a, strip.a, stack, rows, depth)
                    b = operands.y + (offsets.y + summed.y + done * job.depth_axis.y) * job.b_item_bytes
                    _run_passes(job, operands, strip, offsets, b, first_column, columns, depth)
                advance(job.summed, summed_counters, summed)
            advance(job.tasks, counters, offsets)

    return routine(multiply_blocks)


def build_tiny_product(
    depth: int, columns: int, adjacent: bool, a_dtype: str, b_dtype: str, stored: str
) -> Routine:
    as_a, as_b, as_out = cast_to(a_dtype), cast_to(b_dtype), cast_to(stored)
    dtype = working(stored)

    @traced
    def multiply(job: Any, a: Any, b: Any, out: Any, rows: Any) -> None:
        a_row, out_row, a_step = job.row_axis.x, job.row_axis.out, job.depth_axis.x
        b_rows = [b + job.depth_axis.y * k for k in range(depth)]
        loaded = [
            p.load(columns) if adjacent else gather([p[job.b_column * j] for j in range(columns)])
            for p in b_rows
        ]
        first, *rest = (convert(vector, dtype) for vector in loaded)
        for i in repeat(rows):
            total = convert(a[i * a_row], dtype) * first
            for k, vector in enumerate(rest, 1):
                total = fma(convert(a[i * a_row + a_step * k], dtype), vector, total)
            (out + i * out_row).store(total)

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
