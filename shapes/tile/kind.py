"""The variants of the register tile, which BLIS would call the micro-kernel."""

from dataclasses import dataclass, replace
from typing import Literal

from shapes.costs import Costs
from shapes.integers import ceil_div, larger, last_chunk, smaller
from shapes.plan import Spec, spec
from shapes.symbolic.size import fixed
from shapes.target import BLOCK, Target, Tile
from shapes.tile.ending import Ending
from shapes.tile.epilogue import EpilogueTypes, TileEpilogue

DOT_COLUMNS = 4
LONG_WINDOW = 256
NIBBLE_BLOCK, NIBBLES_IN_A_WORD, CODE_WORDS = 32, 8, 4
MATRIX_ROWS, MATRIX_DEPTH = 16, 64
_FEWEST_MATRIX_ROWS, _LEAST_MATRIX_DEPTH = 10, 48
Product = Literal[
    "outer", "pairs", "quads", "words", "matrices", "nibbles", "grouped", "scaled", "dot", "max", "sum"
]


@dataclass(frozen=True)
class TileKind:
    """One variant of the tile. At each position of the depth, `product` combines `a` of each row with `b`:

    outer    a is one value, b is vectors
    pairs    the same, on pairs of bfloat16
    quads    the same, on four unsigned bytes of a and four signed ones of b. A burst is still 16 elements
    words    the same, on two bytes of each. Those of a were widened beforehand, and b's are as they load
    matrices quads, 16 rows by four bursts at once. The bursts of b must follow each other
    nibbles  the same, on pairs of 16-bit words and of 4-bit codes, in scaled blocks of two bursts
    grouped  `share` lanes at a time have one value of a, the next lanes the value `hop` on; b is a vector
    scaled   a is a vector, b is one value
    dot      both are vectors along the depth, and their lanes are summed at the end
    max, sum a is a vector, and there is no b
    """

    product: Product
    shape: Tile
    a: str
    b: str
    types: EpilogueTypes
    register_lanes: int
    share: int = 1
    hop: int = 1
    banks: bool = False
    """Set each line's sum aside before the next, so that the sum of a large window does not drift."""
    unrolled: bool = False
    """Bursts are unrolled whole. It needs b packed to its own width, whole vectors and simple addends."""
    ending: Ending | None = None
    is_small: bool = False
    """Every byte of b is within 64 of zero."""
    has_zeros: bool = False
    """Each block of nibbles has an offset after its scale."""

    @property
    def is_dense(self) -> bool:
        """Whether its depth can run in bursts."""
        return self.product in ("outer", "pairs", "quads", "words", "matrices", "nibbles")

    @property
    def byte_group(self) -> int:
        """How many bytes along b's depth lie together, or 0 if b is not bytes."""
        return {"quads": 4, "matrices": 4, "words": 2}.get(self.product, 0)

    @property
    def sums(self) -> str:
        return self.types.sums

    @property
    def columns(self) -> int:
        return self.shape.vectors if self.product == "dot" else self.shape.columns

    @property
    def spec(self) -> Spec:
        return spec("tile.ended" if self.ending else "tile.body", self)

    def for_last_pass(self, columns: int) -> "TileKind":
        """The narrowest variant that covers what whole passes leave of `columns`."""
        rest = last_chunk(columns, self.columns)
        if self.product == "dot":
            return replace(self, shape=replace(self.shape, vectors=fixed(rest)))
        if self.product == "outer" and not self.ending and self.register_lanes <= BLOCK // 2 >= rest:
            return replace(self, shape=Tile(self.shape.rows, 1, BLOCK // 2))
        return replace(self, shape=replace(self.shape, vectors=fixed(ceil_div(rest, self.shape.lanes))))

    def widths(self) -> set["TileKind"]:
        """Every variant of a dense tile that a last pass can take. Each is whole half blocks wide."""
        return {self.for_last_pass(rest) for rest in range(BLOCK // 2, self.columns + 1, BLOCK // 2)}

    def covered(self, columns: int) -> int:
        """The columns that are computed to get `columns`."""
        return (columns - 1) // self.columns * self.columns + self.for_last_pass(columns).columns

    def rows_cost(self, rows: int, costs: Costs) -> float:
        """What a strip of `rows` costs, in rows of a full tile."""
        tiles = ceil_div(rows, self.shape.rows)
        if self.product == "matrices":
            return tiles * MATRIX_ROWS
        return (
            larger(rows, tiles * min(costs.shortest_tile_rows, self.shape.rows))
            + costs.tile_start_rows * tiles
        )

    def __str__(self) -> str:
        return f"{self.shape}, {'unrolled ' * self.unrolled}{self.product}, {self.sums} sums"


def outer_tile(target: Target, types: EpilogueTypes, vectors: int = 0) -> TileKind:
    sums, shape = types.sums, target.tile_for(types.sums)
    shape = replace(shape, vectors=fixed(vectors) or shape.vectors)
    return TileKind("outer", shape, a=sums, b=sums, types=types, register_lanes=target.register_lanes(sums))


def float_tile(target: Target, columns: int) -> TileKind:
    """No wider than that many columns need."""
    return outer_tile(
        target, EpilogueTypes(*["float32"] * 4), smaller(target.tile.vectors, ceil_div(columns, BLOCK))
    )


def takes_matrices(target: Target, rows: int, depth: int) -> bool:
    """A matrix costs the same however little of it is filled."""
    return target.matrix_dot and rows >= _FEWEST_MATRIX_ROWS and depth >= _LEAST_MATRIX_DEPTH


def unsigned_type(target: Target, *, is_small: bool) -> str:
    """That in which the tile takes the bytes of a, so that it need not widen them for each pass."""
    return "uint16" if target.widens_bytes and not is_small else "uint8"


def byte_tile(
    target: Target, columns: int, a: str, *, in_matrices: bool = False, is_small: bool = False
) -> TileKind:
    kind = replace(float_tile(target, columns), a=a, b="int8", types=EpilogueTypes(*["int32"] * 4))
    if a == "uint16":
        return replace(kind, product="words")
    if in_matrices:
        return replace(kind, product="matrices", shape=replace(kind.shape, rows=MATRIX_ROWS))
    return replace(kind, product="quads", is_small=is_small)


def lanewise_tile(target: Target, product: Product, a: str, types: EpilogueTypes, taps: int = 0) -> TileKind:
    banks = product == "sum" and taps > LONG_WINDOW
    return replace(outer_tile(target, types, 1), product=product, a=a, banks=banks)


def dot_tile(target: Target, types: EpilogueTypes, *, a: str, b: str, rows: int, columns: int) -> TileKind:
    """As many accumulators as the target's tile has, shaped for a result of `rows` by `columns`."""
    lanes = target.register_lanes(types.sums)
    registers = max(target.tile.rows * target.tile.columns // target.register_lanes("float32"), DOT_COLUMNS)
    vectors = fixed(smaller(columns, DOT_COLUMNS))
    height = min(registers // vectors, target.tile.rows, 1 if rows == 1 else 6)
    return TileKind("dot", Tile(height, vectors, lanes), a=a, b=b, types=types, register_lanes=lanes)


@dataclass(frozen=True)
class Passes:
    """The columns of a result are covered in passes, each as wide as a tile."""

    columns: int
    tile_rows: int
    tile: Spec
    last_tile: Spec

    def __str__(self) -> str:
        first, last = (tile.arguments[0] for tile in (self.tile, self.last_tile))
        return f"tile: {first}" + f"; in the last pass {last}" * (first != last)


def passes_over(
    kind: TileKind, columns: int, epilogue: TileEpilogue, *, burst_stride: int | None, ragged: bool = False
) -> Passes:
    """Chooses the tiles for that many columns.

    `burst_stride` is that of b along the depth, or None if there are no bursts. With `ragged`, any pass
    may be narrower than its tile.
    """

    def best(tile: TileKind, is_filled: bool) -> Spec:
        packed = burst_stride in (None, tile.columns)
        unrolled = tile.is_dense and packed and is_filled and not ragged and epilogue.has_simple_addends
        return replace(tile, unrolled=unrolled and not tile.ending).spec

    last = best(kind.for_last_pass(columns), kind.covered(columns) == columns)
    return Passes(kind.columns, kind.shape.rows, best(kind, True) if columns > kind.columns else last, last)
