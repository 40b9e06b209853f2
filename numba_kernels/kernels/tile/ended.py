"""The tile whose epilogue is an `Ending`: any expression of its sums and of other arrays, compiled in."""

from contextlib import nullcontext
from functools import partial

from numba_kernels.kernels.elementwise.loop import evaluate, scalars_of
from numba_kernels.kernels.tile.accumulate import Accumulators
from numba_kernels.kernels.tile.epilogue import clear_spare_lanes, offsets_in
from numba_kernels.kernels.tile.few_bits import sums_of_bytes, sums_of_nibbles
from numba_kernels.kernels.tile.matrices import matrix_tiles
from numba_kernels.kernels.tile.strip import Strip
from numba_kernels.kernels.tile.sums import Sums
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, pointer_at, routine
from numba_kernels.simd.flow import Variable, cases, either, repeat, when
from numba_kernels.simd.pointer import Pointer, SizedPointer, pick, stack
from numba_kernels.simd.vector import Vector, at_most, index, where
from shapes.elementwise.expression import Source, X
from shapes.target import BLOCK
from shapes.tile.ending import Ending
from shapes.tile.kind import TileKind


def _finish(strip: Pointer, ending: Ending, rows: Pointer, height: Vector, sums: Pointer, width: int) -> None:
    """`sums` has `width` columns for each of the rows."""
    scalars = scalars_of(ending.expression, strip.epilogue.scalars)
    uniform, starts = {slot: scalar.spread(BLOCK) for slot, scalar in scalars.items()}, {}
    for i, source in enumerate(ending.sources):
        start = strip.operands.cast(SizedPointer)[ending.first_operand + i].cast(source.dtype)
        if source.guide:
            starts[Source(1 + i)] = start + getattr(strip.origin, source.guide), source
        else:
            uniform[Source(1 + i)] = start.load().spread(BLOCK)
    names = {"out", *(source.guide for _, source in starts.values())}
    block_strides = {name: getattr(strip.epilogue, name).block_stride for name in sorted(names)}
    out, columns = strip.out.cast(ending.stored), strip.columns

    def place(start: Pointer, row: Vector, name: str, block: Vector) -> Pointer:
        return start + (getattr(rows[row], name) + block_strides[name] * block)

    def results(row: Vector, block: Vector, count: Vector | None = None) -> Vector:
        known = {**uniform, X: (sums + (row * width + block * BLOCK)).load(BLOCK)}
        for name, (start, source) in starts.items():
            own = place(start, row, source.guide, block)
            known[name] = own.load(BLOCK, count) if source.moves else own.load().spread(BLOCK)
        return evaluate(ending.expression, known)

    with either(columns.equals(width)) as (whole, ragged):
        with whole:
            for row in repeat(height):
                blocks = list(map(index, range(width // BLOCK)))
                for block, vector in [(block, results(row, block)) for block in blocks]:
                    place(out, row, "out", block).store(vector)
        with ragged:
            for row in repeat(height):
                for block in repeat((columns + BLOCK - 1) // BLOCK):
                    count = columns - block * BLOCK
                    vector, destination = results(row, block, count), place(out, row, "out", block)
                    with either(count < BLOCK) as (partly, wholly):
                        with partly:
                            destination.store(vector, count)
                        with wholly:
                            destination.store(vector)


def build(kind: TileKind) -> Routine:
    tile_rows, width, ending = kind.shape.rows, kind.columns, kind.ending
    assert ending
    through_depth = {"quads": sums_of_bytes, "words": sums_of_bytes, "nibbles": sums_of_nibbles}.get(
        kind.product, lambda *given: Accumulators(*given).run()
    )

    def sum_in_vectors(strip: Pointer, first: Vector, height: Vector, done: Pointer, ahead: Variable) -> None:
        rows, held = strip.rows + first, strip.partial.cast(kind.sums) + first * width
        for count in cases(height, range(1, tile_rows + 1)):
            sums = Sums(through_depth(kind, strip, [rows[r] for r in range(count)], ahead), count)
            with when(strip.resumes):
                sums.add_spilled(held)
            sums.spill(pick(strip.finishes.differs(0), done, held))

    @codegen
    def run_tiles(strip: Pointer) -> None:
        tiles, finishes = (strip.row_count + tile_rows - 1) // tile_rows, strip.finishes.differs(0)
        least, taller = strip.row_count // tiles, strip.row_count % tiles
        unfinished, ahead = stack(kind.sums, tile_rows * width), Variable(strip.ahead.as_integer())
        in_vectors = nullcontext(partial(sum_in_vectors, strip))
        with matrix_tiles(kind, strip) if kind.product == "matrices" else in_vectors as sum_up:
            for tile in repeat(tiles):
                first, height = tile * least + at_most(tile, taller), where(tile < taller, least + 1, least)
                sum_up(first, height, unfinished, ahead)
                with when(finishes):
                    _finish(strip, ending, strip.rows + first, height, unfinished, width)
        strip.ahead = pointer_at(ahead.value)
        with when(finishes):
            clear_spare_lanes(strip, ending.stored, strip.row_count, offsets_in(strip.rows))

    def ended_tile(strip: Strip) -> None:
        run_tiles(strip)

    return routine(ended_tile)
