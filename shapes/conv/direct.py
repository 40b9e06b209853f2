"""Direct convolution and pooling with channels in the lanes, on NCHW16c or channels-last data.

The result is cut into regions whose pixels all have the same taps inside the image. The interior is one,
and runs every tap; each border region runs the same tile over fewer taps. Nothing is ever padded.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache

from shapes import dtypes
from shapes.conv.boxes import Boxes, best_boxes, sliced
from shapes.conv.geometry import Window
from shapes.conv.job import window_job
from shapes.conv.operands import (
    FEW_CHANNELS,
    pack_in_bursts,
    pack_weight,
    prepare,
    reads_in_place,
    writes_in_place,
)
from shapes.conv.problem import Problem
from shapes.integers import ceil_div, round_up
from shapes.plan import Draft, spec
from shapes.sharing import BLOCKING_CORES, task_count
from shapes.target import BLOCK, Target
from shapes.tiling import (
    DOT_COLUMNS,
    TileKind,
    dot_tile,
    lanewise_tile,
    outer_tile,
    tile_rows_cost,
)

# Zen 3, in cycles.
_REORDER_CYCLES = 0.45
_PACK_CYCLES = 0.9
_STORE_CYCLES = 5
_STRIP_CYCLES = 90
_L3_BYTES_PER_CYCLE = 16
_MOST_PIXELS = 1024


@dataclass(frozen=True)
class Scheme:
    """One way to run a problem directly, and its cost."""

    kernel: str
    reason: str
    kind: TileKind
    boxes: Boxes
    cycles: float


def _kinds(problem: Problem, target: Target) -> list[tuple[str, str, TileKind]]:
    stored, share, hop = problem.out.dtype, problem.group_filters, problem.group_channels
    source = stored if problem.x.dtype == stored else dtypes.working(stored)
    if problem.pooling:
        reason = "each lane pools its own channel"
        return [
            ("pool.blocked", reason, lanewise_tile(target, problem.pooling, source, stored, problem.taps))
        ]
    dense = outer_tile(target, stored)
    if problem.groups > 1:
        if hop in (1, 2, 4, 8) and share in (1, 2, 4, 8) and hop <= share:
            kind = replace(lanewise_tile(target, "grouped", source, stored), share=share, hop=hop)
            name = "conv.depthwise" if hop == 1 else "conv.narrow_groups"
            return [(name, f"{BLOCK // share} groups share a vector, each reading its own channels", kind)]
        vectors = max(v for v in range(1, dense.shape.vectors + 1) if v == 1 or share % (v * BLOCK) == 0)
        return [
            (
                "conv.groups",
                "each pass of filters stays inside one group",
                outer_tile(target, stored, vectors),
            )
        ]
    dense = outer_tile(target, stored, min(dense.shape.vectors, ceil_div(problem.filters, BLOCK)))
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
        dot = dot_tile(target, source, dense.dtype, stored, problem.pixels, problem.filters)
        kinds.append(("conv.few_filters", "too few filters to fill a vector: channels take the lanes", dot))
    return kinds


@lru_cache(maxsize=64)
def _pieces(window: Window, chunk: int) -> Counter[tuple[int, int]]:
    """How many pieces of each (outputs, taps) the boxes cut the bands of an axis into."""
    pieces: Counter[tuple[int, int]] = Counter()
    for band in window.bands():
        head = min(round_up(band.start, chunk), band.stop) - band.start
        whole, tail = divmod(band.stop - band.start - head, chunk)
        for outputs, count in ((head, 1), (chunk, whole), (tail, 1)):
            # Rounding keeps the kinds few when a large kernel has hundreds of bands.
            pieces[outputs, round_up(band.taps, ceil_div(window.kernel, 8))] += count * (outputs > 0)
    return +pieces


def _passes(problem: Problem, kind: TileKind) -> float:
    """Passes of the full tile's width that the filters take."""
    if kind.product == "outer" and problem.groups > 1 and problem.group_filters % kind.columns:
        return problem.groups * (problem.group_filters // kind.columns + 1.3)
    return kind.covered(problem.filters) / kind.columns


def _step_cycles(kind: TileKind, target: Target) -> float:
    """One row of the tile at one step of the depth."""
    lanes = BLOCK * kind.shape.vectors if kind.product == "dot" else kind.columns
    return lanes / target.products_per_cycle(kind.dtype) * (1.0 if kind.product == "outer" else 1.3)


def _scheme(problem: Problem, target: Target, kernel: str, reason: str, kind: TileKind) -> Scheme:
    depth = ceil_div(problem.channels, BLOCK) if kind.product == "dot" else problem.group_channels
    passes, step = _passes(problem, kind), _step_cycles(kind, target)
    item_bytes = dtypes.ITEM_BYTES[kind.dtype]
    weight_bytes = problem.filters * problem.group_channels * problem.taps * item_bytes
    per_pixel = _STORE_CYCLES * kind.shape.vectors

    def cycles(boxes: Boxes) -> float:
        total = 0.0
        for (rows, row_taps), row_count in _pieces(problem.height, boxes.rows.chunk).items():
            for (columns, column_taps), column_count in _pieces(problem.width, boxes.columns.chunk).items():
                strip = tile_rows_cost(boxes.images.chunk * rows * columns, kind)
                strip *= row_taps * column_taps * depth * step + per_pixel
                total += row_count * column_count * (strip + _STRIP_CYCLES)
        rereads = weight_bytes * boxes.places / _L3_BYTES_PER_CYCLE / 4
        return (
            total * passes * boxes.images.parts
            + rereads
            + 200 * boxes.count
            + trading_cycles(problem, boxes, target)
        )

    # Every pass of a group reads the box's input again, so that must stay in L2, which another
    # thread on the core may share.
    strides = min(problem.height.stride, problem.height.kernel) * min(
        problem.width.stride, problem.width.kernel
    )
    pixel_bytes = round_up(problem.group_channels or 1, BLOCK) * item_bytes * strides
    most_pixels = min(max(target.l2_bytes // 4 // pixel_bytes, target.l2_bytes // 8192, 1), _MOST_PIXELS)
    boxes, total = best_boxes(problem.out.shape, most_pixels, problem.filters, kind.columns, cycles)
    total += layout_cycles(problem, reads_in_place(problem, kind))
    return Scheme(kernel, reason, kind, boxes, total)


def trading_cycles(problem: Problem, boxes: Boxes, target: Target) -> float:
    """Layers that share out their pixels alike find their input in the cache of the core that needs it."""
    traded_bytes = (problem.x.size + problem.out.size) * problem.out.item_bytes
    trades = boxes.places < BLOCKING_CORES and traded_bytes > 2 * target.l2_bytes
    return trades * traded_bytes / (2 * _L3_BYTES_PER_CYCLE)


def layout_cycles(problem: Problem, in_place: bool) -> float:
    """The cost of getting channels into the lanes and out again."""
    copied = 0 if in_place else replace(problem.x, blocked=True).storage().size
    copied += 0 if writes_in_place(problem.out) else problem.pixels * max(problem.filters, 4)
    packed = problem.weight.size if problem.weight and not problem.weight.constant else 0
    return copied * _REORDER_CYCLES + packed * _PACK_CYCLES


def best_scheme(problem: Problem, target: Target) -> Scheme:
    return min((_scheme(problem, target, *kind) for kind in _kinds(problem, target)), key=lambda s: s.cycles)


def _tasks(problem: Problem, scheme: Scheme, cores: int) -> Boxes:
    boxes, kind = scheme.boxes, scheme.kind
    # A worker prepares a place once for all its filters, so cutting those costs little.
    filters = boxes.filters.finer(task_count(scheme.cycles, cores), boxes.places, kind.columns)
    # With many cores, slices of all the filters spare each core from reading the others' input.
    choices = [replace(boxes, filters=filters), *[boxes] * (cores > BLOCKING_CORES)]
    weight_bytes = problem.channels * problem.taps * dtypes.ITEM_BYTES[kind.dtype] * (problem.groups == 1)
    return sliced(choices, cores, scheme.cycles, problem.x, weight_bytes)


def _describe(draft: Draft, problem: Problem, kind: TileKind, boxes: Boxes) -> None:
    draft.note(problem.paths("skips the taps outside"))
    whole, rest = divmod(problem.filters, kind.columns)
    passes = [f"{whole} of {kind.columns}"] * (whole > 0) + [f"1 of {rest}"] * (rest > 0)
    draft.note(f"tile: {kind.shape}, shorter for leftover outputs; filter passes: {' + '.join(passes)}")
    draft.note(str(boxes))


def emit_direct(draft: Draft, problem: Problem, scheme: Scheme) -> None:
    kind, boxes = scheme.kind, _tasks(problem, scheme, draft.target.cores)
    problem = prepare(draft, problem, kind.a, reads_in_place(problem, kind))
    packed = None
    if problem.weight:
        # This order is slower to pack, so it is for weights that are packed once.
        in_bursts = (
            kind.is_dense and problem.weight.constant and problem.taps > 1 and problem.group_channels >= BLOCK
        )
        pack = pack_in_bursts if in_bursts else pack_weight
        (packed,) = draft.pack(problem.weight, lambda once, weight: (pack(once, weight, kind),))
    job, worker_bytes = window_job(problem, draft.target, kind, boxes, packed)
    draft.run(
        "convolution",
        spec("window"),
        job,
        tasks=boxes.count,
        cycles=scheme.cycles,
        worker_bytes=worker_bytes,
        **problem.operands(packed),
    )
    draft.over_residual = True
    draft.choose(scheme.kernel, scheme.reason)
    _describe(draft, problem, kind, boxes)
