"""Depthwise convolution that slides along a row, loading each input once for all the outputs that see it."""

from dataclasses import dataclass

from shapes.conv.boxes import Boxes, best_boxes, sliced
from shapes.conv.direct import layout_cycles, trading_cycles
from shapes.conv.geometry import Window
from shapes.conv.job import WindowJob, window_job
from shapes.conv.operands import pack_weight, prepare, reads_in_place
from shapes.conv.problem import Problem
from shapes.integers import ceil_div, even_chunk
from shapes.plan import Draft, spec
from shapes.target import BLOCK, Target
from shapes.tiling import TileKind, lanewise_tile

_MOST_TAPS = 7
_MOST_PIXELS = 4096
# Zen 3, in cycles.
_TILE_CYCLES = 12
_ROW_CYCLES = 30


@dataclass(frozen=True)
class DepthwiseJob:
    window: WindowJob
    height: Window
    width: Window


@dataclass(frozen=True)
class Scheme:
    kind: TileKind
    outputs: int
    lanes: int
    boxes: Boxes
    cycles: float


def best_scheme(problem: Problem, target: Target) -> Scheme | None:
    """None unless each channel has one filter, whose windows overlap along a row."""
    width, stored = problem.width, problem.out.dtype
    if problem.pooling or (problem.group_channels, problem.group_filters) != (1, 1):
        return None
    if width.dilation > 1 or not width.stride < width.kernel <= _MOST_TAPS or width.stride > 2:
        return None
    kind = lanewise_tile(target, "grouped", stored, stored)
    # Eight registers of sums keep both units busy. Whole cache lines are better, if the taps still fit.
    if width.kernel <= 3 and kind.columns > kind.register_lanes:
        outputs, lanes = 4, kind.columns
    else:
        outputs = min((8, 7), key=lambda count: ceil_div(width.outputs, count) * (count + 1))
        lanes = kind.register_lanes
    tiles = ceil_div(width.outputs, outputs) * BLOCK // lanes
    row = tiles * (problem.taps * outputs * lanes / kind.register_lanes / 2 + _TILE_CYCLES) + _ROW_CYCLES
    total = problem.images * problem.height.outputs * ceil_div(problem.filters, BLOCK) * row
    most_pixels = even_chunk(problem.pixels, min(_MOST_PIXELS, target.l2_bytes // 128))

    def cycles(boxes: Boxes) -> float:
        return (
            total * (1 + 0.2 * (boxes.columns.parts - 1) * outputs / width.outputs)
            + 100 * boxes.count
            + trading_cycles(problem, boxes, target)
        )

    boxes, _ = best_boxes(problem.out.shape, 2 * most_pixels, BLOCK, BLOCK, cycles)
    return Scheme(
        kind, outputs, lanes, boxes, cycles(boxes) + layout_cycles(problem, reads_in_place(problem, kind))
    )


def emit_depthwise(draft: Draft, problem: Problem, scheme: Scheme) -> None:
    kind, width = scheme.kind, problem.width
    boxes = sliced([scheme.boxes], draft.target.cores, scheme.cycles, problem.x, 0)
    problem = prepare(draft, problem, kind.a, reads_in_place(problem, kind))
    assert problem.weight is not None
    (packed,) = draft.pack(problem.weight, lambda once, weight: (pack_weight(once, weight, kind),))
    job, worker_bytes = window_job(problem, draft.target, kind, boxes, packed)
    draft.run(
        "convolution",
        spec(
            "depthwise",
            kind.stored,
            scheme.lanes,
            scheme.outputs,
            width.kernel,
            width.stride,
            problem.x.strides[3] == BLOCK,
        ),
        DepthwiseJob(job, problem.height, width),
        tasks=boxes.count,
        cycles=scheme.cycles,
        worker_bytes=worker_bytes,
        **problem.operands(packed),
    )
    draft.choose("conv.depthwise", f"{scheme.outputs} outputs of a row share the inputs that they load")
    draft.note(problem.paths("skips the taps outside"))
    draft.note(str(boxes))
