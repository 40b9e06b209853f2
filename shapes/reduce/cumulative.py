"""Running sums and products, in NumPy's order."""

from dataclasses import dataclass
from math import prod

from shapes import options
from shapes.axes import Split
from shapes.elementwise.map import contiguous, written
from shapes.integers import even_chunk
from shapes.layout.reorder import plain
from shapes.operands import CopyOperands
from shapes.plan import Draft, spec
from shapes.target import BLOCK
from shapes.view import View

_TASK_ELEMENTS, _MOST_COLUMNS = 2**14, 1024


@dataclass(frozen=True)
class CumulativeJob:
    """x is (outer, length, columns). A task is a chunk of the first and of the last."""

    outer: Split
    length: int
    columns: Split


def plan_cumsum(draft: Draft, x: View, *, axis: object, multiplies: bool = False) -> None:
    """In the type of x."""
    axis = options.axis_index(draft.op, axis, x.shape)
    draft.normalise(axis=axis)
    out = draft.result(x.shape, x.dtype)
    if not draft.needs_kernel:
        return
    outer, length, columns = (
        prod(x.shape[part]) for part in (slice(axis), slice(axis, axis + 1), slice(axis + 1, None))
    )
    job = CumulativeJob(
        Split(outer, even_chunk(outer, _TASK_ELEMENTS // (length * columns))),
        length,
        Split(columns, even_chunk(columns, _MOST_COLUMNS, BLOCK)),
    )
    costs, x = draft.target.costs, contiguous(draft, plain(draft, x), x.dtype)
    cycles = out.size * (costs.copied_element if columns > 1 else costs.dependent_addition)
    with written(draft, out, directly=out.is_contiguous) as destination:
        tasks, operands = job.outer.parts * job.columns.parts, CopyOperands(x, destination)
        draft.run(spec("reduce.cumulative", x.dtype, multiplies), job, operands, tasks=tasks, cycles=cycles)
    draft.choose("reduce.cumulative", "each line is added to the one before it")
