"""Sums, means and extremes over any axes."""

from dataclasses import dataclass, replace
from functools import reduce

from shapes import dtypes
from shapes.axes import CopyAxis, Split, merged, turns
from shapes.integers import (
    ceil_div,
    clamped,
    even_chunk,
    larger,
    smaller,
)
from shapes.operands import Input, Operands, Result
from shapes.plan import Draft, spec
from shapes.target import BLOCK
from shapes.view import View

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
class TotalsOperands(Operands):
    x: Input
    out: Result
    errors: Result
    """If present, a compensated total is stored as it is, and its rounding error here."""


@dataclass(frozen=True)
class TotalsJob:
    """A task is a turn of `tasks`: (parts, kept axes..., chunks of `columns`)."""

    tasks: tuple[CopyAxis, ...]
    line: CopyAxis
    """The innermost reduced axis."""
    others: tuple[CopyAxis, ...]
    """The other reduced axes, but for the one that is cut."""
    parts: Split
    """Of the reduced axis that is cut: the line if `cuts_line`, and else one of `cut_stride`."""
    cuts_line: bool
    cut_stride: int
    column: CopyAxis
    """The innermost kept axis."""
    columns: Split
    divisor: float


@dataclass(frozen=True)
class TotalsKind:
    formula: str
    """One of "sum", "prod", "max" and "min"."""
    loop: str
    """One of "inner", "outer" and "strided": what the lanes run along."""
    source: str
    accumulator: str
    stored: str
    group: int
    """So many elements are combined as a tree, in their own precision, before they join a total."""
    compensated: bool
    step: int = 1
    """From one lane's element to the next: 1, or 2 to take every other."""


def _loop(line: CopyAxis, column: CopyAxis) -> tuple[str, int]:
    """With its step."""
    for step in (1, 2):
        if line.x == step and (line.size >= _SHORT_ROW or column.size == 1):
            return "inner", step
        if column.x == step:
            return "outer", step
    return "strided", 1


def accumulator(formula: str, dtype: str) -> str:
    """Floats are summed in float64, so that no float32 sum drifts."""
    if formula in ("max", "min"):
        return dtypes.working(dtype)
    return "float64" if dtype in dtypes.FLOATS else dtype


def _part_count(tasks: int, task_elements: int) -> int:
    """A power of two."""
    most = reduce(larger, (smaller(enough // tasks, task_elements // least) for enough, least in _CUTS))
    count = 1
    while 2 * count <= most:
        count *= 2
    return count


def _drifts(loop: str, others: list[CopyAxis], line: CopyAxis) -> bool:
    """Whether a total takes so many additions that it could be less accurate than a pairwise sum."""
    at_once = _GROUP * (BLOCK if loop == "inner" else 1)
    return turns(others) * ceil_div(line.size, at_once) > _MOST_PLAIN_ADDITIONS


def emit_totals(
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
        zip(CopyAxis.over(x.shape, x=x, out=out), out.shape, strict=True), key=lambda pair: -abs(pair[0].x)
    )
    *kept, column = merged(axis for axis, size in axes if size == axis.size) or [CopyAxis()]
    *others, line = merged(axis for axis, size in axes if size != axis.size) or [CopyAxis()]
    loop, step = _loop(line, column)
    depth = turns(others) * line.size
    along_lines = loop == "inner" or (loop == "strided" and abs(line.x) < abs(column.x))
    most = MOST_COLUMNS if not along_lines else clamped(_PART_ELEMENTS // 4 // max(depth, 1), 1, MOST_COLUMNS)
    columns = Split(column.size, even_chunk(column.size, most, 1 if loop == "inner" else BLOCK))
    tasks = [*kept, column.chunked(columns.chunk)]
    compensated = formula == "sum" and out.dtype == "float64"
    compensated &= of_compensated_parts or _drifts(loop, others, line)
    group = 1 if of_compensated_parts or formula == "prod" else _COMPENSATED_GROUP if compensated else _GROUP
    count = _part_count(turns(tasks), depth * smaller(columns.chunk, column.size))
    # The outermost axis that is long enough, or else the longest.
    sizes = [min(axis.size, count) for axis in (*others, line)]
    position = sizes.index(max(sizes))
    cuts_line = position == len(others)
    cut = line if cuts_line else others.pop(position)
    parts = Split(cut.size, even_chunk(cut.size, ceil_div(cut.size, count)))
    dtype = accumulator(formula, out.dtype)
    destination = out
    if parts.parts > 1:
        stored_parts = parts.parts * (2 if compensated else 1)
        partial = draft.temporary((stored_parts, *(axis.size for axis in (*kept, column))), dtype)
        final = out.restrided((1, *partial.shape[1:]), (0, *(axis.out for axis in (*kept, column))))
        *kept, column = (
            replace(a, out=stride) for a, stride in zip((*kept, column), partial.strides[1:], strict=True)
        )
        destination = partial
    first = CopyAxis(
        max(parts.parts, 1),
        x=cut.x * parts.chunk,
        out=destination.strides[0] if destination is not out else 0,
    )
    tasks = [first, *kept, column.chunked(columns.chunk)]
    job = TotalsJob(
        tasks=tuple(tasks),
        line=line,
        others=tuple(others),
        parts=parts,
        cuts_line=cuts_line,
        cut_stride=cut.x,
        column=column,
        columns=columns,
        divisor=divisor if destination is out else 1.0,
    )
    kind = TotalsKind(
        formula,
        loop,
        source=x.dtype,
        accumulator=dtype,
        stored=destination.dtype,
        group=group,
        compensated=compensated,
        step=step,
    )
    has_errors = compensated and destination is not out
    errors = (
        destination.restrided(destination.shape, destination.strides, first.size * first.out)
        if has_errors
        else None
    )
    costs = draft.target.costs
    element_cycles = costs.reduced_strided_element if loop == "strided" else costs.reduced_element
    cycles = x.size * element_cycles + costs.reduced_result * out.size
    operands = TotalsOperands(x=x, out=destination, errors=errors)
    draft.run(spec("reduce.totals", kind), job, operands, tasks=turns(tasks), cycles=cycles)
    if destination is not out:
        emit_totals(draft, formula, partial, final, divisor, of_compensated_parts=compensated)
    return loop
