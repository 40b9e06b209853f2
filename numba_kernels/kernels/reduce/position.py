"""Finds where the extreme of an axis is. Each lane keeps its extreme so far, and the turn that met it."""

import operator
from collections.abc import Callable

from numba_kernels.kernels.cursor import part_count, part_size
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import address, cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.lanes import fold, lane_numbers
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_least, at_most, constant, index, maximum, minimum, where
from shapes.dtypes import working
from shapes.reduce.position import PositionJob, PositionOperands
from shapes.target import BLOCK

_BEATS = {"max": (operator.gt, operator.ge), "min": (operator.lt, operator.le)}
"""To find the first, and to find the last."""


def build(of: str, last: bool, stored: str, by_columns: bool) -> Routine:
    typed, as_positions, dtype = cast_to(stored), cast_to("int64"), working(stored)

    def scan(load: Callable[[Vector], Vector], turns: Vector) -> tuple[Vector, Vector]:
        """In each lane, the extreme and its turn, which fits an int32."""
        best = Variable(convert(load(index(0)), dtype))
        found = Variable(constant(0, "int32", best.value.lanes))
        for turn in repeat(turns - 1):
            value = convert(load(turn + 1), dtype)
            beats = _BEATS[of][last](value, best.value)
            if value.is_real:
                beats |= value.is_nan() if last else value.is_nan() & best.value.equals(best.value)
            best.value = where(beats, value, best.value)
            found.value = where(beats, convert(turn + 1, "int32"), found.value)
        return best.value, convert(found.value, "int64")

    def store(
        results: tuple[Vector, Vector], positions: Pointer, extremes: Pointer, count: Vector | None = None
    ) -> None:
        positions.store(results[1], count)
        with when(extremes.as_integer()):
            extremes.cast(stored).store(results[0], count)

    def scan_row(x: Pointer, length: Vector) -> tuple[Vector, Vector]:
        def start(turn: Vector) -> Vector:
            """The last vector overlaps its neighbour."""
            return at_most(turn * BLOCK, length - BLOCK)

        best, turns = scan(lambda turn: (x + start(turn)).load(BLOCK), (length + BLOCK - 1) // BLOCK)
        extreme = fold(best, maximum if of == "max" else minimum)
        found = start(turns) + convert(lane_numbers(BLOCK), "int64")
        candidates = where(best.equals(extreme) | best.is_nan(), found, -1 if last else length)
        return extreme, fold(candidates, at_least if last else at_most)

    @codegen
    def search(
        job: Pointer, x: Pointer, length: Vector, columns: Vector, positions: Pointer, extremes: Pointer
    ) -> None:
        """The positions count from the start of this part of the axis."""
        if not by_columns:
            with either(length >= BLOCK) as (long, short):
                with long:
                    store(scan_row(x, length), positions, extremes)
                with short:
                    store(scan(x.__getitem__, length), positions, extremes)
            return
        stride = job.columns.size

        def search_vector(first: Vector, count: Vector | None) -> None:
            results = scan(lambda turn: (x + first + turn * stride).load(BLOCK, count), length)
            store(results, positions + first, extremes + first, count)

        for vector in repeat(columns // BLOCK):
            search_vector(vector * BLOCK, None)
        with when(rest := columns % BLOCK):
            search_vector(columns - rest, rest)

    def position(job: PositionJob, operands: PositionOperands, tasks: Tasks) -> None:
        parts, chunks, width = part_count(job.length), part_count(job.columns), job.columns.size
        for task in range(tasks.start, tasks.stop):
            chunk, part, group = task % chunks, task // chunks % parts, task // chunks // parts
            length, columns = part_size(job.length, part), part_size(job.columns, chunk)
            for outer in range(
                group * job.outer.chunk, group * job.outer.chunk + part_size(job.outer, group)
            ):
                source = (
                    outer * job.length.size + part * job.length.chunk
                ) * width + chunk * job.columns.chunk
                destination = (outer * parts + part) * width + chunk * job.columns.chunk
                positions = as_positions(operands.positions) + destination
                search(
                    job,
                    typed(operands.x) + source,
                    length,
                    columns,
                    positions,
                    operands.extremes + destination,
                )
                if address(operands.origins):
                    for i in range(columns):
                        positions[i] = as_positions(operands.origins)[source + positions[i] * width + i]
                elif part:
                    for i in range(columns):
                        positions[i] += part * job.length.chunk

    return routine(position)
