"""The job and operands of every product on the tile."""

from dataclasses import dataclass

from shapes.axes import Split
from shapes.layout.matrix import MatrixCopy
from shapes.matmul.problem import ProductAxis
from shapes.operands import Input, Inputs, Operands, Result, Scratch
from shapes.tile.epilogue import TileEpilogue
from shapes.tile.kind import Passes
from shapes.tile.tables import DepthTable, RowTable


@dataclass(frozen=True)
class TiledOperands(Operands):
    a: Input
    b: Input
    bias: Input
    residual: Input
    out: Result
    rows: RowTable
    depth: DepthTable
    packed_a: Scratch
    packed_b: Scratch
    partial: Scratch
    """The sums so far, between chunks of the depth."""


@dataclass(frozen=True)
class EndedTiledOperands(TiledOperands):
    sources: Inputs


@dataclass(frozen=True)
class Left:
    """How the tile reads a."""

    stride: int
    """Along the depth."""
    packing: MatrixCopy = MatrixCopy()
    """Copies a part to `packed_a`. Without it, a is read where it lies."""
    packed_row: int = 0


@dataclass(frozen=True)
class Right:
    """How the tile reads b. The first three are strides."""

    next_pass: int
    stride: int
    """Along the depth."""
    column: int = 0
    packing: MatrixCopy = MatrixCopy()
    """Copies a panel to `packed_b`. Without it, b is read where it lies."""
    prefetches: bool = False


@dataclass(frozen=True)
class Depth:
    """The summed axis, cut into `parts` for separate tasks and then into chunks for the cache."""

    axis: ProductAxis
    parts: Split
    chunk: int
    unit: int = 1
    """The elements that the tile takes at each position."""
    has_tail: bool = False
    """Whether the tile itself takes what is left after whole units."""
    in_bursts: bool = False


@dataclass(frozen=True)
class TiledJob:
    """A part of the product is a turn of `parts`: (parts of the depth, batch..., chunks of the next three).

    A task is one of a part's `slices`, which cut its stack if that has several matrices, and else its rows.
    """

    parts: tuple[ProductAxis, ...]
    stack: Split
    """Matrices of a that meet the same b, and so count as more rows."""
    rows: Split
    columns: Split
    slices: int
    stack_axis: ProductAxis
    row_axis: ProductAxis
    summed: tuple[ProductAxis, ...]
    """Batch axes that are summed over, outside the depth."""
    depth: Depth
    a: Left
    b: Right
    passes: Passes
    epilogue: TileEpilogue
    overlap: int = 0
    """The last pass starts this many columns early, so that it fills its vectors."""
