"""The tile's way through the depth for the kinds "quads", "words" and "nibbles". All take whole bursts."""

from collections.abc import Callable, Sequence

from numba_kernels.kernels.quantised.nibbles import block_floats
from numba_kernels.kernels.quantised.words import CENTRING, SCALE, TOTAL
from numba_kernels.kernels.tile.multiply import Grid
from numba_kernels.simd.bridge import pointer_at
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, opaque, repeat, settle
from numba_kernels.simd.pointer import BYTE, Pointer, stack, walk
from numba_kernels.simd.quads import add_word_pairs, quad_terms, widened_pairs
from numba_kernels.simd.vector import Vector, constant, fma
from shapes.target import BLOCK
from shapes.tile.kind import CODE_WORDS, NIBBLE_BLOCK, TileKind

_STREAMED_AHEAD_BYTES = 3072
"""A single row does so little with its weights that it waits for memory, unless it asks this far ahead."""


def _new_grid(starts: Sequence[Vector], vectors: int) -> Grid:
    return [[Variable(start.spread(BLOCK)) for _ in range(vectors)] for start in starts]


def _add_products(
    term: Callable[..., Vector], sums: Grid, a_rows: Sequence[Pointer], columns: Sequence[Vector]
) -> None:
    for row, a in zip(sums, a_rows, strict=True):
        value = a.cast("int32").load().spread(BLOCK)
        for total, column in zip(row, columns, strict=True):
            total.value = term(value, column, total.value)
        settle(total.value for total in row)


def _prefetch(strip: Pointer, ahead: Variable, count: int) -> None:
    for _ in range(count):
        pointer_at(ahead.value).prefetch(level=2)
        ahead.value = opaque(ahead.value + strip.ahead_stride_bytes)


def _columns(kind: TileKind, b: Pointer, *, streams: bool) -> list[Vector]:
    widens = kind.product == "words"
    places = [b.cast("int16" if widens else "int32") + v * BLOCK for v in range(kind.shape.vectors)]
    for place in places if streams else ():
        (place.cast(BYTE) + _STREAMED_AHEAD_BYTES).prefetch()
    if widens:
        return [widened_pairs(place.cast("int8").load(2 * BLOCK)) for place in places]
    return [place.load(BLOCK) for place in places]


def sums_of_bytes(
    kind: TileKind, strip: Pointer, rows: Sequence[Pointer], ahead: Variable
) -> list[list[Vector]]:
    depth, a_rows = strip.depth, [strip.a.cast(kind.a) + row.a for row in rows]
    sums = _new_grid([constant(0, "int32")] * len(rows), kind.shape.vectors)
    panel, stride = strip.b, depth.b_stride
    terms = [add_word_pairs] if kind.product == "words" else quad_terms(is_small=kind.is_small)
    for start in walk(depth.bursts, depth.lines):
        a, b = start.a, panel + start.b
        for position in range(0, BLOCK, kind.byte_group):
            for term in terms:
                columns = _columns(kind, b + stride * position, streams=len(rows) < 3 and position % 4 == 0)
                _add_products(term, sums, [row + a + position for row in a_rows], columns)
        _prefetch(strip, ahead, kind.shape.vectors * (len(rows) >= 3))
    return [[total.value for total in row] for row in sums]


def sums_of_nibbles(
    kind: TileKind, strip: Pointer, rows: Sequence[Pointer], ahead: Variable
) -> list[list[Vector]]:
    """Each block's sums are exact. Its two scales then make floats of them, whose totals wait in memory."""
    depth, vectors, memory = strip.depth, kind.shape.vectors, stack("float32", len(rows) * kind.columns)
    totals = [[memory + (r * vectors + v) * BLOCK for v in range(vectors)] for r in range(len(rows))]
    for total in (total for row in totals for total in row):
        total.store(constant(0, "float32", BLOCK))
    a_rows, panel = [strip.a.cast("int32") + row.a for row in rows], strip.b
    block_bytes = depth.b_stride * NIBBLE_BLOCK
    width = block_bytes // (4 * (CODE_WORDS + 1 + kind.has_zeros))
    # The table has a burst, of two 8-byte offsets, for each half of a block.
    for block in repeat((depth.lines.as_integer() - depth.bursts.as_integer()) // 32):
        first, b = opaque(block * NIBBLE_BLOCK), (panel + block * block_bytes).cast("int32")
        sums = _new_grid(
            [constant(0, "int32") if kind.has_zeros else (a + first)[CENTRING] for a in a_rows], vectors
        )
        for word in repeat(CODE_WORDS):
            at = opaque(first + word * 4)
            for pair in range(4):
                codes = _columns(kind, b + word * width, streams=len(rows) < 3 and not pair)
                pairs = [own >> 4 * pair & 0x000F000F for own in codes]
                _add_products(add_word_pairs, sums, [a + at + pair for a in a_rows], pairs)
            _prefetch(strip, ahead, len(rows) >= 3)
        _columns(kind, b + CODE_WORDS * width, streams=len(rows) < 3)
        floats = [block_floats(b + v * BLOCK, width, kind.has_zeros) for v in range(vectors)]
        for a, own_sums, own_totals in zip(a_rows, sums, totals, strict=True):
            row = (a + first).cast("float32")
            for exact, total, (scale, offset) in zip(own_sums, own_totals, floats, strict=True):
                so_far = fma(offset, row[TOTAL], total.load(BLOCK)) if kind.has_zeros else total.load(BLOCK)
                total.store(fma(convert(exact.value, "float32") * scale, row[SCALE], so_far))
    return [[total.load(BLOCK) for total in row] for row in totals]
