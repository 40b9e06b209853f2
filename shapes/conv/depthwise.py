"""Depthwise convolution that slides along a row, loading each input once for all the outputs that see it."""

from dataclasses import dataclass
from functools import lru_cache

from shapes.conv.boxes import Boxes, best_boxes, sliced
from shapes.conv.direct import layout_cycles, trading_cycles
from shapes.conv.job import conv_job, conv_operands
from shapes.conv.operands import packed_weight, prepare, reads_in_place
from shapes.conv.problem import Problem
from shapes.integers import ceil_div, even_chunk
from shapes.operands import WorkerScratch
from shapes.plan import Draft, spec
from shapes.target import BLOCK, Target
from shapes.tile.epilogue import EpilogueTypes
from shapes.tile.kind import TileKind, lanewise_tile

_MOST_TAPS = 7
_MOST_PIXELS = 4096


@dataclass(frozen=True)
class DepthwiseKind:
    x: str
    types: EpilogueTypes
    lanes: int
    outputs: int
    """Of one row, computed together. `taps` and `stride` are along the row too."""
    taps: int
    stride: int
    adjacent: bool
    """Neighbouring pixels of x are one block apart, as in a Blocked."""
    mapped: bool
    """The border is not of zeros."""


@dataclass(frozen=True)
class Scheme:
    kind: TileKind
    outputs: int
    lanes: int
    boxes: Boxes
    cycles: float


@lru_cache(maxsize=256)
def best_scheme(problem: Problem, target: Target) -> Scheme | None:
    """None unless each channel of a flat image has one filter, whose windows overlap along a row."""
    if problem.pooling or (problem.group_channels, problem.group_filters, len(problem.windows)) != (1, 1, 2):
        return None
    (down, along), costs = problem.windows, target.costs
    if along.dilation > 1 or not along.stride < along.kernel <= _MOST_TAPS or along.stride > 2:
        return None
    kind = lanewise_tile(target, "grouped", problem.lanewise_dtype, problem.types)
    # Eight registers of sums keep both units busy. Whole cache lines are better, if the taps still fit.
    if along.kernel <= 3 and kind.columns > kind.register_lanes:
        outputs, lanes = 4, kind.columns
    else:
        outputs = min((8, 7), key=lambda count: ceil_div(along.outputs, count) * (count + 1))
        lanes = kind.register_lanes
    tiles = ceil_div(along.outputs, outputs) * BLOCK // lanes
    tile = problem.taps * outputs * lanes / kind.register_lanes / 2 + costs.depthwise_tile
    total = (
        problem.images
        * down.outputs
        * ceil_div(problem.filters, BLOCK)
        * (tiles * tile + costs.depthwise_row)
    )
    most_pixels = even_chunk(problem.pixels, min(_MOST_PIXELS, target.l2_bytes // 128))

    def cycles(boxes: Boxes) -> float:
        return (
            total * (1 + 0.2 * (boxes.splits[-1].parts - 1) * outputs / along.outputs)
            + costs.depthwise_box * boxes.count
            + trading_cycles(problem, boxes, target)
        )

    boxes, own = best_boxes(
        problem.out.shape, cycles, most_pixels=2 * most_pixels, most_filters=BLOCK, filter_unit=BLOCK
    )
    own += layout_cycles(problem, costs, reads_in_place(problem, kind))
    return Scheme(kind, outputs, lanes, sliced([boxes], target, own, x=problem.x), own)


def emit_depthwise(draft: Draft, problem: Problem, scheme: Scheme) -> None:
    tile, along = scheme.kind, problem.windows[-1]
    boxes = scheme.boxes.fitted(problem.out.shape)
    problem = prepare(draft, problem, tile.a, reads_in_place(problem, tile))
    weight = packed_weight(draft, problem, tile)
    job = conv_job(problem, boxes, weight)
    kind = DepthwiseKind(
        x=tile.a,
        types=tile.types,
        lanes=scheme.lanes,
        outputs=scheme.outputs,
        taps=along.kernel,
        stride=along.stride,
        adjacent=problem.x.strides[-1] == BLOCK,
        mapped=problem.is_mapped,
    )
    operands = conv_operands(problem, job, weight, WorkerScratch())
    draft.run(spec("conv.depthwise", kind), job, operands, tasks=boxes.count, cycles=scheme.cycles)
    draft.choose("conv.depthwise", f"{scheme.outputs} outputs of a row share the inputs that they load")
    draft.note(problem.paths())
    draft.note(str(boxes))
