"""Reductions of expressions, whose values never leave the registers. They are for one strip."""

from dataclasses import dataclass
from math import prod

from shapes.axes import merged, turns
from shapes.elementwise.expression import Block, Expression, Number, with_slots
from shapes.elementwise.map import MapOperands, contiguous, emit_map
from shapes.elementwise.walks import OUT, MapAxis
from shapes.plan import Draft, spec
from shapes.reduce.rules import with_reduced_axes
from shapes.reduce.totals import accumulator, emit_totals
from shapes.symbolic.size import fixed
from shapes.target import BLOCK
from shapes.view import Shape, View, long_axes

_SHORTEST_LINE, _SHORT_LINE = 8, 64
"""Below the second, combining the lanes of each line would take longer than filling them."""
_LEAST_REUSE = 8


@dataclass(frozen=True)
class FoldJob:
    """A task is a turn of `axes`."""

    axes: tuple[MapAxis, ...]
    column: MapAxis
    """The innermost kept axis."""
    line: MapAxis
    """The reduced one."""
    scalars: tuple[Number, ...]
    divisor: float
    result_stride: int


@dataclass(frozen=True)
class FoldKind:
    expression: Expression
    results: Shape
    """The steps of that block which are reduced."""
    sources: tuple[str, ...]
    moves: tuple[int, ...]
    """For each source, 1 if it is contiguous along the lanes, and 0 if it is one value."""
    along_line: bool
    """Whether the lanes run along the line, or else along the column."""
    formula: str
    dtype: str
    """Of the expression."""
    accumulator: str
    stored: str


def _axes(views: list[View], shape: Shape, reduced: Shape) -> tuple[list[MapAxis], list[MapAxis]]:
    """The kept ones, and the reduced ones."""
    strides = zip(*(view.broadcast_to(shape).strides for view in views), strict=True)
    axes = list(map(MapAxis, shape, strides))
    kept, lines = (
        merged(axis for i, axis in enumerate(axes) if (i in reduced) == own) for own in (False, True)
    )
    return kept or [MapAxis(1, (0,) * len(views))], lines


def _is_direct(axis: MapAxis) -> bool:
    return all(stride in (0, 1) for stride in axis.strides[OUT + 1 :])


def _with_axis_last(draft: Draft, view: View, rank: int, axis: int) -> View:
    view = view.with_rank(rank)
    if view.shape[axis] == 1 or view.strides[axis] in (0, 1):
        return view
    order = [*range(axis), *range(axis + 1, rank), axis]
    return contiguous(draft, view.permuted(order), view.dtype).permuted(map(order.index, range(rank)))


def _is_wide(column: MapAxis) -> bool:
    return column.size >= BLOCK and column.strides[OUT] == 1 and _is_direct(column)


def _rearranged(draft: Draft, out: View, sources: list[View], shape: Shape, reduced: Shape) -> list[View]:
    """With copies that let the lanes run along the line or, if that is short, along the last kept axis."""
    (*_, column), lines = _axes([out, *sources], shape, reduced)
    if len(reduced) != 1 or not lines or _is_wide(column):
        return sources
    (axis,), kept = reduced, [own for own in long_axes(shape) if own not in reduced]
    if kept and lines[0].size < _SHORT_LINE and shape[kept[-1]] >= _SHORT_LINE:
        scattered = (view for view in sources if view.broadcast_to(shape).strides[kept[-1]] not in (0, 1))
        axis = kept[-1] if all(view.size * _LEAST_REUSE <= prod(shape) for view in scattered) else axis
    is_long = shape[axis] >= _SHORTEST_LINE
    return [_with_axis_last(draft, view, len(shape), axis) for view in sources] if is_long else sources


def plan_fold(
    draft: Draft,
    *given: View,
    block: Block,
    results: Shape,
    shape: Shape,
    dtype: str,
    formula: str,
    axis: Shape,
) -> None:
    """The `results` are steps of the block, of this shape and type. The first axis of `out` counts them."""
    assert draft.out
    every, sources = draft.result(draft.out.shape, draft.out.dtype), list(given)
    out = with_reduced_axes(every.restrided(every.shape[1:], every.strides[1:]), shape, axis)
    formula, divisor = ("sum", prod(shape[i] for i in axis)) if formula == "mean" else (formula, 1)
    sources = _rearranged(draft, out, sources, shape, axis)
    (*kept, column), lines = _axes([out, *sources], shape, axis)
    is_wide = len(lines) == 1 and _is_wide(column)
    along_line = (
        len(lines) == 1
        and lines[0].size >= (_SHORT_LINE if is_wide else _SHORTEST_LINE)
        and _is_direct(lines[0])
    )
    draft.choose("reduce.fold", "each value is added as it is computed")
    if not (along_line or is_wide):
        values = draft.temporary(shape, dtype)
        for number, step in enumerate(results):
            emit_map(draft, Block(block.arguments[: step + 1]), sources, values)
            emit_totals(
                draft,
                formula,
                values,
                out.restrided(out.shape, out.strides, number * every.strides[0]),
                divisor,
            )
        return
    expression, scalars = with_slots(block, dtype)
    moves = tuple(map(fixed, (lines[0] if along_line else column).strides[OUT + 1 :]))
    types, total = tuple(view.dtype for view in sources), accumulator(formula, out.dtype)
    kind = FoldKind(expression, results, types, moves, along_line, formula, dtype, total, out.dtype)
    costs = draft.target.costs
    draft.run(
        spec("reduce.fold", kind),
        FoldJob(
            tuple(kept) or (MapAxis(1, column.strides),), column, lines[0], scalars, divisor, every.strides[0]
        ),
        MapOperands(out, tuple(sources)),
        tasks=turns(kept),
        cycles=prod(shape) * (costs.reduced_element + expression.cycles) + costs.reduced_result * out.size,
    )
