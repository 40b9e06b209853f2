"""Products at most four deep, where one operand stays in registers and a tile would be all overhead."""

from dataclasses import dataclass

from shapes.axes import Axis, Split, turns
from shapes.integers import even_chunk
from shapes.matmul.problem import Nest, Product, nest_of
from shapes.plan import Draft, spec
from shapes.target import BLOCK

SIZE = 4
_TASK_OUTPUTS = 8192
_LONG_ROW = 4 * BLOCK


@dataclass(frozen=True)
class TinyJob:
    """The last two of `tasks` count chunks of `matrices` and of `rows`."""

    tasks: tuple[Axis, ...]
    matrices: Split
    rows: Split
    matrix_axis: Axis
    row_axis: Axis
    depth_axis: Axis
    column_axis: Axis


def applies(product: Product, nest: Nest) -> bool:
    if nest.summed or not 0 < nest.depth.size <= SIZE:
        return False
    long_rows = nest.columns.size >= _LONG_ROW and nest.columns.y == 1 and not product.has_epilogue
    return nest.columns.size <= SIZE or long_rows


def emit_tiny(draft: Draft, product: Product) -> None:
    nest = nest_of(product)
    columns = nest.columns
    *batch, matrices = [Axis(), *nest.batch, *[nest.stack] * (nest.stack.size > 1)]
    task_rows = _TASK_OUTPUTS // max(columns.size, SIZE)
    rows = Split(nest.rows.size, even_chunk(nest.rows.size, task_rows))
    split = Split(matrices.size, even_chunk(matrices.size, task_rows // rows.chunk))
    tasks = *batch, matrices.chunked(split.chunk), nest.rows.chunked(rows.chunk)
    job = TinyJob(tasks, split, rows, matrices, nest.rows, nest.depth, columns)
    a, b, out = product.a, product.b, product.out
    fixed_columns = columns.size if columns.size <= SIZE else 0
    body = spec("tiny_product", nest.depth.size, fixed_columns, columns.y == 1, a.dtype, b.dtype, out.dtype)
    cycles = nest.products / 3 if fixed_columns else out.size / 3
    draft.run("matmul", body, job, tasks=turns(tasks), cycles=cycles, x=a, y=b, out=out)
    if fixed_columns:
        draft.choose("matmul.tiny", f"b is at most {SIZE} x {SIZE}, and stays in registers")
    else:
        draft.choose(
            "matmul.shallow", "so little depth that writing the result is the work: it goes row by row"
        )
