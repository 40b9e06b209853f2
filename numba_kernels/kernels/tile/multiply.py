"""The tile's arithmetic at one position of the depth, for each kind of product."""

import operator
from collections.abc import Callable

from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable
from numba_kernels.simd.lanes import join
from numba_kernels.simd.pairs import dot_pairs
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, fma, running_maximum
from shapes.target import BLOCK
from shapes.tile.kind import TileKind

Grid = list[list[Variable]]
"""The accumulators: for each row, its vectors."""


def _load_a(kind: TileKind, a: Pointer) -> Vector:
    lanes = kind.shape.lanes
    if kind.product in ("outer", "pairs"):
        return a.load()
    if kind.share == 1:
        return a.load(lanes)
    if kind.hop == 1:
        return a.load(lanes // kind.share).shuffled([lane // kind.share for lane in range(lanes)])
    return join([a[group * kind.hop].spread(kind.share) for group in range(lanes // kind.share)])


def multiply_add(kind: TileKind, sums: Grid, a_rows: list[Pointer], b: Pointer) -> None:
    lanes, vectors = kind.shape.lanes, range(kind.shape.vectors)
    widen: Callable[[Vector], Vector] = lambda v: v if kind.product == "pairs" else convert(v, kind.sums)  # noqa: E731
    if kind.product in ("max", "sum"):
        for (total,), a in zip(sums, a_rows, strict=True):
            total.value = combiner(kind)(total.value, widen(a.load(lanes)))
        return
    columns = [widen(b.load() if kind.product == "scaled" else (b + v * lanes).load(lanes)) for v in vectors]
    instruction = dot_pairs if kind.product == "pairs" else fma
    for row, a in zip(sums, a_rows, strict=True):
        value = widen(_load_a(kind, a))
        for total, column in zip(row, columns, strict=True):
            total.value = instruction(value, column, total.value)


def multiply_add_dots(
    kind: TileKind, sums: Grid, a_rows: list[Pointer], b_rows: list[Pointer], count: Vector | None = None
) -> None:
    """A block of the depth, or its first `count` lanes."""
    lanes = kind.shape.lanes
    for first in range(0, BLOCK, lanes):
        rest = None if count is None else count - first
        rows, columns = (
            [convert((p + first).load(lanes, rest), kind.sums) for p in side] for side in (a_rows, b_rows)
        )
        for row, value in zip(sums, rows, strict=True):
            for total, column in zip(row, columns, strict=True):
                total.value = fma(value, column, total.value)


def combiner(kind: TileKind) -> Callable[[Vector, Vector], Vector]:
    return running_maximum if kind.product == "max" else operator.add
