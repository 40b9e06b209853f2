"""Convolution and pooling with neighbouring pixels in the lanes, for plain images of few channels a group.

Each task stages its box of the input, padded and converted, and runs the tile once for each filter.
"""

from dataclasses import dataclass, replace
from math import prod

from shapes import dtypes
from shapes.axes import Split
from shapes.conv.boxes import Boxes
from shapes.conv.geometry import Window
from shapes.conv.job import ConvOperands, PixelAxis
from shapes.conv.problem import Problem
from shapes.elementwise.expression import Number
from shapes.elementwise.map import contiguous, written
from shapes.integers import ceil_div, even_chunk, larger, round_up
from shapes.layout.matrix import MatrixCopy, copier
from shapes.layout.reorder import plain
from shapes.operands import WorkerScratch
from shapes.plan import Draft, Spec, spec
from shapes.symbolic.size import fixed
from shapes.target import BLOCK, Target
from shapes.tile.epilogue import ADJACENT, Columns, Epilogue, TileEpilogue, for_tile
from shapes.tile.kind import TileKind, lanewise_tile
from shapes.tile.tables import DepthTable, Offsets, Row, RowTable
from shapes.view import View

_MOST_COLUMNS = 512
_DEEP_WINDOW = 4096


@dataclass(frozen=True)
class PlanarOperands(ConvOperands):
    """Here the stage holds the box's input: [channel][copy][row][column]."""

    rows: RowTable
    depth: DepthTable


@dataclass(frozen=True)
class PlanarJob:
    """A task is one of the `boxes`, whose `filters` count groups."""

    boxes: Boxes
    windows: tuple[Window, ...]
    axes: tuple[PixelAxis, ...]
    """Of images, channels, rows and columns. In x they lead to the next input, not the next window."""
    group_channels: int
    group_filters: int
    lanes: int
    copies: int
    """With a stride along the row, each tap has its own staged copy."""
    stage_row: int
    """This and the next two are the strides in the stage to the next row, copy and channel."""
    stage_copy: int
    stage_channel: int
    staging: MatrixCopy
    """Copies what a box reads of x. A border that is not mapped is filled with `padding`."""
    padding: Number
    epilogue: TileEpilogue
    tile: Spec


@dataclass(frozen=True)
class Scheme:
    kind: TileKind
    boxes: Boxes
    cycles: float


def _only_divisor(problem: Problem) -> int:
    """What every window of an average divides by, or 0 if they differ."""
    divisors = [
        {fixed(band.divisor) for band in window.bands(problem.count_padding)} for window in problem.windows
    ]
    return prod(map(min, divisors)) if all(len(own) == 1 for own in divisors) else 0


def _stage_shape(problem: Problem, rows: int, columns: int) -> tuple[int, int, int]:
    """Copies, rows and columns, for each channel."""
    (height, width), columns = problem.windows, larger(columns, BLOCK)
    copies, staged = (1, width.reach(columns)) if width.stride == 1 else (width.kernel, columns)
    return copies, height.reach(rows), round_up(staged, BLOCK)


def applies(problem: Problem) -> bool:
    """To plain, flat images, unless their averages vary in divisor."""
    if problem.x.blocked or problem.out.blocked or len(problem.windows) != 2:
        return False
    return problem.pooling != "sum" or bool(_only_divisor(problem))


def best_scheme(problem: Problem, target: Target) -> Scheme | None:
    """None if its windows outgrow the cache."""
    dtype, costs = problem.sums, target.costs
    kind = lanewise_tile(target, problem.pooling or "scaled", dtype, problem.types, problem.taps)
    (height, width), channels = problem.windows, problem.group_channels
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
    boxes = Boxes(splits, Split(problem.groups, 1))
    vectors = rows * ceil_div(columns, BLOCK)
    tap_cycles = costs.planar_unaligned_slowdown * BLOCK / target.products_per_cycle(dtype)
    sums = vectors * (channels * problem.taps * tap_cycles + costs.planar_vector) + costs.planar_filter
    element_cycles = {1: costs.planar_staged_element, 2: 2 * costs.planar_staged_element}.get(
        abs(problem.x.strides[3]) * width.stride, costs.planar_gathered_element
    )
    staging = channels * copies * height.reach(rows) * (staged * element_cycles + costs.planar_staged_row)
    scattering = 0 if _writes_in_place(problem.out) else costs.planar_scattered_element * problem.out.size
    return Scheme(kind, boxes, boxes.count * (problem.group_filters * sums + staging) + scattering)


def _writes_in_place(out: View) -> bool:
    return out.strides[3] == 1 or out.shape[3] == 1


def _with_pixels_adjacent(draft: Draft, addend: View | None) -> View | None:
    if addend is None or (not addend.blocked and addend.strides[3] in (0, 1)):
        return addend
    return contiguous(draft, plain(draft, addend.without_repeats()), addend.dtype).broadcast_to(addend.shape)


def emit_planar(draft: Draft, problem: Problem, scheme: Scheme) -> None:
    kind, boxes, x, (height, width) = scheme.kind, scheme.boxes, problem.x, problem.windows
    boxes = boxes.fitted(problem.out.shape, (BLOCK,))
    epilogue = Epilogue.of(scale=1 / _only_divisor(problem)) if problem.pooling == "sum" else problem.epilogue
    bias, residual = epilogue.bias, _with_pixels_adjacent(draft, epilogue.residual)
    weight = problem.weight and contiguous(draft, problem.filters_first(draft, problem.weight), kind.b)
    _, box_rows, box_columns = boxes.chunks
    copies, rows, columns = _stage_shape(problem, box_rows, box_columns)
    addends = {"bias": Columns.along(bias, 3, by_row=False), "residual": Columns.along(residual, 3)}
    with written(draft, problem.out, directly=_writes_in_place(problem.out)) as out:
        axes = PixelAxis.over(out.shape, bias=bias, residual=residual, out=out)
        job = PlanarJob(
            boxes=boxes,
            windows=problem.windows,
            axes=tuple(replace(axis, x=stride) for axis, stride in zip(axes, x.strides, strict=True)),
            group_channels=problem.group_channels,
            group_filters=problem.group_filters,
            lanes=kind.columns,
            copies=copies,
            stage_row=columns,
            stage_copy=rows * columns,
            stage_channel=copies * rows * columns,
            staging=MatrixCopy(
                copier(x.dtype, kind.sums), x.strides[2], x.strides[3] * width.stride, columns
            ),
            padding=Number.of(float("-inf") if problem.pooling == "max" else 0, kind.sums),
            epilogue=for_tile(epilogue, kind.sums, out=ADJACENT, **addends),
            tile=kind.spec,
        )
        scratch = WorkerScratch()
        operands = PlanarOperands(
            x=x,
            weight=weight,
            bias=bias,
            residual=residual,
            out=out,
            rows=scratch.table(box_rows * ceil_div(box_columns, kind.columns), Row),
            depth=scratch.table(problem.group_channels * height.kernel, Offsets),
            stage=scratch.array(problem.group_channels * job.stage_channel, kind.sums),
        )
        draft.run(spec("conv.planar", kind.sums), job, operands, tasks=boxes.count, cycles=scheme.cycles)
    reason = "too few channels a group to be worth a reorder: neighbouring pixels take the lanes"
    draft.choose("pool.planar" if problem.pooling else "conv.planar", reason)
    draft.note(problem.paths("the padded path, which reads padding staged beside the image"))
    draft.note(f"tile: {kind}; {boxes.count} tasks of {box_rows} x {box_columns} pixels")
