"""Adds elementwise phases to a plan: formulas, and the copies that other planners need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shapes import dtypes
from shapes.activation import IDENTITY, Activation
from shapes.axes import ROLES, Axis, axes_of, merged, turns
from shapes.elementwise.loops import DIRECT, LONG_ROW, LoopKind, MapJob, Walk, choose_walk
from shapes.plan import Draft, spec
from shapes.view import View

# Zen 3.
_STREAMED_BYTES = 2**25
_CYCLES_PER_BYTE = 0.1


def emit_map(
    draft: Draft,
    formula: str,
    sources: Sequence[View],
    out: View,
    dtype: str | None = None,
    activation: Activation = IDENTITY,
) -> Walk | None:
    """out = activation(formula(*sources)), with the formula in `dtype`. The views are all plain."""
    if not out.size:
        return None
    operands: dict[str, Any] = dict(zip(ROLES, sources, strict=False), out=out)
    axes = merged(sorted(axes_of(out.shape, **operands), key=lambda axis: -abs(axis.out)))
    large = out.size * out.item_bytes >= _STREAMED_BYTES and out.item_bytes >= 4
    walk = choose_walk(axes or [Axis(1, 1, 1, 1, 1, 1)], operands, large or activation.cycles > 0)
    *inputs, result = walk.accesses.values()
    streams = large and result.mode == DIRECT and walk.run.chunk >= LONG_ROW and not activation.cycles
    types, moves = tuple(view.dtype for view in sources), tuple(access.moves for access in inputs)
    loop = LoopKind(
        formula, types, moves, dtypes.working(dtype or out.dtype), activation.formula, out.dtype, streams
    )
    row_axis, parameters = len(walk.axes) - 2 - walk.axes_after_run, activation.parameters(out.dtype)
    job = MapJob(
        walk.axes, row_axis, streams, walk.rows, walk.run, tuple(inputs), result, parameters, loop.spec
    )
    cycles = out.size * (max(out.item_bytes, 4) * _CYCLES_PER_BYTE + walk.cycles + activation.cycles)
    draft.run("elementwise", spec("map"), job, tasks=turns(walk.axes), cycles=cycles, **operands)
    return walk


def emit_copy(draft: Draft, source: View, target: View) -> Walk | None:
    return emit_map(draft, "identity", [source], target)


def emit_zeros(draft: Draft, target: View) -> None:
    emit_map(draft, "zero", [], target)


def contiguous(draft: Draft, view: View, dtype: str) -> View:
    """`view` itself if it is contiguous and of this type; else such a copy."""
    if view.is_contiguous and view.dtype == dtype:
        return view
    copy = draft.temporary(view.shape, dtype)
    emit_copy(draft, view, copy)
    return copy


@contextmanager
def written(draft: Draft, out: View, *, directly: bool, dtype: str | None = None) -> Iterator[View]:
    """Where a kernel should write: `out`, or a contiguous temporary that is then copied to it."""
    target = out if directly else draft.temporary(out.shape, dtype or out.dtype)
    yield target
    if not directly:
        emit_copy(draft, target, out)
