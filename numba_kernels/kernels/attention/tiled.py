"""Attention on the tile. A task is a panel of queries, which takes the keys a chunk at a time.

Both products are transposed, so that each query has a lane: scores = k @ q.T, and sums = v.T @ weights. The
tile then reads k and v where they lie, and the softmax never crosses lanes.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce

from numba_kernels.kernels.attention.running import (
    locate,
    masked,
    new_task,
    normalised,
    origin_of,
    scale_in_place,
)
from numba_kernels.kernels.cursor import advance, cursor_at
from numba_kernels.kernels.launch.share import Tasks, new_tasks
from numba_kernels.kernels.layout.matrix import copy_matrix
from numba_kernels.kernels.tile.strip import new_strip, start_strip
from numba_kernels.kernels.tile.tables import entry, list_line, put, replicate, set_line
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import address, codegen, invoke, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.functions import exp_of_nonpositive
from numba_kernels.simd.lanes import fold
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.runs import fill_run, zero_run
from numba_kernels.simd.vector import Vector, at_least, at_most, constant, fma, index, where
from shapes.attention.job import AttentionKind, TiledJob, TiledOperands

_TOGETHER = 4
"""The peak is taken over so many keys as a tree, so that it does not wait on itself."""


@codegen
def _start_product(
    strip: Pointer, job: Pointer, rows: Pointer, count: Vector, stride: Vector, sums: Pointer
) -> None:
    """Of up to `count` rows, `stride` apart in a. The tile leaves it in `sums`."""
    start_strip(strip, job.epilogue)
    put(rows, constant(0, "int64", 4))
    replicate(rows, index(1), count, entry(stride, *[index(0)] * 3))
    strip.rows, strip.row_count, strip.unsliced_rows = rows, count, count
    strip.finishes, strip.partial = 0, sums


def build(kind: AttentionKind, lanes: int) -> Routine:
    dtype, has_mask = kind.dtype, kind.mask != "none"
    zeros = constant(0, dtype, lanes)

    @codegen
    def start_panel(job: Pointer, operands: Pointer, task: Pointer, panel: Pointer, q: Pointer) -> None:
        """Spare lanes hold a query of zeros."""
        columns, queries, positions = (
            panel.columns,
            operands.queries.cast(dtype),
            operands.positions.cast(dtype),
        )
        with when(task.heads * task.queries < columns):
            zero_run(queries, job.depth * columns)
            zero_run(positions, columns)
            if has_mask:
                zero_run(operands.staged_mask.cast(dtype), job.keys.chunk * columns)
        for head in repeat(task.heads):
            lane = head * task.queries
            copy_matrix(panel.staging.q, q + head * job.head.q, queries + lane, job.depth, task.queries)
            for position in repeat(task.queries * job.causal):
                positions[lane + position] = position
        scale_in_place(queries, job.depth * columns, convert(job.scale, dtype), lanes)
        fill_run(operands.peaks.cast(dtype), columns, constant(-math.inf, dtype))
        zero_run(operands.totals.cast(dtype), columns)

    def change_scores(
        operands: Pointer, columns: Vector, keys: Vector, change: Callable[[Vector, Vector, Vector], Vector]
    ) -> None:
        """`change(scores, key, first lane)`."""
        for key in repeat(keys):
            for turn in repeat(columns // lanes):
                place = operands.scores.cast(dtype) + key * columns + turn * lanes
                place.store(change(place.load(lanes), key, turn * lanes))

    @codegen
    def apply_mask(
        job: Pointer, operands: Pointer, task: Pointer, panel: Pointer, mask: Pointer, keys: Vector
    ) -> None:
        staged, columns = operands.staged_mask.cast(dtype), panel.columns
        with either(job.mask_by_key) as (by_key, by_score):
            with by_key:
                copy_matrix(job.by_rows.mask, mask, staged, index(1), keys)
                change_scores(operands, columns, keys, lambda own, key, _: masked(kind, own, staged[key]))
            with by_score:
                for head in repeat(task.heads):
                    source, lane = mask + head * job.head.mask, head * task.queries
                    copy_matrix(panel.staging.mask, source, staged + lane, keys, task.queries)
                change_scores(
                    operands,
                    columns,
                    keys,
                    lambda own, key, lane: masked(kind, own, (staged + key * columns + lane).load(lanes)),
                )

    @codegen
    def hide_later_keys(operands: Pointer, columns: Vector, keys: Vector, first_sees: Vector) -> None:
        """`first_sees` counts from the chunk's first key."""

        def hide(own: Vector, key: Vector, lane: Vector) -> Vector:
            more = (operands.positions.cast(dtype) + lane).load(lanes)
            return where(more > convert(key - first_sees, dtype), own, -math.inf)

        change_scores(operands, columns, keys, hide)

    @codegen
    def exponentiate(job: Pointer, operands: Pointer, columns: Vector, keys: Vector, resumes: Vector) -> None:
        """Turns scores into weights, and brings the earlier chunks' sums to the new peaks."""
        for turn in repeat(columns // lanes):
            scores, peaks, totals, sums = (
                operand.cast(dtype) + turn * lanes
                for operand in (operands.scores, operands.peaks, operands.totals, operands.sums)
            )
            before = peaks.load(lanes)
            peak, total = Variable(before), Variable(zeros)
            for group in repeat((keys + _TOGETHER - 1) // _TOGETHER):
                rows = (at_most(group * _TOGETHER + j, keys - 1) for j in range(_TOGETHER))
                # Whether or not this keeps a NaN, its exponential poisons the total.
                highest = reduce(at_least, ((scores + row * columns).load(lanes) for row in rows))
                peak.value = at_least(peak.value, highest)
            origin = origin_of(peak.value)
            for key in repeat(keys):
                weights = exp_of_nonpositive((scores + key * columns).load(lanes) - origin)
                (scores + key * columns).store(weights)
                total.value += weights
            decay = exp_of_nonpositive(before - origin)
            peaks.store(peak.value)
            totals.store(fma(totals.load(lanes), decay, total.value))
            for row in repeat(job.value_depth * resumes):
                (sums + row * columns).store((sums + row * columns).load(lanes) * decay)

    @codegen
    def normalise(job: Pointer, operands: Pointer, columns: Vector) -> Vector:
        """Returns 0, or NaN if a result is not finite."""
        poison = Variable(zeros)
        for turn in repeat(columns // lanes):
            total = (operands.totals.cast(dtype) + turn * lanes).load(lanes)
            for row in repeat(job.value_depth):
                place = operands.sums.cast(dtype) + row * columns + turn * lanes
                results = normalised(job, place.load(lanes), total)
                place.store(results)
                poison.value += results - results
        return fold(poison.value, operator.add)

    def attend(job: TiledJob, operands: TiledOperands, tasks: Tasks) -> None:
        cursor, task, again = cursor_at(job.tasks, tasks.start), new_task(), new_tasks()
        scoring, summing = new_strip(), new_strip()
        _start_product(scoring, job, operands.key_rows, job.keys.chunk, job.key.k, operands.scores)
        _start_product(summing, job, operands.value_rows, job.value_depth, 1, operands.sums)
        scoring.b, summing.b = operands.queries, operands.scores
        for number in range(tasks.start, tasks.stop):
            locate(task, job, cursor)
            panel = job.last_panel if task.heads * task.queries <= job.last_panel.columns else job.panel
            columns = scoring.columns = summing.columns = panel.columns
            start_panel(job, operands, task, panel, operands.q + cursor.q)
            set_line(scoring.depth, job.depth, 1, columns)
            list_line(scoring.depth, operands.key_depth, 1)
            for first in range(0, task.last_sees, job.keys.chunk):
                keys = scoring.row_count = min(job.keys.chunk, task.last_sees - first)
                scoring.a = operands.k + (cursor.k + first * job.key.k)
                invoke(panel.tile, scoring)
                if has_mask:
                    mask = operands.mask + (cursor.mask + first * job.key.mask)
                    apply_mask(job, operands, task, panel, mask, keys)
                if first + keys > task.first_sees:
                    hide_later_keys(operands, columns, keys, task.first_sees - first)
                summing.a, summing.resumes = operands.v + (cursor.v + first * job.key.v), first > 0
                exponentiate(job, operands, columns, keys, summing.resumes)
                set_line(summing.depth, keys, job.key.v, columns)
                list_line(summing.depth, operands.value_depth, 0)
                invoke(panel.tile, summing)
            if normalise(job, operands, columns) != 0 and address(job.redo):
                # A hidden key's weight is 0, which does not cancel a NaN in its values.
                again.start, again.stop = number, number + 1
                invoke(job.redo, job, operands, again)
            else:
                for head in range(task.heads):
                    sums, out = operands.sums + head * task.queries, cursor.out + head * job.head.out
                    copy_matrix(panel.staging.out, sums, operands.out + out, task.queries, job.value_depth)
            advance(job.tasks, cursor)

    return routine(attend)
