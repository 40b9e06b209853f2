"""A few rows times a large matrix, where reading b is the work. That must go along whole rows of b."""

from dataclasses import dataclass, replace

from shapes.axes import Split, turns
from shapes.integers import ceil_div, even_chunk, larger, round_up, smaller
from shapes.matmul.problem import Nest, Product, ProductAxis, nest_of
from shapes.matmul.tiny import TinyOperands
from shapes.plan import Draft, spec
from shapes.symbolic.size import fixed
from shapes.target import BLOCK

_FEW_ROWS = 4
_LONG_ROW = 128
_TASK_SUMS = 4096
"""They stay in L1."""


@dataclass(frozen=True)
class AlongRowsKind:
    rows: int
    a: str
    b: str
    sums: str
    prefetches: bool


@dataclass(frozen=True)
class AlongRowsJob:
    """A task is a turn of `tasks`: (parts of the `depth`, batch..., chunks of `columns`)."""

    tasks: tuple[ProductAxis, ...]
    depth: Split
    columns: Split
    row_axis: ProductAxis
    depth_axis: ProductAxis


def applies(nest: Nest, constant_b: bool) -> bool:
    if nest.summed or nest.columns.b != 1 or nest.depth.b == 1 or nest.columns.size < _LONG_ROW:
        return False
    return nest.row_count <= _FEW_ROWS and not constant_b and nest.depth.size > 0


def repays_transposing(nest: Nest) -> bool:
    """Whether a's long columns would be the rows that it runs along, with little result to transpose back."""
    if nest.summed or nest.stack.size > 1:
        return False
    columns = nest.columns.size
    return columns <= _FEW_ROWS and nest.rows.size >= _LONG_ROW and nest.depth.size >= _FEW_ROWS * columns


def emit_along_rows(draft: Draft, product: Product, sums: ProductAxis) -> None:
    """For a bare product, whose result has the type of its sums. `sums` is as for `emit_tiled`."""
    nest, target = nest_of(product), draft.target
    depth = Split(nest.depth.size, round_up(ceil_div(nest.depth.size, sums.size), BLOCK))
    outer = replace(nest.depth.chunked(depth.chunk), out=sums.out), *nest.batch, nest.stack
    # Each column is summed alone, so this changes no bit.
    shared = larger(ceil_div(nest.columns.size, ceil_div(target.cores, turns(outer))), _LONG_ROW // 2)
    most = smaller(round_up(shared, BLOCK), _TASK_SUMS // nest.rows.size)
    columns = Split(nest.columns.size, even_chunk(nest.columns.size, most, BLOCK))
    job = AlongRowsJob((*outer, nest.columns.chunked(columns.chunk)), depth, columns, nest.rows, nest.depth)
    a, b = product.a, product.b
    kind = AlongRowsKind(fixed(nest.rows.size), a.dtype, b.dtype, product.sums, target.prefetches_streams)
    draft.run(
        spec("matmul.along_rows", kind),
        job,
        TinyOperands(a, b, product.out),
        tasks=turns(job.tasks),
        cycles=nest.products / target.costs.streamed_products_per_cycle,
    )
    draft.choose("matmul.vector", "so few rows that reading b is the work: it is streamed once, unpacked")
