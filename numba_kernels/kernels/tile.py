"""The register tile, which does the arithmetic of most convolutions, poolings and matrix products.

This is its general form, for any strip. Most strips of a dense product take the one in `unrolled`.
"""

import operator
from collections.abc import Iterator
from typing import Any

from numba_kernels.kernels import unrolled
from numba_kernels.kernels.epilogue import (
    Sums,
    clear_spare_lanes,
    finish,
    finish_simply,
    is_simple,
    offsets_in,
    simple_bias,
)
from numba_kernels.kernels.strip import Strip
from numba_kernels.kernels.tile_steps import (
    heights_with_fewer_chains,
    new_chains,
    new_grid,
    seed,
    take_dot_step,
    take_step,
    totals,
)
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import pointer_at, routine, traced
from numba_kernels.simd.flow import Variable, cases, either, opaque, repeat, times, when
from numba_kernels.simd.lanes import fold, padded
from numba_kernels.simd.pointer import pick, stack
from numba_kernels.simd.value import Value, at_least, at_most, index, where
from shapes.dtypes import ITEM_BYTES
from shapes.target import BLOCK
from shapes.tiling import DOT_COLUMNS, TileKind

_UNROLL = 4


class _Accumulator:
    """The sums of `height` rows, and the loops that take them through a strip's depth."""

    def __init__(self, kind: TileKind, strip: Any, rows: list[Any]) -> None:
        self.kind, self.strip, height = kind, strip, len(rows)
        if kind.is_dense:
            self.grids = new_chains(kind, height)
        else:
            self.grids = [new_grid(kind, height) for _ in range(1 + kind.banks)]
        self.a_rows = [strip.a.cast(kind.a) + row.a for row in rows]
        self.b_rows = [strip.b.cast(kind.b)]
        if kind.product == "dot":
            self.b_rows += [self.b_rows[0] + strip.dot_column * v for v in range(1, kind.shape.vectors)]
        self.a, self.b = Variable(0), Variable(0)

    def _step(self, count: Value | None = None) -> None:
        a, b = [row + self.a.value for row in self.a_rows], [row + self.b.value for row in self.b_rows]
        sums = self.grids[0]
        if self.kind.product == "dot":
            take_dot_step(self.kind, sums, a, b, count)
        else:
            take_step(self.kind, sums, a, b[0])

    def _advance(self, offset: Variable, step: Value | int) -> None:
        offset.value = opaque(offset.value + step)

    def _turns(self, loop: Any) -> Iterator[None]:
        """Each turn starts one step on from where the last one started."""
        a, b = Variable(self.a.value), Variable(self.b.value)
        for _ in times(loop.count):
            yield
            self._advance(a, loop.a_step)
            self._advance(b, loop.b_step)
            self.a.value, self.b.value = a.value, b.value

    def _bursts(self, ahead: Variable) -> None:
        kind, strip = self.kind, self.strip
        step_bytes = strip.steps.b_step * ITEM_BYTES[kind.b]
        # Multiples that an address can hold, so that one addition serves four steps.
        once, thrice = opaque(step_bytes), opaque(step_bytes * 3)
        b = Variable((self.b_rows[0] + self.b.value).as_integer())
        for _ in times(strip.bursts.count):
            for _ in times(BLOCK // _UNROLL):
                start = pointer_at(b.value)
                for turn, skip in enumerate((0, once, once * 2, thrice)):
                    a_rows = [row + self.a.value + turn for row in self.a_rows]
                    take_step(kind, self.grids[turn % len(self.grids)], a_rows, (start + skip).cast(kind.b))
                for _ in range(kind.shape.vectors):
                    pointer_at(ahead.value).prefetch(level=2)
                    self._advance(ahead, strip.ahead_step_bytes)
                self._advance(self.a, _UNROLL)
                self._advance(b, once * _UNROLL)
            self._advance(self.a, strip.bursts.a_step - BLOCK)
            self._advance(b, strip.bursts.b_step * ITEM_BYTES[kind.b] - once * BLOCK)
        self._advance(self.b, strip.bursts.count * strip.bursts.b_step)

    def _bank(self) -> None:
        for (line,), (bank,) in zip(*self.grids, strict=True):
            bank.value += line.value
            line.value = seed(self.kind, self.kind.shape.lanes)

    def run(self) -> list[list[Value]]:
        kind, strip = self.kind, self.strip
        ahead = Variable(strip.ahead.as_integer())
        a_step, b_step = strip.steps.a_step, strip.steps.b_step
        for _ in self._turns(strip.outer):
            for _ in self._turns(strip.middle):
                if kind.is_dense:
                    self._bursts(ahead)
                for _ in times(strip.steps.count):
                    self._step()
                    self._advance(self.a, a_step)
                    self._advance(self.b, b_step)
                if kind.banks:
                    self._bank()
                if kind.product == "dot":
                    with when(strip.dot_tail):
                        self._step(count=strip.dot_tail)
        if kind.is_dense:
            strip.ahead = pointer_at(ahead.value)
        sums = totals(kind, self.grids)
        if kind.product == "dot":
            return [[padded([fold(vector, operator.add) for vector in row], DOT_COLUMNS)] for row in sums]
        return sums


def build_tile(kind: TileKind) -> Routine:
    tile_rows = kind.shape.rows
    lanes, vectors = (DOT_COLUMNS, 1) if kind.product == "dot" else (kind.shape.lanes, kind.shape.vectors)
    columns = lanes * vectors

    def run_tile(strip: Any, first: Value, height: Value, simple: Value | None, bias: Any) -> None:
        rows = strip.rows + first
        offset = offsets_in(rows)
        unfinished, finishes = stack(kind.dtype, tile_rows * columns), strip.finishes.differs(0)
        # A short slice repeats its last row, up to a height that adds in the same order as its block.
        padded_heights, computed = heights_with_fewer_chains(kind), height
        for least in padded_heights:
            computed = where(strip.block_rows >= least, at_least(height, least), computed)
        for count in cases(computed, range(1, tile_rows + 1)):
            repeats = count in padded_heights
            own = [rows[at_most(height - 1, r) if repeats else r] for r in range(count)]
            sums = Sums(_Accumulator(kind, strip, own).run(), height if repeats else count)
            partial = strip.partial.cast(kind.dtype) + first * columns
            with when(strip.resumes):
                sums.add_spilled(partial)
            if simple is None:
                sums.spill_live(pick(finishes, unfinished, partial))
                continue
            with either(simple) as (now, later):
                with now:
                    finish_simply(sums, strip, kind.stored, offset, bias)
                with later:
                    sums.spill_live(pick(finishes, unfinished, partial))
        with when(finishes if simple is None else finishes & (simple ^ 1)):
            sums = Sums([[seed(kind, lanes)] * vectors] * tile_rows, height)
            sums.reload(unfinished)
            finish(sums, strip, kind.stored, offset)

    @traced
    def run_tiles(strip: Any) -> None:
        # Leftover rows are shared out, 49 as 4 x 6 + 5 x 5, since a very short tile is slow.
        tiles = (strip.row_count + tile_rows - 1) // tile_rows
        height, taller = strip.row_count // tiles, strip.row_count % tiles
        bias, simple, left = (
            simple_bias(strip, kind.stored, kind.dtype, lanes, vectors),
            None,
            Variable(tiles),
        )
        if kind.is_dense:
            with when(unrolled.applies(kind, strip, height)):
                unrolled.run_strip(kind, strip, tiles, bias)
                left.value = index(0)
        else:
            simple = strip.finishes.differs(0) & is_simple(strip, columns)
        for tile in repeat(left.value):
            run_tile(
                strip,
                tile * height + at_most(tile, taller),
                where(tile < taller, height + 1, height),
                simple,
                bias,
            )
        with when(strip.finishes):
            clear_spare_lanes(strip, kind.stored, strip.row_count, offsets_in(strip.rows))

    def run_strip(strip: Strip) -> None:
        run_tiles(strip)

    return routine(run_strip)
