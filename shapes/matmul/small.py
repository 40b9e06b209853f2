"""Products so small that listing and packing them for the tile would be most of the work."""

from dataclasses import dataclass, replace

from shapes.axes import Split, turns
from shapes.integers import ceil_div, even_chunk, round_up
from shapes.matmul.problem import Nest, Product, ProductAxis, nest_of
from shapes.matmul.tiny import TinyOperands
from shapes.plan import Draft, spec
from shapes.target import BLOCK

ROWS = 4
"""That share each load of b."""
_MOST_VECTOR_PRODUCTS, _TASK_PRODUCTS = 1024, 2**14
_DOT_DEPTH = 32


@dataclass(frozen=True)
class SmallKind:
    lanes: int
    a: str
    b: str
    sums: str
    out: str


@dataclass(frozen=True)
class SmallJob:
    """A task is a turn of `tasks`: (parts of the `depth`, batch..., chunks of `matrices`)."""

    tasks: tuple[ProductAxis, ...]
    depth: Split
    matrices: Split
    matrix_axis: ProductAxis
    row_axis: ProductAxis
    depth_axis: ProductAxis
    columns: int


def _vector_products(nest: Nest) -> int:
    return nest.rows.size * nest.depth.size * ceil_div(nest.columns.size, BLOCK)


def applies(product: Product, nest: Nest) -> bool:
    """Many small matrices, or a deep one of few rows and columns. Those of b must be adjacent."""
    if nest.summed or not nest.depth.size or product.b.constant or nest.stack.size > 1:
        return False
    if nest.depth.a == nest.depth.b == 1 and nest.depth.size >= _DOT_DEPTH:
        return False
    is_thin = nest.depth.size <= BLOCK and nest.columns.size < BLOCK
    most = _TASK_PRODUCTS if is_thin else _MOST_VECTOR_PRODUCTS
    if nest.batch and not product.epilogue and _vector_products(nest) <= most:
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
    parts = replace(nest.depth.chunked(depth.chunk), out=sums.out)
    job = SmallJob(
        (parts, *batch, matrices.chunked(split.chunk)),
        depth,
        split,
        matrices,
        nest.rows,
        nest.depth,
        nest.columns.size,
    )
    a, b, out = product.a, product.b, product.out
    lanes = next((count for count in (1, 4, 8) if job.columns <= count), BLOCK)
    kind, cycles = (
        SmallKind(lanes, a.dtype, b.dtype, product.sums, out.dtype),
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
