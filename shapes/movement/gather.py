"""Picking slices along an axis by an array of indices."""

from dataclasses import dataclass
from math import prod

from shapes import dtypes, options
from shapes.axes import Split
from shapes.elementwise.map import contiguous, written
from shapes.errors import ShapeError
from shapes.integers import even_chunk
from shapes.operands import Input, Operands, Result
from shapes.plan import Draft, Fault, spec
from shapes.view import View

_TASK_ELEMENTS = 8192


@dataclass(frozen=True)
class GatherOperands(Operands):
    x: Input
    indices: Input
    out: Result


@dataclass(frozen=True)
class GatherJob:
    """x is (outer, size, inner), and the result (outer, indices, inner). A task is a chunk of indices."""

    size: int
    inner: int
    indices: Split


def index_fault(label: str) -> Fault:
    return Fault(IndexError, label, "index {value} is out of range for an axis of size {limit}.")


def plan_gather(draft: Draft, x: View, indices: View, *, axis: int, label: str = "gather") -> None:
    """Negative indices count from the end. One that is out of range is an IndexError that names `label`."""
    axis = options.axis_index(draft.op, axis, x.shape)
    draft.normalise(axis=axis)
    if not x.rank or (indices.size and not x.shape[axis]):
        raise ShapeError(f"{draft.op}: x of shape {x.shape} has nothing to pick along axis {axis}.")
    if indices.dtype not in dtypes.SIGNED:
        raise TypeError(f"{draft.op}: indices must be signed integers, not {indices.dtype}.")
    out = draft.result(x.shape[:axis] + indices.shape + x.shape[axis + 1 :], x.dtype)
    if draft.only_result or not indices.size:
        return
    emit_gather(draft, x, indices, axis, out, index_fault(label))
    draft.choose("gather", f"each index copies a run of {prod(x.shape[axis + 1 :])} elements")


def emit_gather(
    draft: Draft, x: View, indices: View, axis: int, out: View, fault: Fault | None = None
) -> None:
    # With an empty result the indices are still checked, once.
    outer, inner = (prod(x.shape[:axis]), prod(x.shape[axis + 1 :])) if out.size else (1, 0)
    job = GatherJob(
        x.shape[axis], inner, Split(indices.size, even_chunk(indices.size, _TASK_ELEMENTS // max(inner, 1)))
    )
    x, indices = contiguous(draft, x, x.dtype), contiguous(draft, indices, "int64")
    costs = draft.target.costs
    with written(draft, out, directly=out.is_contiguous) as destination:
        draft.run(
            spec("movement.gather", dtypes.bit_pattern(x.dtype)),
            job,
            GatherOperands(x=x, indices=indices, out=destination),
            tasks=outer * job.indices.parts,
            cycles=out.size * costs.gathered_element + outer * indices.size * costs.gathered_index,
            fault=fault,
        )
