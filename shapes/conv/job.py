"""The job that the bodies with channels in the lanes read."""

from dataclasses import dataclass, replace

from shapes import dtypes
from shapes.axes import Axis, axes_of
from shapes.conv.boxes import Boxes
from shapes.conv.geometry import Band
from shapes.conv.operands import (
    FEW_CHANNELS,
    weight_steps,
    writes_in_place,
)
from shapes.conv.problem import Problem
from shapes.integers import ceil_div, even_chunk, round_up
from shapes.plan import LINE_BYTES, Spec
from shapes.reorder import MatrixSteps, matrix_copy
from shapes.target import BLOCK, Target
from shapes.tiling import (
    ROW_BYTES,
    Columns,
    Epilogue,
    TileKind,
    make_epilogue,
)
from shapes.view import View

CHANNELS_INNERMOST, TAPS_INNERMOST, BLOCKS_INNERMOST = range(3)
REGION_BYTES = 64

# Zen 3: the fewest channels, and the fewest filters to share the copy.
_GATHER_CHANNELS, _GATHER_FILTERS = 128, 64


@dataclass(frozen=True)
class Slide:
    """One spatial axis. `output` holds the steps from one output to the next."""

    bands: tuple[Band, ...]
    output: Axis
    x_origin: int
    x_tap: int
    weight_tap: int


@dataclass(frozen=True)
class Delivery:
    """For a result whose channels are not adjacent: each pass is staged, then transposed into place."""

    copy: Spec | None = None
    steps: MatrixSteps = MatrixSteps()
    image_step: int = 0
    row_step: int = 0
    joins_rows: bool = False


@dataclass(frozen=True)
class Results:
    """Where the outputs of a box go."""

    boxes: Boxes
    image: Axis
    stored_filters: int
    """More than the filters if the result has spare lanes to clear."""
    epilogue: Epilogue
    delivery: Delivery


@dataclass(frozen=True)
class Gather:
    """A 1 x 1 layer of many passes first copies its box to scratch, each pixel's channels together.

    In place, a tile reads a few lines from each of many planes, and a stride leaves cache sets unused.
    """

    blocks: int = 0
    source_block: int = 0
    pixel_step: int = 0
    at: int = 0


@dataclass(frozen=True)
class WindowJob:
    results: Results
    gather: Gather
    height: Slide
    width: Slide
    group_channels: int
    group_filters: int
    passes_span_groups: bool
    pass_filters: int
    channel_chunk: int
    order: int
    x_block: int
    x_lane: int
    x_item_bytes: int
    weight_pass: int
    weight_block: int
    weight_channel: int
    weight_filter: int
    weight_item_bytes: int
    tile_rows: int
    tile: Spec
    last_tile: Spec
    averages: bool
    regions_at: int
    partial_at: int
    stage_at: int


def taps_innermost(problem: Problem) -> bool:
    return problem.group_channels <= min(FEW_CHANNELS, problem.width.kernel)


def channel_chunk(problem: Problem, target: Target) -> int:
    """A chunk of one pass's weights should about fit L1 while the tiles of a box use it."""
    in_l1 = target.l1_bytes // (problem.taps * BLOCK * 4) + BLOCK // 2
    return even_chunk(problem.group_channels, in_l1, BLOCK)


def _output_axes(problem: Problem, boxes: Boxes, stage_filters: int) -> tuple[list[Axis], Columns, Delivery]:
    out = problem.out
    axes = axes_of(out.shape, bias=problem.bias, residual=problem.residual, out=out)
    del axes[1]
    strides = problem.x.strides[0], *problem.x.strides[2:]
    turns = 1, problem.height.stride, problem.width.stride
    axes = [replace(axis, x=step * turn) for axis, step, turn in zip(axes, strides, turns, strict=True)]
    if writes_in_place(out):
        return axes, Columns(True, 1, out.strides[1] if out.blocked else BLOCK), Delivery()
    joins_rows = boxes.columns.parts == 1 and (out.shape[3] == 1 or axes[1].out == out.shape[3] * axes[2].out)
    pixel_step = axes[1].out if out.shape[3] == 1 else axes[2].out
    steps = MatrixSteps(1, stage_filters, out.strides[1], pixel_step)
    delivery = Delivery(matrix_copy(out.dtype, out.dtype), steps, axes[0].out, axes[1].out, joins_rows)
    return axes, Columns(True, 1, BLOCK), delivery


def window_job(
    problem: Problem, target: Target, kind: TileKind, boxes: Boxes, packed: View | None
) -> tuple[WindowJob, int]:
    """The job for a prepared problem, and the scratch that a worker needs."""
    x, out, dot = problem.x, problem.out, kind.product == "dot"
    (image, *outputs), out_columns, delivery = _output_axes(problem, boxes, kind.columns)
    bias, residual = replace(Columns.along(problem.bias, 1), by_row=False), Columns.along(problem.residual, 1)
    epilogue = make_epilogue(out.dtype, out_columns, bias, residual, problem.activation)
    weight_pass, weight_block, weight_channel, *weight_taps = weight_steps(packed)
    height, width = (
        Slide(window.bands(problem.count_padding), output, -window.before * step, window.dilation * step, tap)
        for window, output, step, tap in zip(
            (problem.height, problem.width), outputs, x.strides[2:], weight_taps, strict=True
        )
    )
    depth = problem.group_channels
    chunk = depth if dot else channel_chunk(problem, target)
    order = TAPS_INNERMOST if taps_innermost(problem) else CHANNELS_INNERMOST
    regions_at = round_up(boxes.pixels * ROW_BYTES, LINE_BYTES)
    regions = min(boxes.pixels, len(height.bands) * len(width.bands))
    partial_at = regions_at + round_up(regions * REGION_BYTES, LINE_BYTES)
    sums_bytes = round_up(boxes.pixels * kind.columns * dtypes.ITEM_BYTES[kind.dtype], LINE_BYTES)
    cuts_groups = kind.product == "outer" and problem.groups > 1
    x_block, gather, end = x.strides[1] * (1 if x.blocked else BLOCK), Gather(), partial_at + 2 * sums_bytes
    if (
        x.blocked
        and problem.is_pointwise
        and depth >= _GATHER_CHANNELS
        and problem.filters >= _GATHER_FILTERS
        and problem.groups == 1
    ):
        blocks = ceil_div(depth, BLOCK)
        gather, x_block = Gather(blocks, x_block, (blocks | 1) * BLOCK, end), BLOCK
        end += boxes.pixels * gather.pixel_step * x.item_bytes
    job = WindowJob(
        Results(boxes, image, round_up(problem.filters, BLOCK if out.blocked else 1), epilogue, delivery),
        gather,
        height,
        width,
        depth,
        problem.group_filters,
        passes_span_groups=not cuts_groups,
        pass_filters=kind.columns,
        channel_chunk=max(chunk, 1),
        order=BLOCKS_INNERMOST if dot else order,
        x_block=x_block,
        x_lane=1 if x.blocked else x.strides[1],
        x_item_bytes=x.item_bytes,
        weight_pass=weight_pass,
        weight_block=weight_block,
        weight_channel=weight_channel,
        weight_filter=weight_pass if dot else 1,
        weight_item_bytes=packed.item_bytes if packed else 0,
        tile_rows=kind.shape.rows,
        tile=kind.spec if problem.filters > kind.columns else kind.for_last_pass(problem.filters).spec,
        last_tile=kind.for_last_pass(problem.filters).spec,
        averages=problem.pooling == "sum",
        regions_at=regions_at,
        partial_at=partial_at,
        stage_at=partial_at + sums_bytes,
    )
    return job, end
