"""The elementwise family: stage the operands that need it, then run one loop over rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit, prange

from numba_kernels.kernels.cursor import advance, new_counters, new_offsets, part_size, seek
from numba_kernels.kernels.formulas import FORMULAS, activator
from numba_kernels.kernels.program import Operands, run_share
from numba_kernels.kernels.reorder import copy_matrix
from numba_kernels.runtime.compiler import OPTIONS, Routine
from numba_kernels.simd.bridge import address, cast_to, invoke, on_stack, routine, traced
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import repeat, when
from numba_kernels.simd.lanes import permute
from numba_kernels.simd.pointer import BYTE, Pointer, stack
from numba_kernels.simd.value import Value, constant
from shapes.activation import Parameters
from shapes.dtypes import working
from shapes.elementwise.loops import DIRECT, MATRIX, MAX_OPERANDS, PIECES, STAGE_ELEMENTS, MapJob
from shapes.elementwise.pieces import PIECE_FIELDS, PIECE_LANES, Pieces

LANES = 16
_STAGE_BYTES = (STAGE_ELEMENTS + LANES) * 8


@njit(parallel=True, **OPTIONS)
def elementwise_kernel(launch: int, operands: int, runs: int, workers: int) -> None:
    """Each worker takes a contiguous share of the runs."""
    for worker in prange(workers):
        share = np.intp(worker)
        run_share(launch, operands, runs * share // workers, runs * (share + 1) // workers, share)


@dataclass
class Stream:
    """An operand of the loop. Along a row it is contiguous if `moves` is 1, and one value if that is 0."""

    start: Pointer
    row_step: int
    moves: int


def build_map_loop(
    formula: str, sources: tuple[str, ...], dtype: str, activation: str, stored: str
) -> Routine:
    """The loop takes the result's stream, followed in memory by those of the sources."""

    @traced
    def map_rows(streams: Any, rows: Any, length: Any, parameters: Any) -> None:
        activate = activator(activation, parameters, working(stored))
        typed = [streams[i].start.cast(element) for i, element in enumerate((stored, *sources))]
        row_steps = [streams[i].row_step for i in range(len(typed))]
        moves = [streams[i + 1].moves for i in range(len(sources))]

        def compute(vectors: list[Value]) -> Value:
            if formula == "zero":
                return constant(0, dtype, LANES)
            result = FORMULAS[formula](*(convert(vector, dtype) for vector in vectors))
            return activate(convert(result, working(stored)))

        for row in repeat(rows):
            out, *starts = (start + row * step for start, step in zip(typed, row_steps, strict=True))
            starts = [_vector_source(start, own) for start, own in zip(starts, moves, strict=True)]
            for turn in repeat(length // LANES):
                done = turn * LANES
                vectors = [(start + done * own).load(LANES) for start, own in zip(starts, moves, strict=True)]
                (out + done).store(compute(vectors))
            with when(rest := length % LANES):
                done = length - rest
                tails = [
                    (start + done * own).load(LANES, rest) for start, own in zip(starts, moves, strict=True)
                ]
                (out + done).store(compute(tails), rest)

    def map_loop(streams: Stream, rows: int, length: int, parameters: Parameters) -> None:
        map_rows(streams, rows, length, parameters)

    return routine(map_loop)


def _vector_source(start: Pointer, moves: Value) -> Pointer:
    """Spread a single value over a vector in memory, so that one loop serves every mix of operands."""
    spread = stack(start.element, LANES)
    chosen = stack(Pointer)
    chosen[0] = start
    with when(moves.equals(0)):
        spread.store(start.load().spread(LANES))
        chosen[0] = spread
    return chosen[0].cast(start.element)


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
            streams[i + 1].row_step, streams[i + 1].moves = job.sources[i].row_step, job.sources[i].moves
            staged[2 * i] = 0
        for _ in range(start, stop):
            rows = part_size(job.rows, counters[len(job.axes) - 2])
            length = part_size(job.run, counters[len(job.axes) - 1])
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

    return routine(map_runs)
