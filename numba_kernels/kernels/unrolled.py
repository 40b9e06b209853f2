"""The tile in as few instructions as can be, for strips of nearly full tiles with a simple epilogue.

A core whose sibling thread is busy is bound by the count of instructions, not by its arithmetic. So the
strip's nested loops are first flattened into lists of offsets, and bursts are unrolled whole.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

from numba_kernels.kernels.epilogue import (
    Sums,
    activate_spilled,
    add_simply,
    has_simple_addends,
    offsets_in,
    store_whole,
)
from numba_kernels.kernels.tile_steps import new_chains, seed, take_step, totals
from numba_kernels.simd.bridge import pointer_at
from numba_kernels.simd.flow import Variable, either, opaque, repeat, settle, times, when
from numba_kernels.simd.pointer import BYTE, Pointer, pick, stack, walk
from numba_kernels.simd.value import Value, at_most, index, where
from shapes.target import BLOCK
from shapes.tiling import TileKind

_MOST_STARTS = 640
_ACTIVATED_ELEMENTS = 1536
"""An activation that is a call takes about so many sums at a time."""
_PREFETCHED_STEPS = 4
_SETTLED_STEPS = 4


@dataclass
class Start:
    """Where a burst or a single step starts: an offset in each row of a, and an address in b."""

    a: int
    b: Pointer


def applies(kind: TileKind, strip: Any, height: Value) -> Value:
    starts = strip.outer.count * strip.middle.count * (strip.bursts.count + strip.steps.count)
    packed = strip.bursts.count.equals(0) | strip.steps.b_step.equals(kind.columns)
    simple = strip.finishes.equals(0) | has_simple_addends(strip, kind.columns)
    return (height >= kind.shape.rows - 1) & (starts <= _MOST_STARTS) & packed & simple


class _Depth:
    """The starts of all a strip's bursts, and after them those of its single steps."""

    def __init__(self, kind: TileKind, strip: Any) -> None:
        self.kind, self.strip, self.bursts = kind, strip, stack(Start, _MOST_STARTS)
        outer, middle, bursts, steps = strip.outer, strip.middle, strip.bursts, strip.steps
        turns = outer.count * middle.count
        self.steps = self.bursts + turns * bursts.count
        self.end = self.steps + turns * steps.count
        for i in repeat(outer.count):
            for j in repeat(middle.count):
                a, b = i * outer.a_step + j * middle.a_step, i * outer.b_step + j * middle.b_step
                for starts, loop in ((self.bursts, bursts), (self.steps, steps)):
                    count, a_step, b_step, first = (
                        loop.count,
                        loop.a_step,
                        loop.b_step,
                        strip.b.cast(kind.b) + b,
                    )
                    for k in repeat(count):
                        start = starts[(i * middle.count + j) * count + k]
                        start.a, start.b = a + k * a_step, first + k * b_step
                    a, b = a + count * a_step, b + count * b_step

    def sums(self, rows: Any, height: int, ahead: Variable) -> Sums:
        kind, strip, grids = self.kind, self.strip, new_chains(self.kind, height)
        a_rows, reach = [strip.a.cast(kind.a) + rows[r].a for r in range(height)], strip.ahead_step_bytes
        skips = 0, reach, reach * 2, opaque(reach * 3)
        for start in walk(self.bursts, self.steps):
            a, b, prefetches = start.a, start.b.cast(kind.b), 0
            for turn in range(BLOCK):
                take_step(
                    kind,
                    grids[turn % len(grids)],
                    [row + a + turn for row in a_rows],
                    b + turn * kind.columns,
                )
                if turn % _SETTLED_STEPS == _SETTLED_STEPS - 1:
                    settle(total.value for grid in grids for row in grid for total in row)
                if prefetches < (turn + 1) * kind.shape.vectors // _PREFETCHED_STEPS:
                    (pointer_at(ahead.value) + skips[prefetches % len(skips)]).prefetch(level=2)
                    prefetches += 1
                    if not prefetches % len(skips):
                        ahead.value = opaque(ahead.value + reach * len(skips))
        for start in walk(self.steps, self.end):
            a = start.a
            take_step(kind, grids[0], [row + a for row in a_rows], start.b.cast(kind.b))
        return Sums(totals(kind, grids), height)


def _run_tiles(
    depth: _Depth, first: Value, full: Value, short: Value, spills: Pointer, bias: Pointer
) -> None:
    """`full` tiles, and `short` ones of a row less. Sums that wait for an activation go to `spills`."""
    kind, strip = depth.kind, depth.strip
    ahead, done = Variable(strip.ahead.as_integer()), Variable(0)
    finishes = strip.finishes.differs(0)
    prefetches = finishes & strip.epilogue.scattered.differs(0)
    stores = finishes & strip.epilogue.activate.as_integer().equals(0)
    rows, held = strip.rows + first, strip.partial.cast(kind.dtype) + first * kind.columns
    for height, tiles in ((kind.shape.rows, full), (kind.shape.rows - 1, short)):
        for _ in times(tiles):
            own = rows + done.value
            with when(prefetches):
                for r, column in product(range(height), range(kind.columns, 0, -BLOCK)):
                    (strip.out.cast(kind.stored) + own[r].out + (column - 1)).cast(BYTE).prefetch()
            sums, offset = depth.sums(own, height, ahead), offsets_in(own)
            with when(strip.resumes):
                sums.add_spilled(held + done.value * kind.columns)
            with when(finishes):
                add_simply(sums, strip, kind.stored, offset, bias)
            with either(stores) as (now, later):
                with now:
                    store_whole(sums, strip, kind.stored, offset)
                with later:
                    sums.spill(pick(finishes, spills, held) + done.value * kind.columns)
            done.value = opaque(done.value + height)
    strip.ahead = pointer_at(ahead.value)


def run_strip(kind: TileKind, strip: Any, tiles: Value, bias: Pointer) -> None:
    depth, tile_rows = _Depth(kind, strip), kind.shape.rows
    batch = max(_ACTIVATED_ELEMENTS // (tile_rows * kind.columns), 1)
    spills = stack(kind.dtype, batch * tile_rows * kind.columns)
    activates = strip.finishes.differs(0) & strip.epilogue.activate.as_integer().differs(0)
    most, all_full = where(activates, index(batch), tiles), strip.row_count - tiles * (tile_rows - 1)
    for turn in repeat(where(activates, (tiles + batch - 1) // batch, 1)):
        first = turn * most
        count, full_before = at_most(tiles - first, most), at_most(first, all_full)
        full = at_most(all_full - full_before, count)
        first_row, height = first * (tile_rows - 1) + full_before, count * (tile_rows - 1) + full
        _run_tiles(depth, first_row, full, count - full, spills, bias)
        with when(activates):
            activate_spilled(strip.epilogue, spills, height * kind.columns)
            for r in repeat(height):
                row = Sums([[seed(kind, kind.shape.lanes)] * kind.shape.vectors], 1)
                row.reload(spills + r * kind.columns)
                store_whole(row, strip, kind.stored, offsets_in(strip.rows + first_row + r))
