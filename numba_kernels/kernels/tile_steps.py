"""A tile's registers, and one step of its depth for each kind of product."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable
from numba_kernels.simd.lanes import join
from numba_kernels.simd.pairs import dot_pairs
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.value import Value, constant, fma, running_maximum
from shapes.dtypes import extremes
from shapes.target import BLOCK
from shapes.tiling import TileKind

Grid = list[list[Variable]]


def _load_a(kind: TileKind, a: Pointer) -> Value:
    lanes = kind.shape.lanes
    if kind.product in ("outer", "pairs"):
        return a.load()
    if kind.share == 1:
        return a.load(lanes)
    if kind.hop == 1:
        return a.load(lanes // kind.share).shuffled([lane // kind.share for lane in range(lanes)])
    return join([a[group * kind.hop].spread(kind.share) for group in range(lanes // kind.share)])


def take_step(kind: TileKind, sums: Grid, a_rows: list[Pointer], b: Pointer) -> None:
    """One step of the depth."""
    lanes, vectors = kind.shape.lanes, range(kind.shape.vectors)
    widen: Callable[[Value], Value] = lambda v: v if kind.product == "pairs" else convert(v, kind.dtype)  # noqa: E731
    if kind.product in ("max", "sum"):
        for (total,), a in zip(sums, a_rows, strict=True):
            total.value = _combiner(kind)(total.value, widen(a.load(lanes)))
        return
    columns = [widen(b.load() if kind.product == "scaled" else (b + v * lanes).load(lanes)) for v in vectors]
    multiply_add = dot_pairs if kind.product == "pairs" else fma
    for row, a in zip(sums, a_rows, strict=True):
        value = widen(_load_a(kind, a))
        for total, column in zip(row, columns, strict=True):
            total.value = multiply_add(value, column, total.value)


def take_dot_step(
    kind: TileKind, sums: Grid, a_rows: list[Pointer], b_rows: list[Pointer], count: Any = None
) -> None:
    """A block of the depth, or its first `count` lanes."""
    lanes = kind.shape.lanes
    for first in range(0, BLOCK, lanes):
        rest = None if count is None else count - first
        rows, columns = (
            [convert((p + first).load(lanes, rest), kind.dtype) for p in side] for side in (a_rows, b_rows)
        )
        for row, value in zip(sums, rows, strict=True):
            for total, column in zip(row, columns, strict=True):
                total.value = fma(value, column, total.value)


def _combiner(kind: TileKind) -> Callable[[Value, Value], Value]:
    return running_maximum if kind.product == "max" else operator.add


def seed(kind: TileKind, lanes: int) -> Value:
    return constant(extremes(kind.dtype)[0] if kind.product == "max" else 0, kind.dtype, lanes)


def new_grid(kind: TileKind, height: int) -> Grid:
    return [
        [Variable(seed(kind, kind.shape.lanes)) for _ in range(kind.shape.vectors)] for _ in range(height)
    ]


def chain_count(kind: TileKind, height: int) -> int:
    """A small tile would wait on its own sums, so it keeps several sets of them, which take turns."""
    height = kind.shape.rows if height >= kind.shape.rows - 1 else height
    registers = height * kind.shape.vectors * max(kind.shape.lanes // kind.register_lanes, 1)
    return 4 if registers <= 2 else 2 if registers <= 6 else 1


def new_chains(kind: TileKind, height: int) -> list[Grid]:
    return [new_grid(kind, height) for _ in range(chain_count(kind, height))]


def heights_with_fewer_chains(kind: TileKind) -> list[int]:
    """Those at which a tile adds in another order than a tile of one row less."""
    heights = range(2, kind.shape.rows + 1) if kind.is_dense else ()
    return [height for height in heights if chain_count(kind, height) < chain_count(kind, height - 1)]


def totals(kind: TileKind, grids: list[Grid]) -> list[list[Value]]:
    return [
        [reduce(_combiner(kind), (total.value for total in chain)) for chain in zip(*rows, strict=True)]
        for rows in zip(*grids, strict=True)
    ]
