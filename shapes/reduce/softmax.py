"""Softmax and its logarithm."""

from math import prod

from shapes import dtypes, options
from shapes.elementwise.expression import X
from shapes.elementwise.map import contiguous, emit_map, written
from shapes.integers import ceil_div
from shapes.layout.reorder import plain
from shapes.operands import CopyOperands
from shapes.plan import Draft, spec
from shapes.reduce.rows import RowsJob, has_more_digits_than_float32, less_maximum, task_rows
from shapes.target import BLOCK
from shapes.view import View, memory_order

SOFTMAX_GROUP = 4
_LONG_AXIS = 64
_LONGEST_GROUPED = 1024
"""Longer rows would push one another out of L1."""


def _other_order(x: View, axis: int) -> list[int] | None:
    """Of the axes, if it fills the lanes so much better that the result is worth transposing."""
    order = memory_order(x)
    if not x.is_contiguous and prod(x.shape[i] for i in order[order.index(axis) + 1 :]) >= BLOCK:
        return order
    if 1 < prod(x.shape[axis + 1 :]) < BLOCK // 2 and x.shape[axis] >= _LONG_AXIS:
        return [*(i for i in order if i != axis), axis]
    return None


def plan_softmax(draft: Draft, x: View, *, logarithm: bool, axis: object = -1) -> None:
    axis = options.axis_index(draft.op, axis, x.shape)
    draft.normalise(axis=axis)
    out = draft.result(x.shape, dtypes.floating(x.dtype))
    if not draft.needs_kernel:
        return
    draft.allow_overwriting(x)
    dtype, costs = dtypes.working(out.dtype), draft.target.costs
    x = plain(draft, x)
    if prod(x.shape[axis : axis + 1]) == 1:
        emit_map(draft, (X - X + (0.0 if logarithm else 1.0)).typed(dtype), [x], out)
        return draft.choose("elementwise.contiguous", "each element is alone on the axis")
    if order := _other_order(x, axis):
        x, out, axis = x.permuted(order), out.permuted(order), order.index(axis)
    outer, length, columns = prod(x.shape[:axis]), prod(x.shape[axis : axis + 1]), prod(x.shape[axis + 1 :])
    if has_more_digits_than_float32(x):
        x = less_maximum(draft, x, range(x.rank)[axis : axis + 1], dtype)
    x = contiguous(draft, x, dtype)
    lanes = draft.target.register_lanes(dtype)
    grouped = (
        columns == 1 and outer >= SOFTMAX_GROUP and lanes <= length <= _LONGEST_GROUPED and not logarithm
    )
    job = RowsJob(task_rows(outer, length, SOFTMAX_GROUP if grouped else 1), length, columns)
    if grouped:
        body = spec("reduce.softmax_groups", dtype, lanes)
        draft.choose("softmax.groups", f"short rows: {SOFTMAX_GROUP} at a time share their loops")
    elif columns == 1:
        body = spec("reduce.softmax_rows", dtype, lanes, logarithm)
        draft.choose("softmax.rows", "the axis is contiguous: a few rows at a time stay in L1 for all passes")
    else:
        body = spec("reduce.softmax_columns", dtype, logarithm)
        draft.choose("softmax.columns", "the axis is not the last: each lane normalises its own column")
    tasks = job.rows.parts if columns == 1 else outer * ceil_div(columns, BLOCK)
    cycles = costs.softmax_element * x.size + costs.softmax_row * outer
    with written(draft, out, directly=out.is_contiguous and out.dtype == dtype, dtype=dtype) as destination:
        draft.run(body, job, CopyOperands(x, destination), tasks=tasks, cycles=cycles)
