"""Sums, means and extremes over any axes."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

from shapes import dtypes, options
from shapes.axes import Axis, Split, axes_of, merged, turns
from shapes.broadcast import check_broadcasts_to, read_shape
from shapes.elementwise.emit import emit_copy
from shapes.errors import ShapeError
from shapes.integers import ceil_div, even_chunk
from shapes.plan import Draft, spec
from shapes.reorder import plain
from shapes.target import BLOCK
from shapes.view import Shape, View

MOST_COLUMNS = 1024
_PART_ELEMENTS = 2**15
# A reduction is cut into partial results, up to so many tasks of at least so many elements. Storing a part
# costs a little, so only large ones are cut for many cores.
_CUTS = ((16, _PART_ELEMENTS), (256, 2**18))
# Elements that a lane adds as a tree, before they join its total.
_GROUP, _COMPENSATED_GROUP = 4, 16
_MOST_PLAIN_ADDITIONS = 8
_SHORT_ROW = 8


@dataclass(frozen=True)
class ReduceJob:
    """A task is a turn of `tasks`: (parts, kept axes..., chunks of `columns`).

    It reduces over its part of `cut`, and all of `others` and of `line`.
    """

    tasks: tuple[Axis, ...]
    parts: Split
    cuts_line: bool
    others: tuple[Axis, ...]
    cut_step: int
    line: Axis
    columns: Split
    column: Axis
    divisor: float
    errors_at: int
    """If not 0, a compensated total is stored as it is, and its rounding error so many elements on."""


def accumulator(formula: str, dtype: str) -> str:
    """Floats are summed in float64, so that no float32 sum drifts."""
    if formula in ("max", "min"):
        return dtypes.working(dtype)
    return "float64" if dtype in dtypes.FLOATS else dtype


def _part_count(tasks: int, task_elements: int) -> int:
    count = max(min(enough // tasks, task_elements // least) for enough, least in _CUTS)
    return 1 << max(count, 1).bit_length() - 1


def _drifts(loop: str, others: list[Axis], line: Axis) -> bool:
    """Whether a total takes so many additions that it could be less accurate than a pairwise sum."""
    at_once = _GROUP * (BLOCK if loop == "inner" else 1)
    return turns(others) * ceil_div(line.size, at_once) > _MOST_PLAIN_ADDITIONS


def emit_reduce(
    draft: Draft,
    formula: str,
    x: View,
    out: View,
    divisor: float = 1.0,
    *,
    of_compensated_parts: bool = False,
) -> str:
    """Reduce the axes on which `out`, of x's rank, has size 1. Returns the name of the loop.

    A long float64 sum has no wider type to use, so it is compensated: it keeps what each addition rounds off.
    """
    axes = sorted(
        zip(axes_of(x.shape, x=x, out=out), out.shape, strict=True), key=lambda pair: -abs(pair[0].x)
    )
    *kept, column = merged(axis for axis, size in axes if size == axis.size) or [Axis()]
    *others, line = merged(axis for axis, size in axes if size != axis.size) or [Axis()]
    if line.x == 1 and (line.size >= _SHORT_ROW or column.size == 1):
        loop = "inner"
    else:
        loop = "outer" if column.x == 1 else "strided"
    depth = turns(others) * line.size
    most = (
        MOST_COLUMNS if loop != "inner" else min(max(_PART_ELEMENTS // 4 // max(depth, 1), 1), MOST_COLUMNS)
    )
    columns = Split(column.size, even_chunk(column.size, most, 1 if loop == "inner" else BLOCK))
    tasks = [*kept, column.chunked(columns.chunk)]
    compensated = formula == "sum" and out.dtype == "float64"
    compensated &= of_compensated_parts or _drifts(loop, others, line)
    group = 1 if of_compensated_parts else _COMPENSATED_GROUP if compensated else _GROUP
    count = _part_count(turns(tasks), depth * min(columns.chunk, column.size))
    # The outermost axis that is long enough, or else the longest.
    sizes = [min(axis.size, count) for axis in (*others, line)]
    position = sizes.index(max(sizes))
    cuts_line = position == len(others)
    cut = line if cuts_line else others.pop(position)
    parts = Split(cut.size, even_chunk(cut.size, ceil_div(cut.size, count)))
    dtype = accumulator(formula, out.dtype)
    target = out
    if parts.parts > 1:
        stored_parts = parts.parts * (2 if compensated else 1)
        partial = draft.temporary((stored_parts, *(axis.size for axis in (*kept, column))), dtype)
        final = out.restrided((1, *partial.shape[1:]), (0, *(axis.out for axis in (*kept, column))))
        *kept, column = (
            replace(a, out=step) for a, step in zip((*kept, column), partial.strides[1:], strict=True)
        )
        target = partial
    first = Axis(
        max(parts.parts, 1), x=cut.x * parts.chunk, out=target.strides[0] if target is not out else 0
    )
    tasks = [first, *kept, column.chunked(columns.chunk)]
    job = ReduceJob(
        tuple(tasks),
        parts,
        cuts_line,
        tuple(others),
        cut.x,
        line,
        columns,
        column,
        divisor if target is out else 1.0,
        first.size * first.out if compensated else 0,
    )
    body = spec("reduce", formula, loop, x.dtype, dtype, target.dtype, group, compensated)
    cycles = x.size * (1.0 if loop == "strided" else 0.25) + 8 * out.size
    draft.run("elementwise", body, job, tasks=turns(tasks), cycles=cycles, x=x, out=target)
    if target is not out:
        emit_reduce(draft, formula, partial, final, divisor, of_compensated_parts=compensated)
    return loop


_REASONS = {
    "inner": "the reduced axis is contiguous: vectors run along it, and their lanes are combined at the end",
    "outer": "a kept axis is contiguous: each lane reduces its own column",
    "strided": "no long axis is contiguous: columns are reduced element by element",
}


def _plan(draft: Draft, formula: str, x: View, reduced: Shape, shape: Shape, dtype: str) -> None:
    """`shape` is x's, less some or all of the `reduced` axes, which are otherwise 1."""
    count = prod(x.shape[axis] for axis in reduced)
    if not count and formula in ("max", "min"):
        empty = next(axis for axis in reduced if not x.shape[axis])
        raise ShapeError(f"{draft.op}: axis {empty} of shape {x.shape} is empty, so it has no {formula}imum.")
    out = draft.result(shape, dtype)
    if not draft.needs_kernel:
        return
    steps = iter(step for size, step in zip(out.shape, out.strides, strict=True) if size != 1)
    kept = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
    out = out.restrided(kept, tuple(0 if size == 1 else next(steps) for size in kept))
    x = plain(draft, x)
    if count == 1:
        emit_copy(draft, x, out)
        return draft.choose("copy", "each output has one input")
    loop = emit_reduce(
        draft, "sum" if formula == "mean" else formula, x, out, count if formula == "mean" else 1
    )
    draft.choose(f"reduce.{loop}", _REASONS[loop])


def reduced_dtype(formula: str, dtype: str) -> str:
    if dtype in dtypes.FLOATS or formula in ("max", "min"):
        return dtype
    return "float64" if formula == "mean" else "uint64" if dtype in dtypes.UNSIGNED else "int64"


def plan_reduce(draft: Draft, x: View, *, formula: str, axis: Any = None, keepdims: Any = False) -> None:
    everything = axis is None or (isinstance(axis, list) and not axis)
    reduced = tuple(range(x.rank)) if everything else options.axis_indices(draft.op, axis, x.shape)
    keep = options.flag(draft.op, "keepdims", keepdims)
    shape = tuple(1 if i in reduced else size for i, size in enumerate(x.shape) if keep or i not in reduced)
    _plan(draft, formula, x, reduced, shape, reduced_dtype(formula, x.dtype))


def plan_sum_to_shape(draft: Draft, grad: View, *, shape: Any) -> None:
    shape = read_shape(draft.op, shape)
    check_broadcasts_to(draft.op, "the target", shape, grad.shape, "grad")
    padded = (1,) * (grad.rank - len(shape)) + shape
    reduced = tuple(axis for axis, size in enumerate(padded) if size != grad.shape[axis])
    _plan(draft, "sum", grad, reduced, shape, reduced_dtype("sum", grad.dtype))
