"""Adding slices into the places that an array of indices names: the transpose of a gather."""

from dataclasses import dataclass
from math import prod

from shapes import dtypes
from shapes.axes import Split
from shapes.elementwise.map import contiguous, emit_copy, emit_zeros, written
from shapes.integers import even_chunk, larger
from shapes.movement.gather import index_fault
from shapes.operands import Input, Operands, Result
from shapes.plan import Draft, Fault, spec
from shapes.target import BLOCK
from shapes.view import View

_TASK_ELEMENTS, _FEWEST_COLUMNS = 2**15, 4 * BLOCK


@dataclass(frozen=True)
class ScatterOperands(Operands):
    """With the last two inputs, a slice goes to a run of places, with a weight for each."""

    x: Input
    indices: Input
    counts: Input
    weights: Input
    out: Result


@dataclass(frozen=True)
class ScatterJob:
    """x is (outer, indices, inner), and the result (outer, size, inner).

    A task is a chunk of outer and of inner, so each sum is one task's, in the indices' order.
    """

    outer: Split
    indices: int
    size: int
    inner: Split
    most_taps: int
    clears: bool


def emit_scatter(
    draft: Draft,
    x: View,
    indices: View,
    axis: int,
    out: View,
    *,
    counts: View | None = None,
    weights: View | None = None,
    fault: Fault | None = None,
    base: View | None = None,
    reduction: str = "add",
) -> None:
    """Each slice is joined to what is there by the `reduction`. At first that is `base`, or zeros."""
    sums, costs, taps = dtypes.working(out.dtype), draft.target.costs, weights.shape[1] if weights else 1
    outer, size, inner = prod(out.shape[:axis]), out.shape[axis], prod(out.shape[axis + 1 :])
    columns = Split(
        inner, even_chunk(inner, larger(_TASK_ELEMENTS // (indices.size + size), _FEWEST_COLUMNS), BLOCK)
    )
    rows = Split(outer, even_chunk(outer, _TASK_ELEMENTS // ((indices.size + size) * inner)))
    x, indices = contiguous(draft, x, sums), contiguous(draft, indices, "int64")
    with written(draft, out, directly=out.is_contiguous and out.dtype == sums, dtype=sums) as destination:
        if base:
            emit_copy(draft, base, destination)
        draft.run(
            spec("movement.scatter", sums, reduction),
            ScatterJob(rows, indices.size, size, columns, taps, clears=not base),
            ScatterOperands(x, indices, counts, weights, destination),
            tasks=rows.parts * columns.parts,
            cycles=(x.size * taps + out.size) * costs.gathered_element
            + outer * indices.size * costs.gathered_index,
            fault=fault,
        )


def plan_scatter_add(
    draft: Draft, x: View, indices: View, *, axis: int, size: int, label: str = "gather"
) -> None:
    """x has the shape that a gather by these indices gives, from an axis of `size`."""
    out = draft.result((*x.shape[:axis], size, *x.shape[axis + indices.rank :]), x.dtype)
    if not draft.needs_kernel:
        return
    if not indices.size:
        emit_zeros(draft, out)
        return draft.choose("zeros", "there are no indices")
    emit_scatter(draft, x, indices, axis, out, fault=index_fault(label))
    draft.choose("scatter", "each index adds a run of elements, in order")


def plan_scatter(draft: Draft, base: View, indices: View, x: View, *, reduction: str, label: str) -> None:
    """`base`, with the rows of x joined to those that the vector of indices names."""
    assert x.shape == indices.shape + base.shape[1:]
    out = draft.result(base.shape, base.dtype)
    if draft.needs_kernel:
        emit_scatter(draft, x, indices, 0, out, fault=index_fault(label), base=base, reduction=reduction)
        draft.choose("scatter", "each index updates a run of elements, in order")
