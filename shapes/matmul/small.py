"""Products so small that listing and packing them for the tile would be most of the work."""

from dataclasses import dataclass, replace

from shapes.axes import Split, turns
from shapes.dtypes import ITEM_BYTES
from shapes.integers import ceil_div, even_chunk, round_up
from shapes.matmul.problem import Nest, Product, ProductAxis, nest_of
from shapes.matmul.tiled import is_narrow_and_deep
from shapes.matmul.tiny import TinyOperands
from shapes.plan import Draft, spec
from shapes.target import BLOCK

ROWS = 4
"""That share each load of b."""
_MOST_VECTOR_PRODUCTS, _TASK_PRODUCTS = 1024, 2**14
_DOT_DEPTH, _SHORT_DOT_DEPTH = 32, 8
_DOT_LANES = 8
_NARROW_BYTES, _MOST_NARROW_DEPTH = 32, 8192


@dataclass(frozen=True)
class SmallKind:
    lanes: int
    a: str
    b: str
    sums: str
    out: str
    dots: bool = False
    """There is one column, and the lanes run along the depth."""


@dataclass(frozen=True)
class SmallJob:
    """A task is a turn of `tasks`: (parts of the `depth`, batch..., chunks of `matrices`, of `rows`)."""

    tasks: tuple[ProductAxis, ...]
    depth: Split
    matrices: Split
    rows: Split
    matrix_axis: ProductAxis
    row_axis: ProductAxis
    depth_axis: ProductAxis
    columns: int


def _vector_products(nest: Nest) -> int:
    return nest.rows.size * nest.depth.size * ceil_div(nest.columns.size, BLOCK)


def _is_narrow(product: Product, nest: Nest) -> bool:
    columns, depth = nest.columns.size, nest.depth.size
    if columns > BLOCK or depth > _MOST_NARROW_DEPTH or is_narrow_and_deep(nest):
        return False
    return columns * ITEM_BYTES[product.sums] <= _NARROW_BYTES or depth <= BLOCK or nest.rows.size <= 2 * ROWS


def applies(product: Product, nest: Nest) -> bool:
    """Many small matrices, or those that fill little of the tile. The columns of b must be adjacent."""
    if nest.summed or not nest.depth.size or product.b.constant or nest.stack.size > 1:
        return False
    if nest.depth.a == nest.depth.b == 1 and nest.depth.size >= _DOT_DEPTH:
        return False
    is_narrow = _is_narrow(product, nest)
    if not product.epilogue and (
        is_narrow or (nest.batch and _vector_products(nest) <= _MOST_VECTOR_PRODUCTS)
    ):
        return True
    return (
        nest.rows.size <= 2 * ROWS
        and nest.columns.size <= 2 * BLOCK
        and nest.depth.size > _MOST_VECTOR_PRODUCTS
    )


def emit_small(draft: Draft, product: Product, sums: ProductAxis) -> None:
    """`sums` is as for `emit_tiled`."""
    nest = nest_of(product)
    *batch, matrices = ProductAxis(), *nest.batch
    depth = Split(nest.depth.size, round_up(ceil_div(nest.depth.size, sums.size), BLOCK))
    split = Split(matrices.size, even_chunk(matrices.size, _TASK_PRODUCTS // _vector_products(nest)))
    row_products = depth.chunk * ceil_div(nest.columns.size, BLOCK)
    rows = Split(nest.rows.size, even_chunk(nest.rows.size, _TASK_PRODUCTS // row_products, 2 * ROWS))
    parts = replace(nest.depth.chunked(depth.chunk), out=sums.out)
    job = SmallJob(
        (parts, *batch, matrices.chunked(split.chunk), nest.rows.chunked(rows.chunk)),
        depth,
        split,
        rows,
        matrices,
        nest.rows,
        nest.depth,
        nest.columns.size,
    )
    a, b, out = product.a, product.b, product.out
    lanes = next((count for count in (1, 4, 8) if job.columns <= count), BLOCK)
    dots = job.columns == 1 and nest.depth.a == nest.depth.b == 1 and nest.depth.size >= _SHORT_DOT_DEPTH
    kind, cycles = (
        SmallKind(_DOT_LANES if dots else lanes, a.dtype, b.dtype, product.sums, out.dtype, dots),
        turns(nest.batch) * _vector_products(nest),
    )
    draft.run(
        spec("matmul.small", kind),
        job,
        TinyOperands(a, b, out),
        tasks=turns(job.tasks),
        cycles=cycles + out.size / 4,
    )
    draft.choose(
        "matmul.small", "few rows and columns: they are multiplied where they lie, with nothing packed"
    )
