"""The job and operands of direct convolution."""

from dataclasses import dataclass
from math import prod
from typing import Annotated

from shapes.conv.boxes import Boxes
from shapes.conv.job import ConvJob, ConvOperands, conv_job, conv_operands
from shapes.conv.operands import FEW_CHANNELS, PackedWeight
from shapes.conv.problem import Problem
from shapes.integers import ceil_div, even_chunk, smaller
from shapes.operands import Inputs, Scratch, WorkerScratch
from shapes.target import BLOCK, Target
from shapes.tile.kind import DOT_COLUMNS, Passes, TileKind, passes_over
from shapes.tile.tables import DepthTable, Offsets, Row, RowTable
from shapes.view import View

CHANNELS_INNERMOST, TAPS_INNERMOST, BLOCKS_INNERMOST = range(3)
"""What a line of the depth runs along."""

# Zen 3: the fewest channels, and the fewest filters to share the copy.
_PACKS_X_FROM_CHANNELS, _PACKS_X_FROM_FILTERS = 128, 64


@dataclass
class Region:
    """The pixels of a box that have the same taps inside the image: its interior, or a part of its border."""

    is_interior: bool
    first: int
    """Its place in the table of rows."""
    pixels: int
    most_pixels: int
    """At least `pixels`, and the same however the box is sliced."""
    weight_offset: int
    divisor: int
    """Of an average."""


@dataclass
class Piece:
    """The outputs of one band that are in a box."""

    band: int
    start: int
    count: int


@dataclass(frozen=True)
class DirectOperands(ConvOperands):
    rows: RowTable
    regions: Annotated[View, Region]
    pieces: Annotated[View, Piece]
    bands: Annotated[View, "int64"]
    """For each region, the number of its band along each axis."""
    interior: DepthTable
    border: DepthTable
    partial: Scratch
    """The sums so far, between chunks of the channels."""
    packed_x: Scratch
    """A 1 x 1 layer of many passes first copies its box here, each pixel's channels together.

    In place, a tile reads a few lines from each of many planes, and a stride leaves cache sets unused."""


@dataclass(frozen=True)
class EndedDirectOperands(DirectOperands):
    sources: Inputs


@dataclass(frozen=True)
class DirectJob(ConvJob):
    passes: Passes
    group_channels: int
    group_filters: int
    passes_span_groups: bool
    """Whether one pass holds the filters of several narrow groups."""
    channel_chunk: int
    """The channels that one call of the tile sums."""
    order: int
    """What a line of the depth runs along: `CHANNELS_INNERMOST` or one of its siblings."""
    in_bursts: bool
    """Whether whole blocks of channels run as bursts."""
    x_channel: int
    """The stride from one channel of a block to the next."""
    weight_block: int
    """This and the next two are the weights' strides to the next block of channels, channel and filter."""
    weight_channel: int
    weight_filter: int
    packed_pixel: int
    """The stride from one pixel of `packed_x` to the next, or 0 if x is not packed."""
    averages: bool
    unsliced_rows: int
    """At least so many. A 1 x 1 layer then adds in one order, whatever its boxes."""


def channel_chunk(problem: Problem, target: Target) -> int:
    """A chunk of one pass's weights should about fit L1 while the tiles of a box use it."""
    in_l1 = target.l1_bytes // (problem.live_taps * BLOCK * (1 if problem.is_in_quads else 4)) + BLOCK // 2
    return even_chunk(problem.group_channels, in_l1, BLOCK)


def _order(problem: Problem, kind: TileKind) -> int:
    if kind.product == "dot":
        return BLOCKS_INNERMOST
    few = problem.group_channels <= min(FEW_CHANNELS, problem.windows[-1].live_taps)
    return TAPS_INNERMOST if few else CHANNELS_INNERMOST


def direct_job(
    problem: Problem,
    target: Target,
    kind: TileKind,
    boxes: Boxes,
    weight: PackedWeight,
    *,
    bursts: bool = True,
) -> DirectJob:
    """For a prepared problem. Without `bursts` it is slower, but takes the unrolled tile for any packing."""
    shared, x, channels = conv_job(problem, boxes, weight), problem.x, problem.group_channels
    is_dot, cuts_groups = kind.product == "dot", kind.product == "outer" and problem.groups > 1
    in_bursts = bursts and kind.is_dense and channels >= BLOCK
    passes = passes_over(
        kind,
        problem.filters,
        shared.epilogue,
        burst_stride=weight.channel if in_bursts else None,
        ragged=cuts_groups and problem.group_filters % kind.columns != 0,
    )
    is_large = channels >= _PACKS_X_FROM_CHANNELS and problem.filters >= _PACKS_X_FROM_FILTERS
    packs_x = (
        x.blocked and problem.is_pointwise and is_large and problem.groups == 1 and not problem.is_in_quads
    )
    takes_all_channels = is_dot or problem.in_matrices
    return DirectJob(
        **vars(shared),
        passes=passes,
        group_channels=channels,
        group_filters=problem.group_filters,
        passes_span_groups=not cuts_groups,
        channel_chunk=channels if takes_all_channels else channel_chunk(problem, target) if bursts else BLOCK,
        order=_order(problem, kind),
        in_bursts=in_bursts,
        x_channel=1 if x.blocked else x.strides[1],
        weight_block=weight.block,
        weight_channel=weight.channel,
        weight_filter=weight.next_pass if is_dot else 1,
        packed_pixel=(ceil_div(channels, BLOCK) | 1) * BLOCK * packs_x,
        averages=problem.pooling == "sum",
        unsliced_rows=problem.pixels if problem.is_pointwise else 0,
    )


def direct_operands(
    problem: Problem, job: DirectJob, weight: PackedWeight, scratch: WorkerScratch
) -> DirectOperands:
    pixels = job.boxes.pixels
    regions = smaller(pixels, prod(len(slide.bands) for slide in job.slides))
    stretches = problem.live_taps * (1 + job.in_bursts * job.channel_chunk // BLOCK)
    if job.order == TAPS_INNERMOST and not problem.is_mapped:
        stretches = problem.live_taps // problem.windows[-1].live_taps * job.group_channels
    operands = DirectOperands(
        rows=scratch.table(pixels, Row),
        regions=scratch.table(regions, Region),
        pieces=scratch.table(sum(len(slide.bands) for slide in job.slides), Piece),
        bands=scratch.array(regions * len(job.slides), "int64"),
        interior=scratch.table(stretches, Offsets),
        border=scratch.table(stretches, Offsets),
        partial=scratch.array(pixels * max(job.pass_filters, DOT_COLUMNS), problem.sums),
        packed_x=scratch.array(pixels * job.packed_pixel, problem.x.dtype),
        **vars(conv_operands(problem, job, weight, scratch)),
    )
    end = problem.epilogue.ended
    return EndedDirectOperands(**vars(operands), sources=end.sources) if end else operands
