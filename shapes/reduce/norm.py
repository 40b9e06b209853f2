"""Layer normalisation, and RMS normalisation, which is the same without the mean."""

from dataclasses import dataclass
from math import prod

from shapes import dtypes, options
from shapes.broadcast import check_broadcasts_to
from shapes.elementwise.map import contiguous, written
from shapes.layout.reorder import plain
from shapes.operands import Input, Operands, Result
from shapes.plan import Draft, spec
from shapes.reduce.rows import RowsJob, has_more_digits_than_float32, less_maximum, task_rows
from shapes.view import View


@dataclass(frozen=True)
class NormOperands(Operands):
    x: Input
    weight: Input
    bias: Input
    out: Result


@dataclass(frozen=True)
class NormKind:
    stored: str
    """The type of x and of the result."""
    register_lanes: int
    centred: bool
    weighted: bool
    biased: bool


def plan_norm(
    draft: Draft,
    x: View,
    weight: View | None = None,
    bias: View | None = None,
    *,
    centred: bool,
    axis: object = -1,
    eps: object = 1e-5,
) -> None:
    op = draft.op
    axis = options.axis_index(op, axis, x.shape)
    eps = options.number(op, "eps", eps) * 1.0
    if not eps >= 0:
        raise ValueError(f"{op}: eps must not be negative, but is {eps}.")
    draft.normalise(axis=axis, eps=eps)
    row = x.shape[axis:]
    for name, view in (("weight", weight), ("bias", bias)):
        check_broadcasts_to(op, name, view.shape if view else (), row, f"the normalised axes of x {x.shape}")
    out = draft.result(x.shape, dtypes.floating(x.dtype))
    if not draft.needs_kernel:
        return
    x, stored = plain(draft, x), out.dtype
    if has_more_digits_than_float32(x):
        # Their squares can overflow a float32.
        stored = "float64"
        x = less_maximum(draft, x, range(axis, x.rank), stored) if centred else x
    x, dtype, length = contiguous(draft, x, stored), dtypes.working(stored), prod(row)
    weight, bias = (v and contiguous(draft, plain(draft, v).broadcast_to(row), dtype) for v in (weight, bias))
    job = RowsJob(task_rows(x.size // length, length), length, epsilon=eps)
    kind = NormKind(
        stored, draft.target.register_lanes(dtype), centred, weighted=bool(weight), biased=bool(bias)
    )
    cycles = draft.target.costs.norm_element * x.size
    with written(draft, out, directly=out.is_contiguous and out.dtype == stored, dtype=stored) as destination:
        operands = NormOperands(x=x, weight=weight, bias=bias, out=destination)
        draft.run(spec("reduce.norm", kind), job, operands, tasks=job.rows.parts, cycles=cycles)
    draft.choose(f"{op}.rows", "a few rows at a time stay in L1 for all passes")
