"""Direct convolution and pooling with channels in the lanes, on NCHW16c or channels-last data.

The result is cut into regions whose pixels all have the same taps inside the image. The interior is one,
and runs every tap; each border region runs the same tile over fewer taps. Nothing is ever padded.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from math import prod

from shapes import dtypes
from shapes.conv.boxes import Boxes, best_boxes, sliced
from shapes.conv.direct_job import direct_job, direct_operands
from shapes.conv.geometry import Window
from shapes.conv.operands import FEW_CHANNELS, packed_weight, prepare, reads_in_place, writes_in_place
from shapes.conv.problem import Problem
from shapes.costs import Costs
from shapes.integers import ceil_div, round_up
from shapes.operands import WorkerScratch
from shapes.plan import Draft, spec
from shapes.sharing import BLOCKING_CORES, task_count
from shapes.target import BLOCK, Target
from shapes.tile.kind import DOT_COLUMNS, TileKind, byte_tile, dot_tile, lanewise_tile, outer_tile

_MOST_PIXELS = 1024
_PRODUCT_CYCLES = {"outer": 1.0, "quads": 0.25, "words": 0.5, "matrices": 0.08}
"""Relative to a multiply-add of floats."""


@dataclass(frozen=True)
class Scheme:
    """One way to run a problem directly, and its cost."""

    kernel: str
    reason: str
    kind: TileKind
    boxes: Boxes
    cycles: float


def _kinds(problem: Problem, target: Target) -> list[tuple[str, str, TileKind]]:
    types, share, hop = problem.types, problem.group_filters, problem.group_channels
    source = problem.lanewise_dtype
    if problem.pooling:
        kind = lanewise_tile(target, problem.pooling, source, types, problem.taps)
        return [("pool.direct", "each lane pools its own channel", kind)]
    if problem.is_in_quads:
        kind = byte_tile(target, problem.filters, problem.x.dtype, in_matrices=problem.in_matrices)
        return [("conv.quads", "bytes are multiplied into exact 32-bit sums", kind)]
    widest = target.tile_for(types.sums).vectors
    if problem.groups > 1:
        if hop in (1, 2, 4, 8) and share in (1, 2, 4, 8) and hop <= share:
            kind = replace(lanewise_tile(target, "grouped", source, types), share=share, hop=hop)
            reason = f"{BLOCK // share} groups share a vector, each reading its own channels"
            return [("conv.narrow_groups", reason, kind)]
        vectors = max(v for v in range(1, widest + 1) if v == 1 or share % (v * BLOCK) == 0)
        return [
            ("conv.groups", "each pass of filters stays inside one group", outer_tile(target, types, vectors))
        ]
    dense = outer_tile(target, types, min(widest, ceil_div(problem.filters, BLOCK)))
    if problem.channels <= FEW_CHANNELS:
        return [
            ("conv.few_channels", f"reads the {problem.channels} input channels as they lie, unpadded", dense)
        ]
    if problem.is_pointwise:
        kinds = [
            ("conv.pointwise", "a 1 x 1 kernel has no border: it is one product over the channels", dense)
        ]
    else:
        kinds = [("conv.direct", "a register tile of outputs x filters sums over channels and taps", dense)]
    if problem.filters <= DOT_COLUMNS:
        dot = dot_tile(target, types, a=source, b=types.sums, rows=problem.pixels, columns=problem.filters)
        kinds.append(("conv.few_filters", "too few filters to fill a vector: channels take the lanes", dot))
    return kinds


@lru_cache(maxsize=64)
def _pieces(window: Window, chunk: int) -> list[tuple[int, int, int]]:
    """The (outputs, taps, count) of the pieces that the boxes cut the bands of an axis into."""
    pieces: Counter[tuple[int, int]] = Counter()
    for band in window.bands():
        head = min(round_up(band.start, chunk), band.stop) - band.start
        whole, tail = divmod(band.stop - band.start - head, chunk)
        for length, count in ((head, 1), (chunk, whole), (tail, 1)):
            # Rounding keeps the kinds few when a large kernel has hundreds of bands.
            taps = round_up(band.taps, ceil_div(window.live_taps, 8))
            pieces[ceil_div(length, window.spacing), taps] += count * (length > 0)
    return [(*piece, count) for piece, count in pieces.items() if count]


def _passes(problem: Problem, kind: TileKind) -> float:
    """Passes of the full tile's width that the filters take."""
    if kind.product == "outer" and problem.groups > 1 and problem.group_filters % kind.columns:
        return problem.groups * (problem.group_filters // kind.columns + 1.3)
    return kind.covered(problem.filters) / kind.columns


def _position_cycles(kind: TileKind, target: Target) -> float:
    """One row of the tile at one position of the depth."""
    lanes = BLOCK * kind.shape.vectors if kind.product == "dot" else kind.columns
    return lanes / target.products_per_cycle(kind.sums) * _PRODUCT_CYCLES.get(kind.product, 1.3)


def _scheme(problem: Problem, target: Target, kernel: str, reason: str, kind: TileKind) -> Scheme:
    depth = ceil_div(problem.channels, BLOCK) if kind.product == "dot" else problem.group_channels
    costs = target.costs
    passes, position = _passes(problem, kind), _position_cycles(kind, target)
    item_bytes = 1 if problem.is_in_quads else dtypes.ITEM_BYTES[kind.sums]
    weight_bytes = problem.filters * problem.group_channels * problem.taps * item_bytes
    per_pixel = costs.stored_vector * kind.shape.vectors

    def cycles(boxes: Boxes) -> float:
        images, *chunks = boxes.chunks
        total = 0.0
        for piece in product(*map(_pieces, problem.windows, chunks)):
            outputs, taps, count = map(prod, zip(*piece, strict=True))
            strip = kind.rows_cost(images * outputs, costs) * (taps * depth * position + per_pixel)
            total += count * (strip + costs.direct_strip)
        rereads = weight_bytes * boxes.places / costs.reread_bytes_per_cycle / 4
        total *= passes * boxes.splits[0].parts
        return total + rereads + costs.direct_box * boxes.count + trading_cycles(problem, boxes, target)

    # Every pass of a group reads the box's input again, so that must stay in L2, which another
    # thread on the core may share.
    strides = prod(min(window.stride, window.kernel) for window in problem.windows)
    x_bytes = problem.x.item_bytes if problem.is_in_quads else item_bytes
    pixel_bytes = round_up(problem.group_channels or 1, BLOCK) * x_bytes * strides
    most_pixels = min(max(target.l2_bytes // 4 // pixel_bytes, target.l2_bytes // 8192, 1), _MOST_PIXELS)
    most_pixels = min(most_pixels * problem.spacing, _MOST_PIXELS * min(problem.spacing, 2))
    boxes, total = best_boxes(
        problem.out.shape,
        cycles,
        most_pixels=most_pixels,
        most_filters=problem.filters,
        filter_unit=kind.columns,
    )
    total += layout_cycles(problem, costs, reads_in_place(problem, kind))
    return Scheme(kernel, reason, kind, boxes, total)


def trading_cycles(problem: Problem, boxes: Boxes, target: Target) -> float:
    """Layers that share out their pixels alike find their input in the cache of the core that needs it."""
    traded_bytes = (problem.x.size + problem.out.size) * problem.out.item_bytes
    trades = boxes.places < BLOCKING_CORES and traded_bytes > 2 * target.l2_bytes
    return trades * traded_bytes / (2 * target.costs.reread_bytes_per_cycle)


def layout_cycles(problem: Problem, costs: Costs, in_place: bool) -> float:
    """The cost of getting channels into the lanes and out again."""
    copied = 0 if in_place else replace(problem.x, blocked=True).storage().size
    copied += 0 if writes_in_place(problem.out) else problem.pixels * max(problem.filters, 4)
    packed = problem.weight.size if problem.weight and not problem.weight.constant else 0
    return copied * costs.reordered_element + packed * costs.packed_weight


def _tasks(problem: Problem, scheme: Scheme, target: Target) -> Boxes:
    boxes, kind = scheme.boxes, scheme.kind
    # A worker prepares a place once for all its filters, so cutting those costs little.
    filters = boxes.filters.finer(task_count(scheme.cycles, target), boxes.places, kind.columns)
    # With many cores, slices of all the filters spare each core from reading the others' input.
    choices = [replace(boxes, filters=filters), *[boxes] * (target.cores > BLOCKING_CORES)]
    weight_bytes = problem.channels * problem.taps * dtypes.ITEM_BYTES[kind.sums] * (problem.groups == 1)
    return sliced(choices, target, scheme.cycles, x=problem.x, weight_bytes=weight_bytes)


@lru_cache(maxsize=256)
def best_scheme(typical: Problem, target: Target) -> Scheme:
    best = min((_scheme(typical, target, *kind) for kind in _kinds(typical, target)), key=lambda s: s.cycles)
    return replace(best, boxes=_tasks(typical, best, target))


def emit_direct(draft: Draft, problem: Problem, scheme: Scheme) -> None:
    kind, boxes = scheme.kind, scheme.boxes.fitted(problem.out.shape)
    draft.allow_overwriting(problem.epilogue.residual)
    problem = prepare(draft, problem, kind.a, reads_in_place(problem, kind))
    weight = packed_weight(draft, problem, kind)
    job = direct_job(problem, draft.target, kind, boxes, weight)
    operands = direct_operands(problem, job, weight, WorkerScratch())
    draft.run(spec("conv.direct"), job, operands, tasks=boxes.count, cycles=scheme.cycles)
    whole, rest = divmod(problem.filters, kind.columns)
    passes = [f"{whole} of {kind.columns}"] * (whole > 0) + [f"1 of {rest}"] * (rest > 0)
    draft.choose(scheme.kernel, scheme.reason)
    draft.note(problem.paths())
    draft.note(f"{job.passes}; filter passes: {' + '.join(passes)}")
    draft.note(str(boxes))
