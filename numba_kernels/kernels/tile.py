"""The register tile, which does the arithmetic of every convolution, pooling and matrix product."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from numba_kernels.kernels.epilogue import Sums, finish
from numba_kernels.kernels.strip import Strip
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import routine, traced
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, cases, either, opaque, repeat, when
from numba_kernels.simd.lanes import fold, join, padded
from numba_kernels.simd.pairs import dot_pairs
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.value import Value, constant, fma, maximum, where
from shapes.dtypes import FLOATS, integer_range
from shapes.target import BLOCK
from shapes.tiling import DOT_COLUMNS, TileKind

Grid = list[list[Variable]]
_UNROLL = 4
# Two units with a latency of four cycles need this many independent sums to stay busy.
_SUMS_IN_FLIGHT = 8


def lowest(dtype: str) -> int | float:
    return -math.inf if dtype in FLOATS else integer_range(dtype)[0]


def _load_a(kind: TileKind, a: Pointer) -> Value:
    lanes = kind.shape.lanes
    if kind.product in ("outer", "pairs"):
        return a.load()
    if kind.share == 1:
        return a.load(lanes)
    if kind.hop == 1:
        return a.load(lanes // kind.share).shuffled([lane // kind.share for lane in range(lanes)])
    return join([a[group * kind.hop].spread(kind.share) for group in range(lanes // kind.share)])


def _step(kind: TileKind, sums: Grid, a_rows: list[Pointer], b: Pointer) -> None:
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


def _dot_step(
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
    return maximum if kind.product == "max" else operator.add


def _seed(kind: TileKind, lanes: int) -> Value:
    return constant(lowest(kind.dtype) if kind.product == "max" else 0, kind.dtype, lanes)


def _accumulate(kind: TileKind, strip: Any, rows: Any, height: int) -> list[list[Value]]:
    """The sums of `height` rows over the whole depth."""
    shape, is_dot = kind.shape, kind.product == "dot"
    registers = height * shape.vectors * max(shape.lanes // kind.register_lanes, 1)
    unroll = _UNROLL if kind.product in ("outer", "pairs") else 2 if is_dot and registers < 4 else 1
    # A short tile would wait on its own sums, so it keeps several sets of them.
    chains = min(1 << (-(-_SUMS_IN_FLIGHT // registers) - 1).bit_length(), unroll) if registers <= 6 else 1
    grids = [
        [[Variable(_seed(kind, shape.lanes)) for _ in range(shape.vectors)] for _ in range(height)]
        for _ in range(chains)
    ]
    a_rows = [strip.a.cast(kind.a) + rows[r].a for r in range(height)]
    b_rows = [
        strip.b.cast(kind.b) + strip.dot_column * v if v else strip.b.cast(kind.b)
        for v in range(shape.vectors if is_dot else 1)
    ]
    outer, middle, inner = strip.outer, strip.middle, strip.inner
    a_step, b_step = strip.depth.a_step, strip.depth.b_step
    a_offset, b_offset, ahead = Variable(0), Variable(0), Variable(0)

    def step(sums: Grid, count: Value | None = None) -> None:
        a, b = [row + a_offset.value for row in a_rows], [row + b_offset.value for row in b_rows]
        if is_dot:
            _dot_step(kind, sums, a, b, count)
        else:
            _step(kind, sums, a, b[0])
        a_offset.value = opaque(a_offset.value + a_step)
        b_offset.value = opaque(b_offset.value + b_step)

    for i in repeat(outer.count):
        for j in repeat(middle.count):
            for k in repeat(inner.count):
                a_offset.value = opaque(i * outer.a_step + j * middle.a_step + k * inner.a_step)
                b_offset.value = opaque(i * outer.b_step + j * middle.b_step + k * inner.b_step)
                depth = where((k + 1).equals(inner.count), strip.last_depth, strip.depth.count)
                for _ in repeat(depth // unroll):
                    for turn in range(unroll):
                        step(grids[turn % chains])
                        for _ in range(shape.vectors if unroll == _UNROLL and turn % 2 else 0):
                            (strip.ahead + ahead.value).prefetch(level=2)
                            ahead.value += strip.ahead_step_bytes
                for _ in repeat(depth % unroll):
                    step(grids[0])
    strip.ahead += ahead.value
    if is_dot:
        with when(strip.dot_tail):
            step(grids[0], strip.dot_tail)
    totals = [
        [reduce(_combiner(kind), (grid[r][v].value for grid in grids)) for v in range(shape.vectors)]
        for r in range(height)
    ]
    if is_dot:
        return [[padded([fold(vector, operator.add) for vector in row], DOT_COLUMNS)] for row in totals]
    return totals


def build_tile(kind: TileKind) -> Routine:
    tile_rows = kind.shape.rows
    lanes, vectors = (DOT_COLUMNS, 1) if kind.product == "dot" else (kind.shape.lanes, kind.shape.vectors)

    @traced
    def run_tile(strip: Any, first: Any, height: Any) -> None:
        rows = strip.rows + first
        sums = Sums([[_seed(kind, lanes)] * vectors] * tile_rows, height)
        for count in cases(height, range(1, tile_rows + 1)):
            for variables, values in zip(sums.rows, _accumulate(kind, strip, rows, count), strict=False):
                for variable, value in zip(variables, values, strict=True):
                    variable.value = value
        partial = strip.partial.cast(kind.dtype) + first * sums.columns
        with when(strip.resumes):
            for r, column, vector in sums.live():
                vector.value += (partial + (r * sums.columns + column)).load(lanes)
        with either(strip.finishes) as (last, earlier):
            with last:
                finish(sums, strip, kind.stored, lambda r, role: getattr(rows[r], role))
            with earlier:
                for r, column, vector in sums.live():
                    (partial + (r * sums.columns + column)).store(vector.value)

    def run_strip(strip: Strip) -> None:
        # Leftover rows are shared out, 49 as 4 x 6 + 5 x 5, since a very short tile is slow.
        tiles = (strip.row_count + tile_rows - 1) // tile_rows
        height, taller = strip.row_count // tiles, strip.row_count % tiles
        for tile in range(tiles):
            run_tile(strip, tile * height + min(tile, taller), height + (tile < taller))

    return routine(run_strip)
