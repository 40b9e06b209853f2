"""The full and nearly full tiles of a strip, for a kind that is `unrolled`."""

from itertools import product

from numba_kernels.kernels.tile.accumulate import Accumulators, seed
from numba_kernels.kernels.tile.epilogue import activate_spilled, add_simply, offsets_in, store_whole
from numba_kernels.kernels.tile.sums import Sums
from numba_kernels.simd.bridge import pointer_at
from numba_kernels.simd.flow import Variable, either, opaque, repeat, times, when
from numba_kernels.simd.pointer import BYTE, Pointer, pick, stack
from numba_kernels.simd.vector import Vector, at_most, index, where
from shapes.target import BLOCK
from shapes.tile.kind import TileKind

_ACTIVATED_ELEMENTS = 1536
"""An activation that is a call takes about so many sums at a time."""


class TallTiles:
    def __init__(self, kind: TileKind, strip: Pointer, bias: Pointer) -> None:
        self._kind, self._strip, self._bias = kind, strip, bias
        self._batch = max(_ACTIVATED_ELEMENTS // (kind.shape.rows * kind.columns), 1)
        self._spills = stack(kind.sums, self._batch * kind.shape.rows * kind.columns)

    def _run_batch(self, first: Vector, full: Vector, short: Vector) -> None:
        """`full` tiles, and `short` ones of a row less. Sums that wait for an activation are spilled."""
        kind, strip = self._kind, self._strip
        ahead, done = Variable(strip.ahead.as_integer()), Variable(0)
        finishes = strip.finishes.differs(0)
        prefetches = finishes & strip.epilogue.scattered.differs(0)
        stores = finishes & strip.epilogue.loop.as_integer().equals(0)
        rows, held = strip.rows + first, strip.partial.cast(kind.sums) + first * kind.columns
        for height, tiles in ((kind.shape.rows, full), (kind.shape.rows - 1, short)):
            for _ in times(tiles):
                own = rows + done.value
                with when(prefetches):
                    for r, column in product(range(height), range(kind.columns, 0, -BLOCK)):
                        (strip.out.cast(kind.types.out) + own[r].out + (column - 1)).cast(BYTE).prefetch()
                accumulators = Accumulators(kind, strip, [own[r] for r in range(height)], ahead)
                sums, offset = Sums(accumulators.run(unrolled=True), height), offsets_in(own)
                with when(strip.resumes):
                    sums.add_spilled(held + done.value * kind.columns)
                with when(finishes):
                    add_simply(sums, strip, kind.types, offset, self._bias)
                with either(stores) as (now, later):
                    with now:
                        store_whole(sums, strip, kind.types.out, offset)
                    with later:
                        sums.spill(pick(finishes, self._spills, held) + done.value * kind.columns)
                done.value = opaque(done.value + height)
        strip.ahead = pointer_at(ahead.value)

    def run(self, tiles: Vector, all_full: Vector) -> None:
        """The strip's first `tiles`, of which the first `all_full` are full."""
        kind, strip, tile_rows, batch = self._kind, self._strip, self._kind.shape.rows, self._batch
        activates = strip.finishes.differs(0) & strip.epilogue.loop.as_integer().differs(0)
        most = where(activates, index(batch), tiles)
        for turn in repeat(where(activates, (tiles + batch - 1) // batch, 1)):
            first = turn * most
            count, full_before = at_most(tiles - first, most), at_most(first, all_full)
            full = at_most(all_full - full_before, count)
            first_row, height = first * (tile_rows - 1) + full_before, count * (tile_rows - 1) + full
            self._run_batch(first_row, full, count - full)
            with when(activates):
                activate_spilled(strip.epilogue, self._spills, height * kind.columns)
                for r in repeat(height):
                    row = Sums([[seed(kind, kind.shape.lanes)] * kind.shape.vectors], 1)
                    row.reload(self._spills + r * kind.columns)
                    store_whole(row, strip, kind.types.out, offsets_in(strip.rows + first_row + r))
