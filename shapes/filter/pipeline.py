"""Adds one chain of sweeps to a plan, as one phase."""

import struct
from dataclasses import dataclass, replace
from math import prod

from shapes import dtypes
from shapes.axes import Split
from shapes.borders import CONSTANT
from shapes.errors import ShapeError
from shapes.filter import windows
from shapes.filter.boxes import FilterAxis, arranged, renumbered, with_slabs
from shapes.filter.job import (
    IN_OUT,
    IN_RING,
    IN_STAGE,
    IN_X,
    SHARING_ROWS,
    Combine,
    FilterJob,
    FilterOperands,
    Finish,
    StepKind,
)
from shapes.filter.stage import Buffer, Stage
from shapes.filter.sweeps import Chain, Reach, Sweep
from shapes.integers import even_chunk, larger, round_up
from shapes.operands import WorkerScratch
from shapes.plan import Draft, spec
from shapes.sharing import task_count
from shapes.view import View

_STRUCT_CODES = dict(zip((*dtypes.SIGNED, *dtypes.UNSIGNED, "float32", "float64"), "bhiqBHIQfd", strict=True))
_MOST_STAGED, _MOST_STAGED_COPIES = 2**27, 16
_COPY_TAPS, _RUNNING_TAPS = 12, 12
"""What they cost, in taps."""


@dataclass(frozen=True)
class Filter:
    """What all the chains of a call share."""

    x: View
    weights: View | None
    out: View
    work: str
    outside: int | float
    """It fits the type `work`."""
    nudge: float
    """Sums are scaled by this before they are cast to integers, so that a flat image stays as it is."""
    is_whole: bool
    may_transform: bool


def _kind(draft: Draft, call: Filter, sweep: Sweep, work: str) -> StepKind:
    target, out = draft.target, call.out.dtype
    cast = "uint8" if out == "bool" else work if out in dtypes.FLOATS else out
    registers = target.tile.rows * target.tile.columns // target.register_lanes("float32")
    vectors = 4 if registers > 4 * SHARING_ROWS else 2
    return StepKind(sweep.operation, work, cast, target.register_bytes // dtypes.ITEM_BYTES[work], vectors)


def _transform_length(call: Filter, chain: Chain, rolling: FilterAxis) -> int:
    """0 where a stencil is quicker."""
    sweep, *others = chain
    if others or not call.may_transform or sweep.weights is None or sweep.operation != "sum":
        return 0
    cost, length = windows.fourier_cost(sweep, rolling.halo + 1, rolling.most)
    return length if cost * 8 < sweep.taps * dtypes.ITEM_BYTES[call.work] else 0


def _finish(call: Filter, sweep: Sweep, is_last: bool) -> Finish:
    """SciPy stores each sweep in the result's type."""
    out = call.out.dtype
    if sweep.is_factor or out in dtypes.FLOATS:
        return Finish(float(sweep.divisor))
    # The last copy casts too, but it would not wrap a sum that is past 32 bits.
    casts = sweep.operation == "sum" and (not is_last or call.work == "float64")
    return Finish(float(sweep.divisor), call.nudge, casts or out == "bool")


def _add_steps(
    stage: Stage, call: Filter, axes: list[FilterAxis], chain: Chain, combine: Combine | None, length: int
) -> int:
    """Returns how many of them fill the ring.

    A halo is copied from x only along an axis that is cut. Otherwise it is made just before its sweep.
    """
    x, out = (
        Buffer(memory, 0, tuple(getattr(axis.strides, name) for axis in axes), view.dtype)
        for memory, name, view in ((IN_X, "x", call.x), (IN_OUT, "out", call.out))
    )
    lanes, (_, depth) = len(axes) - 2, stage.chunks[-2:]
    is_cut = [
        i == 0 or chunk < axis.most for i, (chunk, axis) in enumerate(zip(stage.chunks, axes, strict=True))
    ]
    rolls_at = next((i for i, sweep in enumerate(chain) if sweep.along(0)), 0)

    def staged(first: int) -> dict[int, Reach]:
        return {
            r.axis: r
            for i, sweep in enumerate(chain)
            for r in sweep.reaches
            if i >= first and (is_cut[r.axis] or not i)
        }

    producers, held = 0, x
    for i, sweep in enumerate(chain):
        own = {reach.axis: reach for reach in sweep.reaches}
        late = {axis: reach for axis, reach in own.items() if axis not in staged(i)}
        source = stage.buffer(
            staged(i) | late,
            slabs=(stage.chunks[0] + axes[0].halo) * (i == rolls_at),
            lead=late[lanes].before * depth if lanes in late else 0,
            memory=IN_RING if i == rolls_at else IN_STAGE,
        )
        if i:
            windows.add_sweep(
                stage, chain[i - 1], _finish(call, chain[i - 1], False), held, source.past(late), staged(i)
            )
            if borders := late | {axis: reach for axis, reach in own.items() if reach.border == CONSTANT}:
                stage.copy(source, source, staged(i) | late, borders)
        else:
            stage.copy(x, source, staged(0), staged(0))
        held, producers = source, len(stage.steps) if i == rolls_at else producers
    has_rows = out.strides[-2] == depth and (depth == 1 or out.strides[-1] == 1)
    is_direct = has_rows and not combine and out.dtype == stage.kind.work
    last, finish = out if is_direct else stage.buffer({}), _finish(call, chain[-1], True)
    if length:
        windows.add_fourier(stage, chain[-1], finish, held, last, length, call.is_whole)
    else:
        windows.add_sweep(stage, chain[-1], finish, held, last, {})
    if combine:
        earlier = stage.buffer({})
        if combine.adds:
            stage.copy(out, earlier, {})
        code = spec("filter.combine", stage.kind.work, dtypes.working(out.dtype))
        stage.add(code, replace(combine, earlier=earlier.offset - last.offset), last, last, {})
    if not is_direct:
        stage.copy(last, out, {})
    return producers


def emit_chain(draft: Draft, call: Filter, chain: Chain, combine: Combine | None) -> str:
    """Returns the name of its method."""
    axes, target = arranged(call.x, call.out, chain), draft.target
    chain, rolling = renumbered(axes, chain), axes[0]
    length = _transform_length(call, chain, rolling)
    kind = _kind(draft, call, chain[0], "float64" if length else call.work)
    held_slabs = 4 * length or rolling.halo + SHARING_ROWS * (len(chain) + 1)
    slabs, *chunks = with_slabs(axes, dtypes.ITEM_BYTES[kind.work], held_slabs, target)
    slabs = 2 * (length - rolling.halo) if length else slabs
    stage = Stage((slabs, *chunks), kind)
    producers = _add_steps(stage, call, axes, chain, combine, length)
    if stage.elements > _MOST_STAGED + _MOST_STAGED_COPIES * prod(axis.most for axis in axes):
        raise ShapeError(
            f"{draft.op}: windows so much larger than the array {call.x.shape} would need {stage.elements} "
            "elements of scratch, which is past the limit of 2**27 and 16 times the array."
        )
    taps: float = sum(_RUNNING_TAPS if windows.runs(sweep) else sweep.taps for sweep in chain)
    taps = windows.fourier_cost(chain[0], rolling.halo + 1, rolling.most)[0] if length else taps
    cycles = call.out.size * (taps + _COPY_TAPS) / kind.lanes
    splits = [
        Split(size := axis.strides.size, even_chunk(size, chunk) if chunk < axis.most else size)
        for axis, chunk in zip(axes[1:], chunks, strict=True)
    ]
    boxes, size = prod(split.parts for split in splits), rolling.strides.size
    span = Split(
        size, round_up(larger(size * boxes // task_count(cycles, target), max(rolling.halo, 1)), slabs)
    )
    outside = struct.pack(_STRUCT_CODES[kind.work], call.outside)
    job = FilterJob((span, *splits), tuple(stage.steps), producers, slabs, slabs + rolling.halo, outside)
    scratch = WorkerScratch()
    operands = FilterOperands(
        call.x,
        call.weights,
        call.out,
        scratch.array(stage.elements, kind.work),
        scratch.array(stage.table_words, "int64"),
    )
    draft.run(spec("filter.pipeline"), job, operands, tasks=boxes * span.parts, cycles=cycles)
    slab = " x ".join(map(str, chunks))
    draft.note(f"{len(job.steps)} steps in {kind.work}, on {slabs} slabs of up to {slab} at a time")
    if length:
        return "fft"
    return "running" if any(map(windows.runs, chain)) else "separable" if len(chain) > 1 else "direct"
