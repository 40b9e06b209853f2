"""A few rows times a large matrix, where reading b is the work.

That must go along whole rows of b. So the tile is turned around: its rows are neighbouring vectors of one
row of b, and each pass is one row of a.
"""

from dataclasses import replace

from shapes.axes import Split, turns
from shapes.integers import ceil_div, even_chunk, round_up
from shapes.matmul.job import Depth, Left, Right, TiledJob, TiledOperands
from shapes.matmul.problem import Nest, Product, ProductAxis
from shapes.operands import WorkerScratch
from shapes.plan import Draft, spec
from shapes.sharing import BLOCKING_CORES, best_slicing
from shapes.target import BLOCK, Tile
from shapes.tile.epilogue import Columns, for_tile
from shapes.tile.kind import Passes, lanewise_tile
from shapes.tile.tables import Offsets, Row

# Zen 3.
_FEW_ROWS = 4
_LONG_ROW = 128
_STREAMS = 16
_TASK_VECTORS = 128
_TASK_ROWS = 32


def applies(nest: Nest, constant_b: bool) -> bool:
    if nest.summed or nest.columns.b != 1 or nest.depth.b == 1 or nest.columns.size < _LONG_ROW:
        return False
    return nest.row_count <= _FEW_ROWS and not constant_b


def _turned(axis: ProductAxis) -> ProductAxis:
    return replace(axis, a=axis.b, b=axis.a)


def _emit_vectors(draft: Draft, product: Product, nest: Nest, first: int, count: int) -> None:
    """`count` whole vectors of every row, from column `first` on."""
    epilogue, along = product.epilogue, _turned(nest.columns)
    whole = {
        "a": product.b,
        "b": product.a,
        "bias": epilogue.bias,
        "residual": epilogue.residual,
        "out": product.out,
    }
    views = {
        name: v and v.restrided(v.shape, v.strides, first * getattr(along, name)) for name, v in whole.items()
    }
    kind = lanewise_tile(draft.target, "scaled", product.b.dtype, product.types)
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
    parts = ProductAxis(), *batch, ProductAxis(), vector_axis.chunked(vectors.chunk), rows.chunked(row_chunk)
    bias, residual, out = (
        Columns(bool(views[name]), getattr(along, name), getattr(rows, name), bool(getattr(along, name)))
        for name in ("bias", "residual", "out")
    )
    # Rows that are whole pages apart fall in one set of L1, which has eight ways.
    streams = 6 if depth.a * product.b.item_bytes % 4096 == 0 else _STREAMS
    cycles = (
        turns(batch)
        * rows.size
        * count
        * BLOCK
        * (depth.size + 2)
        / draft.target.costs.streamed_products_per_cycle
    )
    units = ceil_div(vectors.chunk, kind.shape.rows)
    _, slices = best_slicing(draft.target, cycles, turns(parts), units, shared_bytes=0)
    job = TiledJob(
        parts=parts,
        stack=Split(1, 1),
        rows=vectors,
        columns=Split(rows.size * BLOCK, row_chunk * BLOCK),
        slices=slices,
        stack_axis=ProductAxis(),
        row_axis=vector_axis,
        summed=(),
        depth=Depth(depth, Split(depth.size, max(depth.size, 1)), streams),
        a=Left(depth.a),
        b=Right(next_pass=rows.b, stride=depth.b),
        passes=Passes(BLOCK, kind.shape.rows, kind.spec, kind.spec),
        epilogue=for_tile(epilogue, product.sums, out=out, bias=bias, residual=residual),
    )
    scratch = WorkerScratch()
    operands = TiledOperands(
        **views,
        rows=scratch.table(vectors.chunk, Row),
        depth=scratch.table(1, Offsets),
        packed_a=None,
        packed_b=None,
        partial=scratch.array((depth.size > streams) * vectors.chunk * row_chunk * BLOCK, product.sums),
    )
    draft.run(spec("matmul.tiled"), job, operands, tasks=turns(parts) * slices, cycles=cycles)


def emit_along_rows(draft: Draft, product: Product, nest: Nest) -> None:
    columns = nest.columns.size
    _emit_vectors(draft, product, nest, 0, columns // BLOCK)
    if columns % BLOCK:
        _emit_vectors(draft, product, nest, columns - BLOCK, 1)
    draft.choose("matmul.vector", "so few rows that reading b is the work: it is streamed once, unpacked")
