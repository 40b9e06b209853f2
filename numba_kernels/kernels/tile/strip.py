"""The tile's one interface: a strip of rows, a list of offsets along the depth, and where the results go."""

from dataclasses import dataclass

from numba_kernels.simd.bridge import codegen, on_stack
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_most
from shapes.operands import LINE_BYTES
from shapes.target import BLOCK
from shapes.tile.epilogue import TileEpilogue
from shapes.tile.tables import Offsets, Row


@dataclass
class Depth:
    """One table, from `bursts` to `end`, of where each stretch of the depth starts."""

    bursts: tuple[Offsets, ...]
    """Each is 16 positions whose elements of a are adjacent. Only dense tiles take them."""
    lines: tuple[Offsets, ...]
    """Each is `line_length` positions, `a_stride` apart in a."""
    end: tuple[Offsets, ...]
    line_length: int
    a_stride: int
    b_stride: int
    """From one position to the next, in bursts and lines alike."""
    dot_tail: int
    """The lanes that a dot product takes after each line."""


@dataclass
class Strip:
    """For each row r and column c: the sum over the depth of a[rows[r].a + offset.a] * b[offset.b + c]."""

    rows: tuple[Row, ...]
    row_count: int
    unsliced_rows: int
    """At least `row_count`, and the same however the work was sliced. It fixes the order of the sums."""
    columns: int
    spare: int
    """Lanes after `columns` that must be cleared."""
    depth: Depth
    a: Pointer
    b: Pointer
    dot_column: int
    """For a dot product, the stride from one column of b to the next."""
    bias: Pointer
    residual: Pointer
    out: Pointer
    operands: Pointer
    origin: Row
    """The phase's operands, and how far into them the three pointers above are. An ending reads these."""
    epilogue: TileEpilogue
    resumes: bool
    """Add the sums that an earlier chunk of the depth left in `partial`."""
    finishes: bool
    """Run the epilogue, rather than leave the sums in `partial`."""
    partial: Pointer
    ahead: Pointer
    """The next panel of b, which is prefetched a little in each burst of this one."""
    ahead_stride_bytes: int


new_strip = on_stack(Strip)


@codegen
def start_strip(strip: Pointer, epilogue: Pointer) -> None:
    """One chunk of depth, with no spare lanes and no prefetch."""
    strip.resumes = strip.spare = strip.depth.dot_tail = strip.ahead_stride_bytes = 0
    strip.finishes = 1
    strip.ahead = strip
    strip.epilogue = epilogue


@codegen
def aim(strip: Pointer, operands: Pointer, offsets: Pointer | None, column: Vector) -> None:
    """Point the epilogue's operands at a column, from the given offsets."""
    for name in ("bias", "residual", "out"):
        columns = getattr(strip.epilogue, name)
        offset = column // BLOCK * columns.block_stride + column % BLOCK * columns.moves
        offset = offset + getattr(offsets, name) if offsets else offset
        setattr(strip, name, getattr(operands, name) + offset)
        setattr(strip.origin, name, offset)
    strip.operands = operands


@codegen
def prefetch_stride(rows: Vector, tile_rows: Vector) -> Vector:
    """Spreads a panel's prefetches, one for every four vectors of b, over the tiles that use a panel."""
    tiles = (rows + tile_rows - 1) // tile_rows
    return at_most((4 * LINE_BYTES + tiles - 1) // tiles, LINE_BYTES)
