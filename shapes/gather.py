"""Picking slices along an axis by an array of indices."""

from dataclasses import dataclass
from math import prod

from shapes import dtypes, options
from shapes.axes import Split
from shapes.elementwise.emit import contiguous, written
from shapes.errors import ShapeError
from shapes.integers import even_chunk
from shapes.plan import Draft, spec
from shapes.view import View

_TASK_ELEMENTS = 8192


@dataclass(frozen=True)
class GatherJob:
    """x is (outer, size, inner), and the result (outer, indices, inner). A task is a chunk of indices."""

    size: int
    inner: int
    indices: Split


def plan_gather(draft: Draft, x: View, indices: View, *, axis: int) -> None:
    """Negative indices count from the end. The kernel clamps any that are out of range: check them apart."""
    axis = options.axis_index(draft.op, axis, x.shape)
    if not x.rank or (indices.size and not x.shape[axis]):
        raise ShapeError(f"{draft.op}: x of shape {x.shape} has nothing to pick along axis {axis}.")
    if indices.dtype not in dtypes.SIGNED:
        raise TypeError(f"{draft.op}: indices must be signed integers, not {indices.dtype}.")
    out = draft.result(x.shape[:axis] + indices.shape + x.shape[axis + 1 :], x.dtype)
    if not draft.needs_kernel:
        return
    inner = prod(x.shape[axis + 1 :])
    job = GatherJob(
        x.shape[axis], inner, Split(indices.size, even_chunk(indices.size, _TASK_ELEMENTS // inner))
    )
    x, indices = contiguous(draft, x, x.dtype), contiguous(draft, indices, "int64")
    with written(draft, out, directly=out.is_contiguous) as target:
        draft.run(
            "elementwise",
            spec("gather", dtypes.bit_pattern(x.dtype)),
            job,
            tasks=prod(x.shape[:axis]) * job.indices.parts,
            cycles=out.size * (0.4 + 3 / inner),
            x=x,
            y=indices,
            out=target,
        )
    draft.choose("gather", f"each index copies a run of {inner} elements")
