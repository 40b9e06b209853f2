"""Convolution and pooling with neighbouring pixels in the lanes, for plain images of few channels a group.

Each task stages its box of the input, padded and converted, and runs the tile once for each filter.
"""

from dataclasses import dataclass, replace

from shapes import dtypes
from shapes.activation import Number
from shapes.axes import Axis, Split, axes_of
from shapes.conv.boxes import Boxes
from shapes.conv.geometry import Window
from shapes.conv.problem import Problem
from shapes.elementwise.emit import contiguous, written
from shapes.integers import ceil_div, even_chunk, round_up
from shapes.plan import LINE_BYTES, Draft, Spec, spec
from shapes.reorder import MatrixSteps, matrix_copy, plain
from shapes.target import BLOCK, Target
from shapes.tiling import ROW_BYTES, Columns, Epilogue, TileKind, lanewise_tile, make_epilogue
from shapes.view import View

_MOST_COLUMNS = 512
_DEEP_WINDOW = 4096
# Zen 3, in cycles.
_UNALIGNED_SLOWDOWN = 1.9
_VECTOR_CYCLES = 6
_STAGED_ROW_CYCLES = 25
_FILTER_CYCLES = 100


@dataclass(frozen=True)
class PlanarJob:
    """The boxes' `filters` count groups. A stride along the width stages one copy of a row for each tap."""

    boxes: Boxes
    height: Window
    width: Window
    image: Axis
    channel: Axis
    row: Axis
    column: Axis
    group_channels: int
    group_filters: int
    lanes: int
    copies: int
    stage_row: int
    stage_copy: int
    stage_channel: int
    stage_at: int
    steps: MatrixSteps
    x_item_bytes: int
    padding: Number
    epilogue: Epilogue
    copy: Spec
    tile: Spec


@dataclass(frozen=True)
class Scheme:
    kind: TileKind
    boxes: Boxes
    cycles: float


def _only_divisor(problem: Problem) -> int:
    """What every window of an average divides by, or 0 if they differ."""
    windows = problem.height, problem.width
    rows, columns = ({band.divisor for band in window.bands(problem.count_padding)} for window in windows)
    return rows.pop() * columns.pop() if len(rows) == len(columns) == 1 else 0


def _stage_shape(problem: Problem, rows: int, columns: int) -> tuple[int, int, int]:
    """Copies, rows and columns, for each channel."""
    width, columns = problem.width, max(columns, BLOCK)
    copies, staged = (1, width.reach(columns)) if width.stride == 1 else (width.kernel, columns)
    return copies, problem.height.reach(rows), round_up(staged, BLOCK)


def best_scheme(problem: Problem, target: Target) -> Scheme | None:
    """None if the problem is blocked, its windows outgrow the cache, or an average has several divisors."""
    if problem.x.blocked or problem.out.blocked or (problem.pooling == "sum" and not _only_divisor(problem)):
        return None
    dtype = dtypes.working(problem.out.dtype)
    kind = lanewise_tile(target, problem.pooling or "scaled", dtype, problem.out.dtype, problem.taps)
    height, width, channels = problem.height, problem.width, problem.group_channels
    if not problem.pooling and channels * problem.taps > _DEEP_WINDOW:
        kind = replace(kind, banks=True)
    columns = min(even_chunk(width.outputs, _MOST_COLUMNS, BLOCK), width.outputs)
    copies, least_rows, staged = _stage_shape(problem, 1, columns)
    row_bytes = max(channels, 1) * copies * staged * dtypes.ITEM_BYTES[dtype]
    if least_rows * row_bytes > 8 * target.l2_bytes:
        return None
    rows_in_l1 = (target.l1_bytes * 3 // 4 // row_bytes - least_rows) // height.stride + 1
    rows = even_chunk(height.outputs, min(max(rows_in_l1, min(2 * height.span // height.stride, 32)), 256))
    splits = Split(problem.images, 1), Split(height.outputs, rows), Split(width.outputs, columns)
    boxes = Boxes(*splits, Split(problem.groups, 1))
    vectors = rows * ceil_div(columns, BLOCK)
    tap_cycles = _UNALIGNED_SLOWDOWN * BLOCK / target.products_per_cycle(dtype)
    sums = vectors * (channels * problem.taps * tap_cycles + _VECTOR_CYCLES) + _FILTER_CYCLES
    element_cycles = {1: 0.15, 2: 0.3}.get(abs(problem.x.strides[3]) * width.stride, 1.2)
    staging = channels * copies * height.reach(rows) * (staged * element_cycles + _STAGED_ROW_CYCLES)
    scattering = 0 if _writes_in_place(problem.out) else 1.5 * problem.out.size
    return Scheme(kind, boxes, boxes.count * (problem.group_filters * sums + staging) + scattering)


def _writes_in_place(out: View) -> bool:
    return out.strides[3] == 1 or out.shape[3] == 1


def _with_pixels_adjacent(draft: Draft, addend: View | None) -> View | None:
    if addend is None or (not addend.blocked and addend.strides[3] in (0, 1)):
        return addend
    return contiguous(draft, plain(draft, addend.without_repeats()), addend.dtype).broadcast_to(addend.shape)


def emit_planar(draft: Draft, problem: Problem, scheme: Scheme) -> None:
    kind, boxes, x = scheme.kind, scheme.boxes, problem.x
    bias, residual = problem.bias, _with_pixels_adjacent(draft, problem.residual)
    weight = problem.weight and contiguous(draft, problem.weight, kind.b)
    copies, rows, columns = _stage_shape(problem, boxes.rows.chunk, boxes.columns.chunk)
    stage_at = round_up(
        boxes.rows.chunk * ceil_div(boxes.columns.chunk, kind.columns) * ROW_BYTES, LINE_BYTES
    )
    scale = 1 / _only_divisor(problem) if problem.pooling == "sum" else 1
    addends = replace(Columns.along(bias, 3), by_row=False), Columns.along(residual, 3)
    with written(draft, problem.out, directly=_writes_in_place(problem.out)) as out:
        axes = axes_of(out.shape, bias=bias, residual=residual, out=out)
        image, channel, row, column = (
            replace(axis, x=step) for axis, step in zip(axes, x.strides, strict=True)
        )
        job = PlanarJob(
            boxes,
            problem.height,
            problem.width,
            image,
            channel,
            row,
            column,
            problem.group_channels,
            problem.group_filters,
            lanes=kind.columns,
            copies=copies,
            stage_row=columns,
            stage_copy=rows * columns,
            stage_channel=copies * rows * columns,
            stage_at=stage_at,
            steps=MatrixSteps(row.x, column.x * problem.width.stride, columns),
            x_item_bytes=x.item_bytes,
            padding=Number.of(float("-inf") if problem.pooling == "max" else 0, kind.dtype),
            epilogue=make_epilogue(out.dtype, Columns(True, 1, BLOCK), *addends, problem.activation, scale),
            copy=matrix_copy(x.dtype, kind.dtype),
            tile=kind.spec,
        )
        draft.run(
            "convolution",
            spec("planar", kind.dtype),
            job,
            tasks=boxes.count,
            cycles=scheme.cycles,
            worker_bytes=stage_at
            + problem.group_channels * job.stage_channel * dtypes.ITEM_BYTES[kind.dtype],
            x=x,
            y=weight,
            bias=bias,
            residual=residual,
            out=out,
        )
    reason = "too few channels a group to be worth a reorder: neighbouring pixels take the lanes"
    draft.choose("pool.planar" if problem.pooling else "conv.image_filter", reason)
    draft.note(problem.paths("reads padding staged beside the image"))
    draft.note(f"{boxes.count} tasks of {boxes.rows.chunk} x {boxes.columns.chunk} pixels")
