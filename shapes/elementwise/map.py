"""Adds maps to a plan: an expression over broadcast arrays, or one of the copies that other planners need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from shapes.axes import Split, merged, turns
from shapes.elementwise.expression import Expression, Number, Scalar, X, with_slots
from shapes.elementwise.loop import LoopKind
from shapes.elementwise.walks import DIRECT, LONG_ROW, OUT, Access, MapAxis, Walk, Walker
from shapes.operands import Inputs, Operands, Result
from shapes.plan import Draft, Spec, spec
from shapes.symbolic.size import fixed
from shapes.view import View


@dataclass(frozen=True)
class MapOperands(Operands):
    out: Result
    sources: Inputs


@dataclass(frozen=True)
class MapJob:
    """A task is a turn of `axes`: a few rows, of a run of elements each."""

    axes: tuple[MapAxis, ...]
    row_axis: int
    """The number of the axis that counts chunks of `rows`. The next one counts chunks of `run`."""
    rows: Split
    run: Split
    accesses: tuple[Access, ...]
    """For the result, and then each source."""
    stage_bytes: int
    """Of each operand that is staged."""
    loop: Spec
    scalars: tuple[Number, ...]
    bypasses_caches: bool


def emit_map(draft: Draft, expression: Expression, sources: Sequence[View], out: View) -> Walk | None:
    """The views are all plain. What the expression leaves untyped is computed in the type of `out`."""
    if not out.size:
        return None
    views, costs, own_cycles = [out, *sources], draft.target.costs, expression.cycles
    strides = zip(*(view.broadcast_to(out.shape).strides for view in views), strict=True)
    axes = merged(sorted(map(MapAxis, out.shape, strides), key=lambda axis: -abs(axis.strides[OUT])))
    large = out.size * out.item_bytes >= costs.streamed_bytes and out.item_bytes >= 4
    walker = Walker(views, costs)
    walk = walker.choose(axes or [MapAxis(1, (1,) * len(views))], wants_long_runs=large or own_cycles > 0)
    result, *inputs = walk.accesses
    bypasses = large and result.mode == DIRECT and walk.run.chunk >= LONG_ROW and not own_cycles
    expression, scalars = with_slots(expression, out.dtype)
    types, moves = tuple(view.dtype for view in sources), tuple(fixed(access.moves) for access in inputs)
    job = MapJob(
        axes=walk.axes,
        row_axis=len(walk.axes) - 2 - walk.axes_after_run,
        rows=walk.rows,
        run=walk.run,
        accesses=walk.accesses,
        stage_bytes=walk.stage_bytes,
        loop=LoopKind(expression, types, moves, out.dtype, bypasses).spec,
        scalars=scalars,
        bypasses_caches=bypasses,
    )
    cycles = out.size * (max(out.item_bytes, 4) * costs.map_byte + walk.cycles + own_cycles)
    operands = MapOperands(out, tuple(sources))
    draft.run(spec("elementwise.map"), job, operands, tasks=turns(walk.axes), cycles=cycles)
    return walk


def emit_copy(draft: Draft, source: View, destination: View) -> Walk | None:
    return emit_map(draft, X, [source], destination)


def emit_zeros(draft: Draft, destination: View) -> None:
    emit_map(draft, Scalar(0), [], destination)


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
    destination = out if directly else draft.temporary(out.shape, dtype or out.dtype)
    yield destination
    if not directly:
        emit_copy(draft, destination, out)
