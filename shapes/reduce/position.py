"""The position of the largest or smallest element along an axis. As in NumPy, a NaN beats any number."""

from dataclasses import dataclass
from math import prod

from shapes import options
from shapes.axes import Split
from shapes.elementwise.map import contiguous, written
from shapes.errors import ShapeError
from shapes.integers import ceil_div, even_chunk, smaller
from shapes.layout.reorder import plain
from shapes.operands import Input, Operands, Result
from shapes.plan import Draft, Spec, spec
from shapes.target import BLOCK
from shapes.view import View

_TASK_ELEMENTS = 2**15


@dataclass(frozen=True)
class PositionOperands(Operands):
    x: Input
    origins: Input
    """If x holds the extremes of parts, the position that each came from."""
    positions: Result
    extremes: Result


@dataclass(frozen=True)
class PositionJob:
    """x is (outer, length, columns), and the results (outer, parts, columns). A task is a chunk of each."""

    outer: Split
    length: Split
    columns: Split


def _emit(draft: Draft, body: Spec, x: View, origins: View | None, out: View) -> None:
    """A long axis is cut into parts, and a second phase searches their extremes."""
    outer, length, columns = x.shape
    along = Split(length, even_chunk(length, _TASK_ELEMENTS // smaller(columns, BLOCK)))
    across = Split(columns, smaller(even_chunk(columns, _TASK_ELEMENTS // along.chunk, BLOCK), columns))
    job = PositionJob(
        Split(outer, even_chunk(outer, _TASK_ELEMENTS // (along.chunk * across.chunk))), along, across
    )
    positions, extremes = out, None
    if along.parts > 1:
        positions, extremes = (draft.temporary((outer, along.parts, columns), t) for t in ("int64", x.dtype))
    costs, lanes = draft.target.costs, ceil_div(columns, BLOCK) * BLOCK if columns > 1 else 1
    draft.run(
        body,
        job,
        PositionOperands(x=x, origins=origins, positions=positions, extremes=extremes),
        tasks=job.outer.parts * along.parts * across.parts,
        cycles=outer * length * lanes * costs.reduced_element + costs.reduced_result * positions.size,
    )
    if extremes:
        _emit(draft, body, extremes, positions, out)


def plan_position(
    draft: Draft, x: View, *, of: str, axis: object, keepdims: object = False, last: object = False
) -> None:
    """`of` is "max" or "min". Of equal elements the first counts, or else the `last`."""
    op = draft.op
    axis = options.axis_index(op, axis, x.shape)
    keepdims, last = options.flag(op, "keepdims", keepdims), options.flag(op, "last", last)
    draft.normalise(axis=axis, keepdims=keepdims, last=last)
    before, own, after = x.shape[:axis], x.shape[axis : axis + 1], x.shape[axis + 1 :]
    if own == (0,):
        raise ShapeError(f"{op}: axis {axis} of shape {x.shape} is empty, so it has no {of}imum.")
    out = draft.result(before + (1,) * (len(own) * keepdims) + after, "int64")
    if not draft.needs_kernel:
        return
    x, shape = contiguous(draft, plain(draft, x), x.dtype), (prod(before), prod(own), prod(after))
    body = spec("reduce.position", of, last, x.dtype, shape[2] > 1)
    with written(draft, out, directly=out.is_contiguous) as destination:
        _emit(draft, body, x.restrided(shape, View.dense(shape).strides), None, destination)
    draft.choose("reduce.position", "each lane keeps its extreme so far, and where it was")
