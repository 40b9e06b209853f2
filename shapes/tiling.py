"""The register tile's variants and its epilogue, which convolution, pooling and matmul share."""

import math
from dataclasses import dataclass, replace

from shapes import dtypes
from shapes.activation import IDENTITY, Activation, Number, Parameters
from shapes.elementwise.loops import LoopKind
from shapes.integers import ceil_div
from shapes.plan import Spec, spec
from shapes.target import BLOCK, Target, Tile
from shapes.view import View

ROW_BYTES = 32
"""Of an entry in a table of tile rows."""
DOT_COLUMNS = 4
LONG_WINDOW = 256


@dataclass(frozen=True)
class TileKind:
    """One variant of the tile. At each step of the depth, `product` combines `a` of each row with `b`:

    outer    a is one value, b is vectors
    pairs    the same, on pairs of bfloat16
    grouped  `share` lanes at a time have one value of a, the next lanes the value `hop` on; b is a vector
    scaled   a is a vector, b is one value
    dot      both are vectors along the depth, and their lanes are summed at the end
    max, sum a is a vector, and there is no b
    """

    product: str
    shape: Tile
    a: str
    b: str
    stored: str
    register_lanes: int
    share: int = 1
    hop: int = 1
    banks: bool = False
    """Set each line's sum aside before the next, so that the sum of a large window does not drift."""

    @property
    def is_dense(self) -> bool:
        """Whether its depth can run in bursts."""
        return self.product in ("outer", "pairs")

    @property
    def dtype(self) -> str:
        return dtypes.working(self.stored)

    @property
    def columns(self) -> int:
        return self.shape.vectors if self.product == "dot" else self.shape.columns

    @property
    def spec(self) -> Spec:
        return spec("tile", self)

    def for_last_pass(self, columns: int) -> "TileKind":
        """The narrowest variant that covers what whole passes leave of `columns`."""
        rest = columns % self.columns or self.columns
        if self.product == "dot":
            return replace(self, shape=replace(self.shape, vectors=rest))
        if self.product == "outer" and self.register_lanes <= BLOCK // 2 >= rest:
            return replace(self, shape=Tile(self.shape.rows, 1, BLOCK // 2))
        return replace(self, shape=replace(self.shape, vectors=ceil_div(rest, self.shape.lanes)))

    def covered(self, columns: int) -> int:
        """The columns that are computed to get `columns`."""
        return (columns - 1) // self.columns * self.columns + self.for_last_pass(columns).columns


def outer_tile(target: Target, stored: str, vectors: int = 0) -> TileKind:
    dtype = dtypes.working(stored)
    shape = target.tile_for(dtype)
    shape = replace(shape, vectors=vectors or shape.vectors)
    return TileKind("outer", shape, dtype, dtype, stored, target.register_lanes(dtype))


def lanewise_tile(target: Target, product: str, a: str, stored: str, taps: int = 0) -> TileKind:
    banks = product == "sum" and taps > LONG_WINDOW
    return replace(outer_tile(target, stored, 1), product=product, a=a, banks=banks)


def dot_tile(target: Target, a: str, b: str, stored: str, rows: int, columns: int) -> TileKind:
    """As many sums as the target's tile has registers, shaped for a result of `rows` by `columns`."""
    lanes = target.register_lanes(dtypes.working(stored))
    registers = max(target.tile.rows * target.tile.columns // target.register_lanes("float32"), DOT_COLUMNS)
    vectors = min(columns, DOT_COLUMNS)
    height = min(registers // vectors, target.tile.rows, 1 if rows == 1 else 6)
    return TileKind("dot", Tile(height, vectors, lanes), a, b, stored, lanes)


@dataclass(frozen=True)
class Columns:
    """Column c of an operand is at `c // 16 * block_step + c % 16 * moves`."""

    present: bool = False
    moves: int = 0
    block_step: int = 0
    by_row: bool = True
    """False if every row of a strip has the same values."""

    @classmethod
    def along(cls, view: View | None, axis: int) -> "Columns":
        """The axis must be blocked, or have a stride of 0 or 1."""
        if view is None:
            return cls()
        if view.blocked:
            return cls(True, 1, view.strides[axis])
        return cls(True, view.strides[axis], BLOCK * view.strides[axis])


@dataclass(frozen=True)
class Epilogue:
    """out = activation(scale * sums + bias + residual). A clamp runs in registers; the rest by a call."""

    bias: Columns
    residual: Columns
    out: Columns
    item_bytes: int
    scaled: bool = False
    scale: Number = Number()
    clamps: bool = False
    clamps_above: bool = False
    activate: Spec | None = None
    parameters: Parameters = Parameters()
    scattered: bool = False
    """The rows of the result lie apart, where the CPU would not fetch them ahead by itself."""


def make_epilogue(
    stored: str,
    out: Columns,
    bias: Columns = Columns(),
    residual: Columns = Columns(),
    activation: Activation = IDENTITY,
    scale: int | float = 1,
) -> Epilogue:
    dtype = dtypes.working(stored)
    clamps = activation.formula == "clip"
    activate = (
        LoopKind("identity", (dtype,), (1,), dtype, activation.formula, dtype).spec
        if activation and not clamps
        else None
    )
    return Epilogue(
        bias,
        residual,
        out,
        dtypes.ITEM_BYTES[stored],
        scale != 1,
        Number.of(scale, dtype),
        clamps,
        clamps and activation.second < math.inf,
        activate,
        activation.parameters(dtype),
    )


def tile_rows_cost(rows: int, kind: TileKind) -> float:
    """What a strip of `rows` costs, in rows of a full tile. Short tiles wait for their loads."""
    tiles = ceil_div(rows, kind.shape.rows)
    return max(rows, tiles * min(1.7, kind.shape.rows)) + 0.15 * tiles
