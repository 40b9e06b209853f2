"""The first few of each line's keys, in sorted order."""

from dataclasses import dataclass
from math import prod

from shapes import dtypes
from shapes.axes import Split
from shapes.elementwise.map import contiguous, written
from shapes.errors import ShapeError
from shapes.integers import even_chunk
from shapes.operands import CopyOperands
from shapes.plan import Draft, spec
from shapes.view import View

_TASK_KEYS, _KEY_CYCLES, _SORTED_CYCLES = 4096, 3, 60


@dataclass(frozen=True)
class OrderJob:
    """A task is a chunk of the lines."""

    lines: Split
    length: int
    width: int
    count: int
    descending: bool
    is_reversed: bool = False
    """The whole order, ties included, so that the root of a heap is its first."""


def emit_order(draft: Draft, x: View, descending: bool, out: View) -> None:
    """`out` is contiguous."""
    *outer, length, width = x.shape
    x, lines = (
        contiguous(draft, x, dtypes.working(x.dtype)),
        Split(prod(outer), even_chunk(prod(outer), _TASK_KEYS // length)),
    )
    job = OrderJob(lines, length, width, out.shape[-1], descending)
    cycles = x.size * _KEY_CYCLES + out.size * _SORTED_CYCLES
    draft.run(spec("reduce.order", x.dtype), job, CopyOperands(x, out), tasks=lines.parts, cycles=cycles)


def plan_order(draft: Draft, x: View, *, count: int, descending: bool) -> None:
    """x is (..., keys, the elements of a key). Equal keys stay in order, and a NaN is the largest."""
    if not 0 <= count <= x.shape[-2]:
        raise ShapeError(f"{draft.op}: an axis of {x.shape[-2]} has no first {count}.")
    out = draft.result((*x.shape[:-2], count), "int64")
    if draft.needs_kernel:
        with written(draft, out, directly=out.is_contiguous) as destination:
            emit_order(draft, x, descending, destination)
        draft.choose("reduce.order", "a heap keeps the best so far, and is then sorted")
