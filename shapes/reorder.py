"""Copies that change layout: to and from NCHW16c, and into the panels that a tile reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from shapes import options
from shapes.axes import Axis, Split, axes_of, merged, turns
from shapes.dtypes import bit_pattern
from shapes.errors import ShapeError
from shapes.integers import ceil_div, even_chunk
from shapes.plan import Draft, Spec, spec
from shapes.target import BLOCK
from shapes.view import View

LAYOUTS = ("NCHW", "NHWC")
_TASK_ELEMENTS = 4096
_CYCLES_PER_ELEMENT = 0.5


@dataclass(frozen=True)
class MatrixSteps:
    source_row: int = 0
    source_column: int = 0
    target_row: int = 0
    target_column: int = 1


@dataclass(frozen=True)
class ReorderJob:
    """Copies one matrix in each turn of `axes`, whose last two count chunks of rows and of columns."""

    axes: tuple[Axis, ...]
    rows: Split
    columns: Split
    steps: MatrixSteps
    padded_columns: int
    source_item_bytes: int
    target_item_bytes: int
    copy: Spec


def matrix_copy(source: str, target: str) -> Spec:
    if source == target:
        source = target = bit_pattern(source)
    return spec("copy_matrix", source, target)


def _panels_job(
    source: View, target: View, axes: Sequence[Axis], across: Axis, width: int, panel_step: int
) -> ReorderJob:
    """Cut the axis `across` into panels of `width` adjacent elements, and fill the last with zeros."""
    *outer, rows = merged(axes) or [Axis()]
    row_split = Split(rows.size, even_chunk(rows.size, max(_TASK_ELEMENTS // width, 8), 8))
    panels = Axis(ceil_div(across.size, width), x=across.x * width, out=panel_step)
    return ReorderJob(
        (*outer, rows.chunked(row_split.chunk), panels),
        row_split,
        Split(across.size, width),
        MatrixSteps(rows.x, across.x, rows.out),
        width,
        source.item_bytes,
        target.item_bytes,
        matrix_copy(source.dtype, target.dtype),
    )


def _run(draft: Draft, job: ReorderJob, source: View, target: View) -> None:
    cycles = target.storage().size * _CYCLES_PER_ELEMENT
    draft.run("elementwise", spec("reorder"), job, tasks=turns(job.axes), cycles=cycles, x=source, out=target)


def _pixel_axes(source: View, target: View) -> list[Axis]:
    return [Axis(source.shape[i], x=source.strides[i], out=target.strides[i]) for i in (0, 2, 3)]


def emit_to_blocked(draft: Draft, source: View, target: View) -> None:
    channels = Axis(source.shape[1], x=source.strides[1])
    job = _panels_job(source, target, _pixel_axes(source, target), channels, BLOCK, target.strides[1])
    _run(draft, job, source, target)


def emit_from_blocked(draft: Draft, source: View, target: View) -> None:
    *outer, pixels = merged(_pixel_axes(source, target)) or [Axis()]
    channel_step = target.strides[1]
    channels = Split(source.shape[1], BLOCK)
    blocks = Axis(channels.parts, x=source.strides[1], out=BLOCK * channel_step)
    split = Split(pixels.size, even_chunk(pixels.size, _TASK_ELEMENTS // BLOCK, 8))
    chunks = pixels.chunked(split.chunk)
    rest = 0, source.item_bytes, target.item_bytes, matrix_copy(source.dtype, target.dtype)
    if channel_step == 1:
        steps = MatrixSteps(pixels.x, 1, pixels.out)
        job = ReorderJob((*outer, chunks, blocks), split, channels, steps, *rest)
    else:
        steps = MatrixSteps(1, pixels.x, channel_step, pixels.out)
        job = ReorderJob((*outer, blocks, chunks), channels, split, steps, *rest)
    _run(draft, job, source, target)


def blocked_copy(draft: Draft, source: View, dtype: str) -> View:
    target = draft.temporary(source.shape, dtype, blocked=True)
    emit_to_blocked(draft, source, target)
    return target


def plain(draft: Draft, view: View) -> View:
    """`view` itself, or the NCHW array that a blocked one stands for."""
    if not view.blocked:
        return view
    target = draft.temporary(view.shape, view.dtype)
    emit_from_blocked(draft, view, target)
    return target


def channels_first(view: View, layout: str) -> View:
    return view.permuted((0, 3, 1, 2)) if layout == "NHWC" and not view.blocked else view


def pack_panels(draft: Draft, matrices: View, width: int, dtype: str, *, pairs: bool = False) -> View:
    """(..., rows, columns) as (panels, ..., rows, width). With `pairs`, rows are interleaved two by two."""
    *leading, rows, columns = matrices.shape
    packed = View.dense((ceil_div(columns, width), *leading, rows + rows % 2 * pairs, width), dtype)
    # One more row ends it, since the tile of a narrow group may start in mid-row.
    packed = draft.temporary((packed.size + width,), dtype).restrided(packed.shape, packed.strides)
    *axes, across = axes_of(matrices.shape, x=matrices)
    axes = [replace(axis, out=step) for axis, step in zip(axes, packed.strides[1:-1], strict=True)]
    job = _panels_job(matrices, packed, axes, across, width, packed.strides[0])
    _run(draft, replace(job, copy=spec("pair_matrix")) if pairs else job, matrices, packed)
    return packed


def plan_to_blocked(draft: Draft, x: View, *, layout: Any = "NCHW") -> None:
    layout = options.choice(draft.op, "layout", layout, LAYOUTS)
    if x.rank != 4:
        mend = " For one image, pass x[None]." if x.rank == 3 else ""
        raise ShapeError(f"{draft.op}: x must have 4 axes ({layout}), but has shape {x.shape}.{mend}")
    x = channels_first(x, layout)
    out = draft.result(x.shape, x.dtype, blocked=True)
    if out.size:
        emit_to_blocked(draft, plain(draft, x), out)
        draft.choose("reorder", f"{layout} to blocks of {BLOCK} channels")


def plan_from_blocked(draft: Draft, x: View, *, layout: Any = "NCHW") -> None:
    layout = options.choice(draft.op, "layout", layout, LAYOUTS)
    if not x.blocked:
        raise TypeError(f"{draft.op}: x must be a Blocked, not an array; make one with to_blocked.")
    out = draft.result(tuple(x.shape["NCHW".index(letter)] for letter in layout), x.dtype)
    if out.size:
        emit_from_blocked(draft, x, channels_first(out, layout))
        draft.choose("reorder", f"blocks of {BLOCK} channels to {layout}")
