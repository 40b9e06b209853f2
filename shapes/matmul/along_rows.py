"""A few rows times a large matrix, where reading b is the work.

That must go along whole rows of b. So the tile is turned around: its rows are neighbouring vectors of one
row of b, and each pass is one row of a.
"""

from dataclasses import replace

from shapes import dtypes
from shapes.axes import Axis, Split, turns
from shapes.integers import ceil_div, even_chunk, round_up
from shapes.matmul.job import Depth, Left, Passes, ProductJob, Right
from shapes.matmul.problem import Nest, Product
from shapes.plan import LINE_BYTES, Draft, spec
from shapes.sharing import BLOCKING_CORES, best_slicing
from shapes.target import BLOCK, Tile
from shapes.tiling import ROW_BYTES, Columns, lanewise_tile, make_epilogue

# Zen 3.
_FEW_ROWS = 4
_LONG_ROW = 128
_STREAMS = 16
_TASK_VECTORS = 128
_TASK_ROWS = 32


def applies(nest: Nest, constant_b: bool) -> bool:
    if nest.summed or nest.columns.y != 1 or nest.depth.y == 1 or nest.columns.size < _LONG_ROW:
        return False
    return nest.row_count <= _FEW_ROWS and not constant_b


def _turned(axis: Axis) -> Axis:
    return replace(axis, x=axis.y, y=axis.x)


def _emit_vectors(draft: Draft, product: Product, nest: Nest, first: int, count: int) -> None:
    """`count` whole vectors of every row, from column `first` on."""
    views = {
        "x": product.b,
        "y": product.a,
        "bias": product.bias,
        "residual": product.residual,
        "out": product.out,
    }
    along = _turned(nest.columns)
    operands = {
        role: v and v.restrided(v.shape, v.strides, first * getattr(along, role)) for role, v in views.items()
    }
    kind = lanewise_tile(draft.target, "scaled", product.b.dtype, product.out.dtype)
    kind = replace(kind, b=product.a.dtype, shape=Tile(kind.shape.rows * kind.shape.lanes // BLOCK, 1))
    rows, depth, vector_axis = (
        _turned(nest.rows),
        _turned(nest.depth),
        replace(along.chunked(BLOCK), size=count),
    )
    row_chunk = even_chunk(rows.size, _TASK_ROWS)
    shares = (
        BLOCKING_CORES if turns(nest.batch) * nest.stack.size * ceil_div(rows.size, row_chunk) == 1 else 1
    )
    vectors = Split(count, ceil_div(count, round_up(ceil_div(count, _TASK_VECTORS), shares)))
    batch = [_turned(axis) for axis in (*nest.batch, nest.stack)]
    blocks = Axis(), *batch, Axis(), vector_axis.chunked(vectors.chunk), rows.chunked(row_chunk)
    bias, residual, out = (
        Columns(bool(views[role]), getattr(along, role), getattr(rows, role), bool(getattr(along, role)))
        for role in ("bias", "residual", "out")
    )
    sum_bytes, partial_at = dtypes.ITEM_BYTES[kind.dtype], round_up(vectors.chunk * ROW_BYTES, LINE_BYTES)
    # Rows that are whole pages apart fall in one set of L1, which has eight ways.
    streams = 6 if depth.x * product.b.item_bytes % 4096 == 0 else _STREAMS
    cycles = turns(batch) * rows.size * count * BLOCK * (depth.size + 2) / 5
    units = ceil_div(vectors.chunk, kind.shape.rows)
    _, slices = best_slicing(draft.target.cores, cycles, turns(blocks), units, shared_bytes=0)
    job = ProductJob(
        blocks,
        Split(1, 1),
        vectors,
        Split(rows.size * BLOCK, row_chunk * BLOCK),
        Axis(),
        vector_axis,
        (),
        Depth(depth, Split(depth.size, max(depth.size, 1)), streams),
        Left(product.b.item_bytes, depth.x),
        Right(product.a.item_bytes, rows.y, depth.y),
        Passes(BLOCK, kind.shape.rows, kind.spec, kind.spec),
        make_epilogue(product.out.dtype, out, bias, residual, product.activation, product.alpha),
        partial_at,
        sum_bytes,
        slices,
    )
    draft.run(
        "matmul",
        spec("product"),
        job,
        tasks=turns(blocks) * slices,
        cycles=cycles,
        worker_bytes=partial_at + (depth.size > streams) * vectors.chunk * row_chunk * BLOCK * sum_bytes,
        **operands,
    )


def emit_along_rows(draft: Draft, product: Product, nest: Nest) -> None:
    columns = nest.columns.size
    _emit_vectors(draft, product, nest, 0, columns // BLOCK)
    if columns % BLOCK:
        _emit_vectors(draft, product, nest, columns - BLOCK, 1)
    draft.choose("matmul.vector", "so few rows that reading b is the work: it is streamed once, unpacked")
