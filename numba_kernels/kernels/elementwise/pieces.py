"""Stages a run of a broadcast or strided operand by a table of vector permutes."""

from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.lanes import permute
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector
from shapes.elementwise.pieces import PIECE_FIELDS, PIECE_LANES
from shapes.elementwise.walks import Access


def build(dtype: str) -> Routine:
    typed, as_table = cast_to(dtype), cast_to("int32")

    @codegen
    def move_piece(piece: Pointer, window: Vector, stage: Pointer) -> None:
        (stage + piece[PIECE_LANES + 1]).store(permute(window, piece.load(PIECE_LANES)))

    load_whole = codegen(lambda source: source.load(PIECE_LANES))
    load_part = codegen(lambda source, count: source.load(PIECE_LANES, count))

    @helper
    def stage_short_run(pieces: Pointer, last: Pointer, first: Pointer, stage: Pointer) -> None:
        """A window that would leave the operand is taken lane by lane."""
        for i in range(pieces.count):
            piece = as_table(pieces.table) + i * PIECE_FIELDS
            source, target = piece[PIECE_LANES], piece[PIECE_LANES + 1]
            if target >= last.lanes:
                break
            if last.low <= source <= last.high - PIECE_LANES:
                move_piece(piece, load_whole(first + source), stage)
            elif last.low <= source <= last.high - pieces.window:
                move_piece(piece, load_part(first + source, pieces.window), stage)
            else:
                for lane in range(PIECE_LANES):
                    if last.low <= source + piece[lane] < last.high:
                        stage[target + lane] = first[source + piece[lane]]

    def stage_pieces(access: Access, source: Pointer, stage: Pointer, is_short: int) -> None:
        pieces, first, destination = access.pieces, typed(source), typed(stage)
        table = as_table(pieces.table)
        if is_short:
            stage_short_run(pieces, access.last, first, destination)
        elif pieces.window == PIECE_LANES:
            for i in range(pieces.count):
                piece = table + i * PIECE_FIELDS
                move_piece(piece, load_whole(first + piece[PIECE_LANES]), destination)
        else:
            only_window = load_part(first + table[PIECE_LANES], pieces.window)
            for i in range(pieces.count):
                move_piece(table + i * PIECE_FIELDS, only_window, destination)

    return routine(stage_pieces)
