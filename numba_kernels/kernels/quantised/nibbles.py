"""Decodes a panel of 4-bit weights into floats, which many tiles then share."""

from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import repeat
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, fma
from shapes.layout.matrix import MatrixCopy
from shapes.target import BLOCK
from shapes.tile.kind import CODE_WORDS, NIBBLE_BLOCK, NIBBLES_IN_A_WORD


def block_floats(block: Pointer, width: Vector, has_zeros: bool) -> tuple[Vector, Vector]:
    """The scales and offsets of a vector of columns, in a block whose rows of words are `width` apart."""
    scale = (block.cast("float32") + width * CODE_WORDS).load(BLOCK)
    return scale, (block.cast("float32") + width * (CODE_WORDS + 1)).load(
        BLOCK
    ) if has_zeros else scale * -8.0


def build(has_zeros: bool) -> Routine:
    @codegen
    def decode_panel(copy: Pointer, source: Pointer, panel: Pointer, depth: Vector, columns: Vector) -> None:
        width = copy.destination_row
        for block in repeat(depth // NIBBLE_BLOCK):
            for word in repeat(CODE_WORDS):
                rows = panel.cast("float32") + (block * CODE_WORDS + word) * NIBBLES_IN_A_WORD * width
                for vector in repeat((columns + BLOCK - 1) // BLOCK):
                    start = (source + block * NIBBLE_BLOCK * copy.source_row).cast("int32") + vector * BLOCK
                    codes, floats = (start + word * width).load(BLOCK), block_floats(start, width, has_zeros)
                    for position in range(NIBBLES_IN_A_WORD):
                        weights = fma(convert(codes >> 4 * position & 15, "float32"), *floats)
                        (rows + (width * position + vector * BLOCK)).store(weights)

    def nibbles(copy: MatrixCopy, source: Pointer, panel: Pointer, depth: int, columns: int) -> None:
        decode_panel(copy, source, panel, depth, columns)

    return routine(nibbles)
