"""Products at most four deep, where one operand stays in registers and a tile would be all overhead."""

from dataclasses import dataclass

from shapes.axes import Split, turns
from shapes.integers import even_chunk, larger
from shapes.matmul.problem import Nest, Product, ProductAxis, nest_of
from shapes.operands import Input, Operands, Result
from shapes.plan import Draft, spec
from shapes.symbolic.size import fixed
from shapes.target import BLOCK

SIZE = 4
_TASK_OUTPUTS = 8192
_LONG_ROW = 4 * BLOCK


@dataclass(frozen=True)
class TinyOperands(Operands):
    a: Input
    b: Input
    out: Result


@dataclass(frozen=True)
class TinyKind:
    depth: int
    columns: int
    """0 if the rows of b are long, and are read as they are needed."""
    adjacent: bool
    """Whether the columns of b are. The rest are types."""
    a: str
    b: str
    sums: str
    out: str


@dataclass(frozen=True)
class TinyJob:
    """A task is a turn of `tasks`, whose last two count chunks of `matrices` and of `rows`."""

    tasks: tuple[ProductAxis, ...]
    matrices: Split
    rows: Split
    matrix_axis: ProductAxis
    row_axis: ProductAxis
    depth_axis: ProductAxis
    column_axis: ProductAxis


def applies(product: Product, nest: Nest) -> bool:
    if nest.summed or not 0 < nest.depth.size <= SIZE:
        return False
    long_rows = nest.columns.size >= _LONG_ROW and nest.columns.b == 1 and not product.epilogue
    return nest.columns.size <= SIZE or long_rows


def emit_tiny(draft: Draft, product: Product) -> None:
    nest = nest_of(product)
    columns = nest.columns
    *batch, matrices = [ProductAxis(), *nest.batch, *[nest.stack] * (nest.stack.size > 1)]
    task_rows = _TASK_OUTPUTS // larger(columns.size, SIZE)
    rows = Split(nest.rows.size, even_chunk(nest.rows.size, task_rows))
    split = Split(matrices.size, even_chunk(matrices.size, task_rows // rows.chunk))
    tasks = *batch, matrices.chunked(split.chunk), nest.rows.chunked(rows.chunk)
    job = TinyJob(
        tasks,
        split,
        rows,
        matrix_axis=matrices,
        row_axis=nest.rows,
        depth_axis=nest.depth,
        column_axis=columns,
    )
    a, b, out = product.a, product.b, product.out
    fixed_columns = fixed(columns.size) if columns.size <= SIZE else 0
    types = {"a": a.dtype, "b": b.dtype, "sums": product.sums, "out": out.dtype}
    kind = TinyKind(depth=fixed(nest.depth.size), columns=fixed_columns, adjacent=columns.b == 1, **types)
    cycles = (nest.products if fixed_columns else out.size) / draft.target.costs.tiny_products_per_cycle
    draft.run(spec("matmul.tiny", kind), job, TinyOperands(a, b, out), tasks=turns(tasks), cycles=cycles)
    if fixed_columns:
        draft.choose("matmul.tiny", f"b is at most {SIZE} x {SIZE}, and stays in registers")
    else:
        draft.choose(
            "matmul.shallow", "so little depth that writing the result is the work: it goes row by row"
        )
