"""The elementwise family: stage the operands that need it, then run one loop over rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit, prange

from numba_kernels.kernels.cursor import advance, new_counters, new_offsets, part_size, seek
from numba_kernels.kernels.formulas import FORMULAS, activator
from numba_kernels.kernels.launch import Operands
from numba_kernels.kernels.reorder import copy_matrix
from numba_kernels.kernels.team import run_share
from numba_kernels.runtime.compiler import OPTIONS, Routine
from numba_kernels.simd.bridge import address, cast_to, invoke, on_stack, routine, traced
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import either, repeat, when
from numba_kernels.simd.lanes import permute
from numba_kernels.simd.pointer import BYTE, Pointer, fence
from numba_kernels.simd.value import Value, at_most, constant, index, where
from shapes.activation import Parameters
from shapes.dtypes import ITEM_BYTES, working
from shapes.elementwise.loops import DIRECT, MATRIX, MAX_OPERANDS, PIECES, STAGE_ELEMENTS, LoopKind, MapJob
from shapes.elementwise.pieces import PIECE_FIELDS, PIECE_LANES, Pieces

LANES = 16
_ALIGNED_ROW = 256
_STAGE_BYTES = (STAGE_ELEMENTS + LANES) * 8


@njit(parallel=True, **OPTIONS)
def elementwise_kernel(team: int, workers: int) -> None:
    """The workers share the runs."""
    for worker in prange(workers):
        run_share(team, int(np.intp(worker)))


@dataclass
class Stream:
    """An operand of the loop."""

    start: Pointer
    row_step: int


def build_map_loop(kind: LoopKind) -> Routine:
    """The loop takes the result's stream, followed in memory by those of the sources."""
    result_dtype = working(kind.stored)

    def map_row(
        out: Pointer, sources: list[Pointer], length: Value, activate: Callable[[Value], Value]
    ) -> None:
        singles = [None if moves else start.load() for start, moves in zip(sources, kind.moves, strict=True)]

        def vector_at(first: Value, count: Value | None = None, lanes: int = LANES) -> Value:
            if kind.formula == "zero":
                return constant(0, kind.dtype, lanes)
            loaded = [
                (p + first).load(lanes, count) if one is None else one
                for p, one in zip(sources, singles, strict=True)
            ]
            result = FORMULAS[kind.formula](*(convert(vector, kind.dtype).spread(lanes) for vector in loaded))
            return activate(convert(result, result_dtype))

        def map_part(first: Value, count: Value) -> None:
            with when(count):
                (out + first).store(vector_at(first, count), count)

        head = index(0)
        if kind.is_long and not kind.streams:
            # Several vectors at once keep the CPU busy while each waits for its own chain of instructions.
            wide = 2 * LANES
            head = length - length % wide
            for turn in repeat(length // wide):
                (out + turn * wide).store(vector_at(turn * wide, lanes=wide))
        elif kind.streams or kind.activation in ("identity", "clip"):
            # A long row starts with as much as brings its stores to the start of a vector.
            head = at_most(-out.as_integer() // ITEM_BYTES[kind.stored] % LANES, length)
            head = head if kind.streams else where(length >= _ALIGNED_ROW, head, 0)
            map_part(index(0), head)

        def map_vectors(put: Callable[[Pointer, Value], None]) -> None:
            for turn in repeat((length - head) // LANES):
                put(out + head + turn * LANES, vector_at(head + turn * LANES))

        if kind.streams:
            # An unaligned array never reaches the start of a vector.
            with either(out.as_integer() % ITEM_BYTES[kind.stored]) as (unaligned, aligned):
                with unaligned:
                    map_vectors(Pointer.store)
                with aligned:
                    map_vectors(Pointer.stream)
        else:
            map_vectors(Pointer.store)
        rest = (length - head) % LANES
        map_part(length - rest, rest)

    @traced
    def map_rows(streams: Any, rows: Any, length: Any, parameters: Any) -> None:
        activate = activator(kind.activation, parameters, result_dtype)
        starts = [streams[i].start.cast(element) for i, element in enumerate((kind.stored, *kind.sources))]
        row_steps = [streams[i].row_step for i in range(len(starts))]
        for row in repeat(rows):
            out, *sources = (start + row * step for start, step in zip(starts, row_steps, strict=True))
            map_row(out, sources, length, activate)

    def map_loop(streams: Stream, rows: int, length: int, parameters: Parameters) -> None:
        map_rows(streams, rows, length, parameters)

    return routine(map_loop)


def build_gather_pieces(dtype: str) -> Routine:
    typed, as_table = cast_to(dtype), cast_to("int32")

    @traced
    def move_piece(piece: Any, window: Any, stage: Any) -> None:
        (stage + piece[PIECE_LANES + 1]).store(permute(window, piece.load(PIECE_LANES)))

    load_whole = traced(lambda source: source.load(PIECE_LANES))
    load_part = traced(lambda source, count: source.load(PIECE_LANES, count))

    def gather_pieces(pieces: Pieces, source: Pointer, stage: Pointer) -> None:
        table, first, target = as_table(pieces.table), typed(source), typed(stage)
        if pieces.window == PIECE_LANES:
            for i in range(pieces.count):
                piece = table + i * PIECE_FIELDS
                move_piece(piece, load_whole(first + piece[PIECE_LANES]), target)
        else:
            only_window = load_part(first + table[PIECE_LANES], pieces.window)
            for i in range(pieces.count):
                move_piece(table + i * PIECE_FIELDS, only_window, target)

    return routine(gather_pieces)


_fence = traced(fence)


def build_map() -> Routine:
    new_streams, new_staged = on_stack(Stream, MAX_OPERANDS + 1), on_stack("int64", 2 * MAX_OPERANDS)
    new_stages = on_stack(BYTE, (MAX_OPERANDS + 1) * _STAGE_BYTES)
    as_pointers, as_integers = cast_to(Pointer), cast_to("int64")

    def map_runs(job: MapJob, operands: Operands, start: int, stop: int) -> None:
        streams, stages, staged = new_streams(), new_stages(), new_staged()
        counters, offsets = new_counters(), new_offsets()
        seek(job.axes, counters, offsets, start)
        streams[0].row_step = job.out.row_step
        for i in range(len(job.sources)):
            streams[i + 1].row_step = job.sources[i].row_step
            staged[2 * i] = 0
        for _ in range(start, stop):
            rows = part_size(job.rows, counters[job.row_axis])
            length = part_size(job.run, counters[job.row_axis + 1])
            for i in range(len(job.sources)):
                access, stage = job.sources[i], stages + (i + 1) * _STAGE_BYTES
                source = as_pointers(operands)[i] + as_integers(offsets)[i + 1] * access.item_bytes
                streams[i + 1].start = source if access.mode == DIRECT else stage
                if access.mode == MATRIX:
                    copy_matrix(access.stager, access.steps, source, stage, rows, length, 0)
                elif access.mode == PIECES and (
                    staged[2 * i] != address(source) or staged[2 * i + 1] < length
                ):
                    invoke(
                        access.stager,
                        access.pieces if length == job.run.chunk else access.last_pieces,
                        source,
                        stage,
                    )
                    staged[2 * i], staged[2 * i + 1] = address(source), length
            out = operands.out + offsets.out * job.out.item_bytes
            streams[0].start = out if job.out.mode == DIRECT else stages
            invoke(job.loop, streams, rows, length, job.parameters)
            if job.out.mode == MATRIX:
                copy_matrix(job.out.stager, job.out.steps, stages, out, rows, length, 0)
            advance(job.axes, counters, offsets)
        if job.streams:
            _fence()

    return routine(map_runs)
