"""Stages a run of a broadcast or strided operand by a table of vector permutes."""

from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.lanes import permute
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector
from shapes.elementwise.pieces import PIECE_FIELDS, PIECE_LANES, Pieces


def build(dtype: str) -> Routine:
    typed, as_table = cast_to(dtype), cast_to("int32")

    @codegen
    def move_piece(piece: Pointer, window: Vector, stage: Pointer) -> None:
        (stage + piece[PIECE_LANES + 1]).store(permute(window, piece.load(PIECE_LANES)))

    load_whole = codegen(lambda source: source.load(PIECE_LANES))
    load_part = codegen(lambda source, count: source.load(PIECE_LANES, count))

    def stage_pieces(pieces: Pieces, source: Pointer, stage: Pointer) -> None:
        table, first, destination = as_table(pieces.table), typed(source), typed(stage)
        if pieces.window == PIECE_LANES:
            for i in range(pieces.count):
                piece = table + i * PIECE_FIELDS
                move_piece(piece, load_whole(first + piece[PIECE_LANES]), destination)
        else:
            only_window = load_part(first + table[PIECE_LANES], pieces.window)
            for i in range(pieces.count):
                move_piece(table + i * PIECE_FIELDS, only_window, destination)

    return routine(stage_pieces)
