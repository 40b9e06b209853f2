"""The tile's accumulators, and the loops that take them through the depth."""

import operator
from collections.abc import Sequence
from functools import reduce

from numba_kernels.kernels.tile.multiply import Grid, combiner, multiply_add, multiply_add_dots
from numba_kernels.simd.bridge import pointer_at
from numba_kernels.simd.flow import Variable, opaque, settle, times, when
from numba_kernels.simd.lanes import fold, padded
from numba_kernels.simd.pointer import Pointer, walk
from numba_kernels.simd.vector import Vector, constant
from shapes.dtypes import ITEM_BYTES, extremes
from shapes.target import BLOCK
from shapes.tile.kind import DOT_COLUMNS, TileKind

_TOGETHER = 4
"""So many positions of a burst share a prefetch of each vector of b. A rolled burst loops over them."""


def seed(kind: TileKind, lanes: int) -> Vector:
    return constant(extremes(kind.sums)[0] if kind.product == "max" else 0, kind.sums, lanes)


def _new_grid(kind: TileKind, height: int) -> Grid:
    return [
        [Variable(seed(kind, kind.shape.lanes)) for _ in range(kind.shape.vectors)] for _ in range(height)
    ]


def _chain_count(kind: TileKind, height: int) -> int:
    """A small tile would wait on its own sums, so it keeps several sets of them, which take turns."""
    height = kind.shape.rows if height >= kind.shape.rows - 1 else height
    registers = height * kind.shape.vectors * max(kind.shape.lanes // kind.register_lanes, 1)
    return 4 if registers <= 2 else 2 if registers <= 6 else 1


def heights_with_fewer_chains(kind: TileKind) -> list[int]:
    """Those at which a tile adds in another order than a tile of one row less."""
    heights = range(2, kind.shape.rows + 1) if kind.is_dense else ()
    return [height for height in heights if _chain_count(kind, height) < _chain_count(kind, height - 1)]


class Accumulators:
    """For one tile, whose `rows` are entries of the strip's table. `ahead` is what to prefetch next."""

    def __init__(self, kind: TileKind, strip: Pointer, rows: Sequence[Pointer], ahead: Variable) -> None:
        self._kind, self._strip, self._ahead = kind, strip, ahead
        count = _chain_count(kind, len(rows)) if kind.is_dense and not kind.ending else 1 + kind.banks
        self._grids = [_new_grid(kind, len(rows)) for _ in range(count)]
        self._a_rows, self._b = [strip.a.cast(kind.a) + row.a for row in rows], strip.b.cast(kind.b)
        self._ahead_stride, self._b_stride = strip.ahead_stride_bytes, strip.depth.b_stride

    def _multiply_add(self, a: Vector, b: Pointer, position: int = 0) -> None:
        """At a position of a burst that starts at offset `a`. The sets of accumulators take turns."""
        grid = self._grids[position % len(self._grids)]
        multiply_add(self._kind, grid, [row + a + position for row in self._a_rows], b)

    def _unrolled_burst(self, start: Pointer) -> None:
        """In as few instructions as can be, since those bound a core whose sibling thread is busy."""
        kind, ahead, stride, prefetches = self._kind, self._ahead, self._ahead_stride, 0
        a, b = start.a, pointer_at(opaque((self._b + start.b).as_integer())).cast(kind.b)
        skips = 0, stride, stride * 2, opaque(stride * 3)
        for position in range(BLOCK):
            self._multiply_add(a, b + position * kind.columns, position)
            if position % _TOGETHER == _TOGETHER - 1:
                settle(total.value for grid in self._grids for row in grid for total in row)
            if prefetches < (position + 1) * kind.shape.vectors // _TOGETHER:
                (pointer_at(ahead.value) + skips[prefetches % len(skips)]).prefetch(level=2)
                prefetches += 1
                if not prefetches % len(skips):
                    ahead.value = opaque(ahead.value + stride * len(skips))

    def _rolled_burst(self, start: Pointer) -> None:
        kind, ahead = self._kind, self._ahead
        # Multiples that an address can hold, so that one addition serves four positions.
        once, thrice = (opaque(self._b_stride * (ITEM_BYTES[kind.b] * count)) for count in (1, 3))
        a, b = Variable(start.a), Variable((self._b + start.b).as_integer())
        for _ in times(BLOCK // _TOGETHER):
            for position, skip in enumerate((0, once, once * 2, thrice)):
                self._multiply_add(a.value, (pointer_at(b.value) + skip).cast(kind.b), position)
            for _ in range(kind.shape.vectors):
                pointer_at(ahead.value).prefetch(level=2)
                ahead.value = opaque(ahead.value + self._ahead_stride)
            a.value, b.value = opaque(a.value + _TOGETHER), opaque(b.value + once * _TOGETHER)

    def _lines(self, depth: Pointer) -> None:
        kind, length, a_stride = self._kind, depth.line_length, depth.a_stride
        is_dot = kind.product == "dot"
        b_rows = [self._b + self._strip.dot_column * v for v in range(kind.shape.vectors * is_dot)]
        for start in walk(depth.lines, depth.end):
            a, b = Variable(start.a), Variable(start.b)

            def take(count: Vector | None = None, a: Variable = a, b: Variable = b) -> None:
                if not is_dot:
                    return self._multiply_add(a.value, self._b + b.value)
                a_rows = [row + a.value for row in self._a_rows]
                multiply_add_dots(kind, self._grids[0], a_rows, [row + b.value for row in b_rows], count)

            for _ in times(length):
                take()
                a.value, b.value = opaque(a.value + a_stride), opaque(b.value + self._b_stride)
            if is_dot:
                with when(depth.dot_tail):
                    take(depth.dot_tail)
            if kind.banks:
                for (line,), (bank,) in zip(*self._grids, strict=True):
                    bank.value, line.value = bank.value + line.value, seed(kind, kind.shape.lanes)

    def run(self, *, unrolled: bool = False) -> list[list[Vector]]:
        """The sums over the strip's whole depth."""
        kind, depth = self._kind, self._strip.depth
        if kind.is_dense:
            for start in walk(depth.bursts, depth.lines):
                (self._unrolled_burst if unrolled else self._rolled_burst)(start)
        self._lines(depth)
        sums = [
            [reduce(combiner(kind), (total.value for total in chain)) for chain in zip(*rows, strict=True)]
            for rows in zip(*self._grids, strict=True)
        ]
        if kind.product == "dot":
            return [[padded([fold(vector, operator.add) for vector in row], DOT_COLUMNS)] for row in sums]
        return sums
