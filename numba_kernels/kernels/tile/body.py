"""Cuts a strip into tiles, and takes each through the depth and the epilogue."""

from numba_kernels.kernels.tile.accumulate import Accumulators, heights_with_fewer_chains, seed
from numba_kernels.kernels.tile.epilogue import (
    activate,
    add_simply,
    clear_spare_lanes,
    finish,
    finish_simply,
    is_simple,
    offsets_in,
    simple_bias,
    store_whole,
)
from numba_kernels.kernels.tile.strip import Strip
from numba_kernels.kernels.tile.sums import Sums
from numba_kernels.kernels.tile.unrolled import TallTiles
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, pointer_at, routine
from numba_kernels.simd.flow import Variable, cases, either, repeat, when
from numba_kernels.simd.pointer import Pointer, pick, stack
from numba_kernels.simd.vector import Vector, at_least, at_most, index, where
from shapes.tile.kind import DOT_COLUMNS, TileKind


def build(kind: TileKind) -> Routine:
    tile_rows, types = kind.shape.rows, kind.types
    lanes, vectors = (DOT_COLUMNS, 1) if kind.product == "dot" else (kind.shape.lanes, kind.shape.vectors)
    columns, padded_heights = lanes * vectors, heights_with_fewer_chains(kind)
    rolled_heights = range(1, tile_rows - 1 if kind.unrolled else tile_rows + 1)

    def run_rolled(
        strip: Pointer, first: Vector, height: Vector, simple: Vector | None, bias: Pointer
    ) -> None:
        """One tile. Unless it is `simple`, all heights share one epilogue, by way of the stack."""
        rows, ahead = strip.rows + first, Variable(strip.ahead.as_integer())
        offset, partial = offsets_in(rows), strip.partial.cast(kind.sums) + first * columns
        unfinished, finishes = stack(kind.sums, tile_rows * columns), strip.finishes.differs(0)
        # A short slice repeats its last row, up to a height that adds in the order that the whole would.
        computed = height
        for least in padded_heights:
            computed = where(strip.unsliced_rows >= least, at_least(height, least), computed)
        for count in cases(computed, sorted({*rolled_heights, *padded_heights})):
            repeats = count in padded_heights
            own = [rows[at_most(height - 1, r) if repeats else r] for r in range(count)]
            sums = Sums(Accumulators(kind, strip, own, ahead).run(), height if repeats else count)
            with when(strip.resumes):
                sums.add_spilled(partial)
            if simple is None:
                sums.spill_live(pick(finishes, unfinished, partial))
                continue
            with either(simple) as (now, later):
                with now:
                    finish_simply(sums, strip, types, offset, bias)
                with later:
                    sums.spill_live(pick(finishes, unfinished, partial))
        if kind.is_dense:
            strip.ahead = pointer_at(ahead.value)
        with when(finishes if simple is None else finishes & (simple ^ 1)):
            sums = Sums([[seed(kind, lanes)] * vectors] * len(rolled_heights), height)
            sums.reload(unfinished)
            if not kind.unrolled:
                return finish(sums, strip, types, offset)
            add_simply(sums, strip, types, offset, bias)
            activate(sums, strip.epilogue)
            store_whole(sums, strip, types.out, offset)

    @codegen
    def run_tiles(strip: Pointer) -> None:
        # Leftover rows are shared out, 49 as 4 x 6 + 5 x 5, since a very short tile is slow.
        tiles = (strip.row_count + tile_rows - 1) // tile_rows
        height, taller = strip.row_count // tiles, strip.row_count % tiles
        bias, tall = simple_bias(strip, types, lanes, vectors), index(0)
        simple = None if kind.is_dense else strip.finishes.differs(0) & is_simple(strip, columns)
        if kind.unrolled:
            tall = where(height >= tile_rows - 1, tiles, where(height.equals(tile_rows - 2), taller, 0))
            with when(tall):
                TallTiles(kind, strip, bias).run(tall, at_least(strip.row_count - tiles * (tile_rows - 1), 0))
        for turn in repeat(tiles - tall) if rolled_heights else ():
            tile = tall + turn
            first, own_height = (
                tile * height + at_most(tile, taller),
                where(tile < taller, height + 1, height),
            )
            run_rolled(strip, first, own_height, simple, bias)
        with when(strip.finishes):
            clear_spare_lanes(strip, types.out, strip.row_count, offsets_in(strip.rows))

    def tile(strip: Strip) -> None:
        run_tiles(strip)

    return routine(tile)
