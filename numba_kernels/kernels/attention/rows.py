"""Attention for a few queries, as in generation: it reads k and v once, along their rows.

It never touches the values of a hidden key, so it also redoes the tile's tasks that have met a NaN.
"""

import math
import operator
from contextlib import nullcontext
from functools import reduce

from numba_kernels.kernels.attention.running import (
    locate,
    masked,
    new_task,
    normalised,
    origin_of,
    scale_in_place,
)
from numba_kernels.kernels.cursor import advance, cursor_at, part_count, part_size
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.layout.matrix import copy_matrix
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, repeat, when
from numba_kernels.simd.functions import exp_of_nonpositive
from numba_kernels.simd.lanes import first_lanes, fold, fold_to, transpose_quads
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.runs import fill_run, zero_run
from numba_kernels.simd.vector import Vector, at_least, at_most, constant, fma, where
from shapes.attention.job import AttentionJob, AttentionKind, AttentionOperands
from shapes.dtypes import ITEM_BYTES
from shapes.operands import LINE_BYTES

_QUAD = 4


def _sum_each(vectors: list[Vector]) -> Vector:
    """The sums of four vectors' lanes, side by side."""
    return fold_to(reduce(operator.add, transpose_quads(vectors)), operator.add, _QUAD)


def build(kind: AttentionKind) -> Routine:
    dtype, typed = kind.dtype, cast_to(kind.dtype)
    lanes = LINE_BYTES // ITEM_BYTES[dtype]
    zeros, lowest, one = constant(0, dtype, lanes), constant(-math.inf, dtype, lanes), constant(1, dtype)

    @codegen
    def start_queries(
        job: Pointer, operands: Pointer, count: Vector, q_row: Vector, sums_row: Vector
    ) -> None:
        scale_in_place(operands.queries.cast(dtype), count * q_row, convert(job.scale, dtype), lanes)
        fill_run(operands.peaks.cast(dtype), count, lowest[0])
        zero_run(operands.totals.cast(dtype), count)
        zero_run(operands.sums.cast(dtype), count * sums_row)

    @codegen
    def score(job: Pointer, query: Pointer, k: Pointer, scores: Pointer, keys: Vector) -> None:
        """Four keys at a time. A last, short group repeats its last key."""
        depth = job.depth
        for group in repeat((keys + _QUAD - 1) // _QUAD):
            rows = [k + at_most(group * _QUAD + j, keys - 1) * job.key.k for j in range(_QUAD)]
            dots = [Variable(zeros) for _ in rows]
            for turn in repeat(depth // lanes):
                own = (query + turn * lanes).load(lanes)
                for dot, row in zip(dots, rows, strict=True):
                    dot.value = fma(own, (row + turn * lanes).load(lanes), dot.value)
            with when(rest := depth % lanes):
                own = (query + (depth - rest)).load(lanes)
                for dot, row in zip(dots, rows, strict=True):
                    dot.value = fma(own, (row + (depth - rest)).load(lanes, rest), dot.value)
            (scores + group * _QUAD).store(_sum_each([dot.value for dot in dots]))

    @codegen
    def exponentiate(operands: Pointer, query: Vector, keys: Vector) -> Vector:
        """Returns the factor that brings the earlier chunks' sums to the new peak."""
        scores, mask = operands.scores.cast(dtype), operands.staged_mask.cast(dtype)
        peaks, totals = operands.peaks.cast(dtype), operands.totals.cast(dtype)
        vectors, peak, total = (keys + lanes - 1) // lanes, Variable(lowest), Variable(zeros)
        for turn in repeat(vectors):
            own = (scores + turn * lanes).load(lanes)
            if kind.mask != "none":
                own = masked(kind, own, (mask + turn * lanes).load(lanes))
            own = where(first_lanes(keys - turn * lanes, lanes), own, lowest)
            (scores + turn * lanes).store(own)
            # This drops a NaN, whose exponential poisons the total all the same.
            peak.value = at_least(peak.value, own)
        before, highest = peaks[query], at_least(peaks[query], fold(peak.value, at_least))
        for turn in repeat(vectors):
            weights = exp_of_nonpositive((scores + turn * lanes).load(lanes) - origin_of(highest))
            (scores + turn * lanes).store(weights)
            total.value += weights
        decay = exp_of_nonpositive(before - origin_of(highest))
        peaks[query], totals[query] = highest, fma(totals[query], decay, fold(total.value, operator.add))
        return decay

    @codegen
    def add_values(
        job: Pointer, operands: Pointer, v: Pointer, sums: Pointer, keys: Vector, decay: Vector
    ) -> None:
        weights, mask, done = operands.scores.cast(dtype), operands.staged_mask.cast(dtype), Variable(0)

        def add_columns(vectors: int, count: Vector | None = None) -> None:
            new, first = [Variable(zeros) for _ in range(vectors)], done.value
            for key in repeat(keys):
                with when(mask[key].differs(0)) if kind.mask == "hiding" else nullcontext():
                    row = v + key * job.key.v + first
                    for i, part in enumerate(new):
                        part.value = fma(weights[key], (row + i * lanes).load(lanes, count), part.value)
            for i, part in enumerate(new):
                place = sums + first + i * lanes
                place.store(fma(place.load(lanes), decay, part.value))
            done.value = first + vectors * lanes

        for vectors in (4, 2, 1):
            for _ in repeat((job.value_depth - done.value) // (vectors * lanes)):
                add_columns(vectors)
        with when(rest := job.value_depth - done.value):
            add_columns(1, rest)

    @codegen
    def take_zero_weights(
        job: Pointer, operands: Pointer, v: Pointer, query: Vector, sums_row: Vector
    ) -> None:
        """The sums are then 0, but for the columns in which v is not finite."""
        sums, chunk = operands.sums.cast(dtype) + query * sums_row, job.keys.chunk
        zero_run(sums, sums_row)
        zero_run(operands.scores.cast(dtype), chunk)
        operands.totals.cast(dtype)[query] = 0
        for part in repeat(part_count(job.keys)):
            add_values(job, operands, v + part * chunk * job.key.v, sums, part_size(job.keys, part), one)

    @codegen
    def normalise(job: Pointer, operands: Pointer, count: Vector, sums_row: Vector) -> None:
        for query in repeat(count):
            sums, total = operands.sums.cast(dtype) + query * sums_row, operands.totals.cast(dtype)[query]
            for turn in repeat(sums_row // lanes):
                place = sums + turn * lanes
                place.store(normalised(job, place.load(lanes), total))

    has_mask = kind.mask != "none"

    def attend_by_rows(job: AttentionJob, operands: AttentionOperands, tasks: Tasks) -> None:
        cursor, task, staging = cursor_at(job.tasks, tasks.start), new_task(), job.by_rows
        queries, sums, totals = typed(operands.queries), typed(operands.sums), typed(operands.totals)
        q_row, sums_row = staging.q.destination_row, staging.out.source_row
        for _ in range(tasks.start, tasks.stop):
            locate(task, job, cursor)
            length, count = task.queries, task.heads * task.queries
            for head in range(task.heads):
                q = operands.q + (cursor.q + head * job.head.q)
                copy_matrix(staging.q, q, queries + head * length * q_row, length, job.depth)
            start_queries(job, operands, count, q_row, sums_row)
            for first in range(0, task.last_sees, job.keys.chunk):
                k = typed(operands.k) + (cursor.k + first * job.key.k)
                v = typed(operands.v) + (cursor.v + first * job.key.v)
                for query in range(count):
                    head, position = query // length, query % length
                    keys = min(job.keys.chunk, min(task.first_sees + position, task.last_sees) - first)
                    if keys <= 0:
                        continue
                    if has_mask:
                        offset = head * job.head.mask + position * job.query.mask + first * job.key.mask
                        mask = operands.mask + (cursor.mask + offset)
                        copy_matrix(staging.mask, mask, operands.staged_mask, 1, keys)
                    score(job, queries + query * q_row, k, typed(operands.scores), keys)
                    decay = exponentiate(operands, query, keys)
                    add_values(job, operands, v, sums + query * sums_row, keys, decay)
            for query in range(count * job.zeroes_nans):
                if totals[query] != totals[query]:
                    take_zero_weights(job, operands, typed(operands.v) + cursor.v, query, sums_row)
            normalise(job, operands, count, sums_row)
            for head in range(task.heads):
                out = operands.out + (cursor.out + head * job.head.out)
                copy_matrix(staging.out, sums + head * length * sums_row, out, length, job.value_depth)
            advance(job.tasks, cursor)

    return routine(attend_by_rows)
