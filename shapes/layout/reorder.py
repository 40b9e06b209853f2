"""Copies that change layout: to and from NCHW16c, and into the panels that a tile reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shapes import options
from shapes.axes import CopyAxis, Split, merged, turns
from shapes.errors import ShapeError
from shapes.integers import ceil_div, even_chunk
from shapes.layout.matrix import PAIRS, MatrixCopy, copier, interleaver
from shapes.operands import CopyOperands
from shapes.plan import Draft, Spec, spec
from shapes.target import BLOCK
from shapes.view import View

LAYOUTS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
"""For each number of an image's axes: with the channels first, and last."""
_TASK_ELEMENTS, _SQUARE = 4096, 8


@dataclass(frozen=True)
class ReorderJob:
    """A task is a turn of `axes`, and copies one matrix. The last two count chunks of rows and of columns."""

    axes: tuple[CopyAxis, ...]
    rows: Split
    columns: Split
    copy: MatrixCopy


def _panels_job(code: Spec, axes: Sequence[CopyAxis], across: CopyAxis, width: int) -> ReorderJob:
    """Cut `across` into panels of `width` adjacent elements, `across.out` apart. Zeros fill the last."""
    *outer, rows = merged(axes) or [CopyAxis()]
    row_split = Split(rows.size, even_chunk(rows.size, max(_TASK_ELEMENTS // width, 8), 8))
    panels = CopyAxis(ceil_div(across.size, width), x=across.x * width, out=across.out)
    copy = MatrixCopy(
        code, source_row=rows.x, source_column=across.x, destination_row=rows.out, row_unit=width
    )
    return ReorderJob(
        (*outer, rows.chunked(row_split.chunk), panels), row_split, Split(across.size, width), copy
    )


def _run(draft: Draft, job: ReorderJob, source: View, destination: View) -> None:
    cycles = destination.storage().size * draft.target.costs.copied_element
    draft.run(
        spec("layout.reorder"), job, CopyOperands(source, destination), tasks=turns(job.axes), cycles=cycles
    )


def _channels_and_pixels(source: View, destination: View) -> tuple[CopyAxis, list[CopyAxis]]:
    axes = list(map(CopyAxis, source.shape, source.strides, destination.strides))
    return axes.pop(1), axes


def emit_to_blocked(draft: Draft, source: View, destination: View) -> None:
    channels, pixels = _channels_and_pixels(source, destination)
    _run(
        draft,
        _panels_job(copier(source.dtype, destination.dtype), pixels, channels, BLOCK),
        source,
        destination,
    )


def emit_from_blocked(draft: Draft, source: View, destination: View) -> None:
    across, axes = _channels_and_pixels(source, destination)
    *outer, pixels = merged(axes) or [CopyAxis()]
    channels, split = (
        Split(across.size, BLOCK),
        Split(pixels.size, even_chunk(pixels.size, _TASK_ELEMENTS // BLOCK, 8)),
    )
    blocks, chunks = CopyAxis(channels.parts, x=across.x, out=BLOCK * across.out), pixels.chunked(split.chunk)
    code = copier(source.dtype, destination.dtype)
    if across.out == 1:
        copy = MatrixCopy(code, source_row=pixels.x, source_column=1, destination_row=pixels.out)
        job = ReorderJob((*outer, chunks, blocks), split, channels, copy)
    else:
        copy = MatrixCopy(
            code,
            source_row=1,
            source_column=pixels.x,
            destination_row=across.out,
            destination_column=pixels.out,
        )
        job = ReorderJob((*outer, blocks, chunks), channels, split, copy)
    _run(draft, job, source, destination)


def blocked_copy(draft: Draft, source: View, dtype: str) -> View:
    destination = draft.temporary(source.shape, dtype, blocked=True)
    emit_to_blocked(draft, source, destination)
    return destination


def plain(draft: Draft, view: View) -> View:
    """`view` itself, or the NCHW array that a blocked one stands for."""
    if not view.blocked:
        return view
    destination = draft.temporary(view.shape, view.dtype)
    emit_from_blocked(draft, view, destination)
    return destination


def channels_first(view: View, layout: str) -> View:
    is_last = layout.endswith("C") and not view.blocked
    return view.permuted((0, view.rank - 1, *range(1, view.rank - 1))) if is_last else view


def pack_panels(
    draft: Draft, matrices: View, width: int, dtype: str, *, pairs: bool = False, group: int = 0
) -> View:
    """(..., rows, columns) as (panels, ..., rows, width). `pairs`, or a `group` of bytes, interleave rows."""
    *leading, rows, columns = matrices.shape
    packed = View.dense((ceil_div(columns, width), *leading, rows + rows % 2 * pairs, width), dtype)
    # One more row ends it, since the tile of a narrow group may start in mid-row.
    packed = draft.temporary((packed.size + width,), dtype).restrided(packed.shape, packed.strides)
    *axes, across = CopyAxis.over(matrices.shape, x=matrices)
    axes = [replace(axis, out=stride) for axis, stride in zip(axes, packed.strides[1:-1], strict=True)]
    code, source, destination = (
        PAIRS if pairs else interleaver(group) if group else copier(matrices.dtype, dtype),
        matrices,
        packed,
    )
    for i, axis in enumerate(axes):
        if not (pairs or group) and axis.size > 1 and axis.x < 0:
            # A flipped kernel is read forwards, and written backwards.
            axes[i] = CopyAxis(axis.size, -axis.x, -axis.out)
            source = source.restrided(source.shape, source.strides, (axis.size - 1) * axis.x)
            destination = destination.restrided(packed.shape, packed.strides, (axis.size - 1) * axis.out)
    if len(axes) > 1 and not (pairs or group) and across.x != 1:
        # Only rows that are adjacent in the source can be transposed a square at a time.
        axes = sorted(merged(axes), key=lambda axis: axis.x == 1 and axis.size >= _SQUARE)
    _run(draft, _panels_job(code, axes, replace(across, out=packed.strides[0]), width), source, destination)
    return packed


def _read_layout(draft: Draft, x: View, layout: object) -> str:
    """The default serves any x that has surely no other reading."""
    layout = options.choice(draft.op, "layout", layout, sum(LAYOUTS.values(), ()))
    if layout == "NCHW" and (x.blocked or x.rank == 5):
        layout = LAYOUTS[x.rank - 2][0]
    if x.rank != len(layout):
        mend = ' For one image, pass x[None]; for signals, layout="NCL".' if x.rank == 3 else ""
        raise ShapeError(
            f"{draft.op}: x must have {len(layout)} axes ({layout}), but has shape {x.shape}.{mend}"
        )
    draft.normalise(layout=layout)
    return layout


def plan_to_blocked(draft: Draft, x: View, *, layout: object = "NCHW") -> None:
    layout = _read_layout(draft, x, layout)
    x = channels_first(x, layout)
    out = draft.result(x.shape, x.dtype, blocked=True)
    if draft.needs_kernel:
        emit_to_blocked(draft, plain(draft, x), out)
        draft.choose("reorder", f"{layout} to blocks of {BLOCK} channels")


def plan_from_blocked(draft: Draft, x: View, *, layout: object = "NCHW") -> None:
    if not x.blocked:
        raise TypeError(f"{draft.op}: x must be a Blocked, not an array; make one with to_blocked.")
    layout = _read_layout(draft, x, layout)
    out = draft.result(tuple(x.shape[LAYOUTS[x.rank - 2][0].index(letter)] for letter in layout), x.dtype)
    if draft.needs_kernel:
        emit_from_blocked(draft, x, channels_first(out, layout))
        draft.choose("reorder", f"blocks of {BLOCK} channels to {layout}")
