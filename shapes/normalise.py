"""Softmax and layer normalisation, which reduce over some axes and then revisit them."""

from dataclasses import dataclass
from math import prod
from typing import Any

from shapes import dtypes, options
from shapes.axes import Split
from shapes.broadcast import check_broadcasts_to
from shapes.elementwise.emit import contiguous, emit_map, written
from shapes.integers import ceil_div, even_chunk
from shapes.plan import Draft, spec
from shapes.reduction import emit_reduce
from shapes.reorder import plain
from shapes.target import BLOCK
from shapes.view import View

MOST_ROWS = 64
SOFTMAX_GROUP = 4
_TASK_ELEMENTS = 2048
_LONGEST_GROUPED = 1024
"""Longer rows would push one another out of L1."""


@dataclass(frozen=True)
class RowsJob:
    """Contiguous rows of `length`; a task is a chunk of them. With `columns` above 1, a row is a matrix."""

    rows: Split
    length: int
    columns: int = 1
    epsilon: float = 0.0


def _rows(count: int, length: int, unit: int = 1) -> Split:
    return Split(count, even_chunk(count, min(max(_TASK_ELEMENTS // length, 4), MOST_ROWS), unit))


def _has_more_digits_than_float32(x: View) -> bool:
    return x.dtype not in dtypes.FLOATS and x.item_bytes >= 4


def _less_maximum(draft: Draft, x: View, axes: range, dtype: str) -> View:
    """Integers less their maximum over `axes`, as floats. The subtraction comes first, and so is exact."""
    peak = x
    if prod(x.shape[axis] for axis in axes) > 1:
        peak = draft.temporary(tuple(1 if i in axes else size for i, size in enumerate(x.shape)), x.dtype)
        emit_reduce(draft, "max", x, peak)
    # The gap between any two integers of one type fits a uint64.
    gap, shifted = draft.temporary(x.shape, "uint64"), draft.temporary(x.shape, dtype)
    emit_map(draft, "subtract", [peak, x], gap)
    emit_map(draft, "negative", [gap], shifted)
    draft.note("wide integers: their maximum is subtracted before they become floats")
    return shifted


def plan_softmax(draft: Draft, x: View, *, logarithm: bool, axis: Any = -1) -> None:
    axis = options.axis_index(draft.op, axis, x.shape)
    out = draft.result(x.shape, dtypes.floating(x.dtype))
    if not draft.needs_kernel:
        return
    dtype = dtypes.working(out.dtype)
    outer, length, columns = prod(x.shape[:axis]), prod(x.shape[axis : axis + 1]), prod(x.shape[axis + 1 :])
    x = plain(draft, x)
    if _has_more_digits_than_float32(x):
        x = _less_maximum(draft, x, range(x.rank)[axis : axis + 1], dtype)
    x = contiguous(draft, x, dtype)
    lanes = draft.target.register_lanes(dtype)
    grouped = (
        columns == 1 and outer >= SOFTMAX_GROUP and lanes <= length <= _LONGEST_GROUPED and not logarithm
    )
    job = RowsJob(_rows(outer, length, SOFTMAX_GROUP if grouped else 1), length, columns)
    tasks = job.rows.parts if columns == 1 else outer * ceil_div(columns, BLOCK)
    with written(draft, out, directly=out.is_contiguous and out.dtype == dtype, dtype=dtype) as target:
        body = (
            spec("softmax_groups", dtype, lanes)
            if grouped
            else spec("softmax", dtype, lanes, logarithm, columns > 1)
        )
        draft.run("elementwise", body, job, tasks=tasks, cycles=1.5 * x.size + 20 * outer, x=x, out=target)
    draft.in_place = True
    if grouped:
        draft.choose("softmax.groups", f"short rows: {SOFTMAX_GROUP} at a time share their loops")
    elif columns == 1:
        draft.choose("softmax.rows", "the axis is contiguous: a few rows at a time stay in L1 for all passes")
    else:
        draft.choose("softmax.columns", "the axis is not the last: each lane normalises its own column")


def plan_layer_norm(
    draft: Draft,
    x: View,
    weight: View | None = None,
    bias: View | None = None,
    *,
    axis: Any = -1,
    eps: Any = 1e-5,
) -> None:
    op = draft.op
    axis = options.axis_index(op, axis, x.shape)
    eps = options.number(op, "eps", eps)
    if not eps >= 0:
        raise ValueError(f"{op}: eps must not be negative, but is {eps}.")
    row = x.shape[axis:]
    for name, view in (("weight", weight), ("bias", bias)):
        check_broadcasts_to(op, name, view.shape if view else (), row, f"the normalised axes of x {x.shape}")
    out = draft.result(x.shape, dtypes.floating(x.dtype))
    if not draft.needs_kernel:
        return
    x, stored = plain(draft, x), out.dtype
    if _has_more_digits_than_float32(x):
        # The squares of such gaps can overflow a float32.
        stored = "float64"
        x = _less_maximum(draft, x, range(axis, x.rank), stored)
    x, dtype, length = contiguous(draft, x, stored), dtypes.working(stored), prod(row)
    weight, bias = (v and contiguous(draft, plain(draft, v).broadcast_to(row), dtype) for v in (weight, bias))
    job = RowsJob(_rows(x.size // length, length), length, epsilon=float(eps))
    with written(draft, out, directly=out.is_contiguous and out.dtype == stored, dtype=stored) as target:
        body = spec("layer_norm", stored, draft.target.register_lanes(dtype), bool(weight), bool(bias))
        operands: dict[str, Any] = {"x": x, "y": weight, "bias": bias, "out": target}
        draft.run("elementwise", body, job, tasks=job.rows.parts, cycles=0.6 * x.size, **operands)
    draft.choose(
        "layer_norm.rows", "a few rows at a time stay in L1 for the mean, the variance and the result"
    )
