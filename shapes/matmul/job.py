"""The job that the body of every product on the tile reads."""

from dataclasses import dataclass

from shapes.axes import Axis, Split
from shapes.plan import Spec
from shapes.reorder import MatrixSteps
from shapes.tiling import Epilogue


@dataclass(frozen=True)
class Packer:
    """Copies a block of an operand into a worker's scratch. Without `copy`, it is read where it lies."""

    copy: Spec | None = None
    steps: MatrixSteps = MatrixSteps()
    at: int = 0


@dataclass(frozen=True)
class Left:
    """How the tile reads a. `row` is the distance between packed rows."""

    item_bytes: int
    step: int
    packer: Packer = Packer()
    row: int = 0


@dataclass(frozen=True)
class Right:
    """How the tile reads b: the steps to the next pass, along the depth, and to the next column."""

    item_bytes: int
    next_pass: int
    step: int
    column: int = 0
    packer: Packer = Packer()
    prefetches: bool = False


@dataclass(frozen=True)
class Passes:
    columns: int
    tile_rows: int
    tile: Spec
    last_tile: Spec
    overlap: int = 0
    """The last pass starts this many columns early, so that it fills its vectors."""


@dataclass(frozen=True)
class Depth:
    """The summed axis, cut into `parts` for separate tasks and then into chunks for the cache."""

    axis: Axis
    parts: Split
    chunk: int
    unit: int = 1
    """Elements in one step of the tile."""
    has_tail: bool = False
    """Whether the tile itself takes what is left after whole steps."""


@dataclass(frozen=True)
class ProductJob:
    """A block is a turn of `blocks`: (depth parts, batch..., chunks of stack, of rows, of columns).

    A task is one of a block's `slices`, which cut its stack if that has several matrices, and else its rows.
    """

    blocks: tuple[Axis, ...]
    stack: Split
    rows: Split
    columns: Split
    stack_axis: Axis
    row_axis: Axis
    summed: tuple[Axis, ...]
    depth: Depth
    a: Left
    b: Right
    passes: Passes
    epilogue: Epilogue
    partial_at: int
    sum_bytes: int
    slices: int
