"""Decodes 4-bit weights: in the tile's registers, or into a panel of floats that many tiles share."""

from collections.abc import Iterator

from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import repeat
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, fma
from shapes.layout.matrix import MatrixCopy
from shapes.target import BLOCK
from shapes.tile.kind import CODE_WORDS, NIBBLE_BLOCK, NIBBLES_IN_A_WORD


def decoded(block: Pointer, columns: Vector | int, word: Vector, has_zeros: bool) -> Iterator[Vector]:
    """The vectors of weights in one row of words, of a block whose rows are `columns` apart."""
    codes, floats = (block.cast("int32") + word * columns).load(BLOCK), block.cast("float32")
    scale = (floats + columns * CODE_WORDS).load(BLOCK)
    offset = (floats + columns * (CODE_WORDS + 1)).load(BLOCK) if has_zeros else scale * -8.0
    for position in range(NIBBLES_IN_A_WORD):
        yield fma(convert(codes >> 4 * position & 15, "float32"), scale, offset)


def build(has_zeros: bool) -> Routine:
    @codegen
    def decode_panel(copy: Pointer, source: Pointer, panel: Pointer, depth: Vector, columns: Vector) -> None:
        width = copy.destination_row
        for block in repeat(depth // NIBBLE_BLOCK):
            for word in repeat(CODE_WORDS):
                rows = panel.cast("float32") + (block * CODE_WORDS + word) * NIBBLES_IN_A_WORD * width
                for vector in repeat((columns + BLOCK - 1) // BLOCK):
                    start = (source + block * NIBBLE_BLOCK * copy.source_row).cast("int32") + vector * BLOCK
                    for position, weights in enumerate(decoded(start, width, word, has_zeros)):
                        (rows + (width * position + vector * BLOCK)).store(weights)

    def nibbles(copy: MatrixCopy, source: Pointer, panel: Pointer, depth: int, columns: int) -> None:
        decode_panel(copy, source, panel, depth, columns)

    return routine(nibbles)
