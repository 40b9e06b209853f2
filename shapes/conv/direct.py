"""Direct convolution and pooling with channels in the lanes, on NCHW16c or channels-last data.

The result is cut into regions whose pixels all have the same taps inside the image. The interior is one,
and runs every tap; each border region runs the same tile over fewer taps. Nothing is ever padded.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache

from shapes import dtypes
from shapes.axes import Axis, axes_of
from shapes.conv.boxes import Boxes, best_boxes
from shapes.conv.geometry import Band, Window
from shapes.conv.problem import Problem
from shapes.elementwise.loops import contiguous
from shapes.integers import ceil_div, even_chunk, round_up
from shapes.plan import LINE_BYTES, Draft, Spec, spec
from shapes.reorder import MatrixSteps, blocked_copy, matrix_copy, pack_panels
from shapes.target import BLOCK, Target
from shapes.tiling import (
    DOT_COLUMNS,
    ROW_BYTES,
    Columns,
    Epilogue,
    TileKind,
    dot_tile,
    lanewise_tile,
    make_epilogue,
    outer_tile,
    tile_rows_cost,
)
from shapes.view import View

CHANNELS_INNERMOST, TAPS_INNERMOST, BLOCKS_INNERMOST = range(3)
REGION_BYTES = 56

# Zen 3, in cycles.
REORDER_CYCLES = 0.45
_PACK_CYCLES = 0.9
_STORE_CYCLES = 5
_STRIP_CYCLES = 90
_L3_BYTES_PER_CYCLE = 16
_MOST_PIXELS = 1024
_FEW_CHANNELS = 4
_MOST_UNROLLED = 7
_GATHER_FROM = 128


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


@dataclass(frozen=True)
class Scheme:
    """One way to run a problem directly, and its cost."""

    kernel: str
    reason: str
    kind: TileKind
    boxes: Boxes
    cycles: float


def reads_in_place(problem: Problem, kind: TileKind) -> bool:
    x = problem.x
    if x.dtype != kind.a:
        return False
    if kind.product == "outer":
        return x.blocked or x.strides[1] == 1 or problem.channels <= _FEW_CHANNELS
    return x.blocked or (x.strides[1] == 1 and problem.channels % BLOCK == 0)


def writes_in_place(out: View) -> bool:
    return out.blocked or out.strides[1] == 1 or out.shape[1] == 1


def _taps_innermost(problem: Problem) -> bool:
    return problem.group_channels <= min(_FEW_CHANNELS, problem.width.kernel)


def _unrolled_taps(problem: Problem) -> int:
    steps = problem.width.kernel if _taps_innermost(problem) else problem.channels
    return steps if 1 < steps <= _MOST_UNROLLED else 0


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
    if problem.channels <= _FEW_CHANNELS:
        dense = replace(dense, taps=_unrolled_taps(problem))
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
        return total * passes * boxes.images.parts + rereads + 200 * boxes.count

    # Every pass of a group reads the box's input again, so that must stay in L2, which another
    # thread on the core may share.
    strides = min(problem.height.stride, problem.height.kernel) * min(
        problem.width.stride, problem.width.kernel
    )
    pixel_bytes = round_up(problem.group_channels or 1, BLOCK) * item_bytes * strides
    most_pixels = min(max(target.l2_bytes // 4 // pixel_bytes, target.l2_bytes // 8192, 1), _MOST_PIXELS)
    boxes, total = best_boxes(
        problem.out.shape, most_pixels, problem.filters, kind.columns, target.cores, cycles
    )
    total += layout_cycles(problem, reads_in_place(problem, kind))
    return Scheme(kernel, reason, kind, boxes, total)


def layout_cycles(problem: Problem, in_place: bool) -> float:
    """The cost of getting channels into the lanes and out again."""
    copied = 0 if in_place else replace(problem.x, blocked=True).storage().size
    copied += 0 if writes_in_place(problem.out) else problem.pixels * max(problem.filters, 4)
    packed = problem.weight.size if problem.weight and not problem.weight.constant else 0
    return copied * REORDER_CYCLES + packed * _PACK_CYCLES


def best_scheme(problem: Problem, target: Target) -> Scheme:
    return min((_scheme(problem, target, *kind) for kind in _kinds(problem, target)), key=lambda s: s.cycles)


def _with_channels_adjacent(draft: Draft, addend: View | None) -> View | None:
    if addend is None or addend.blocked or addend.strides[1] in (0, 1):
        return addend
    own = addend.without_repeats()
    if own.size == own.shape[1]:
        return contiguous(draft, own, own.dtype).broadcast_to(addend.shape)
    return blocked_copy(draft, own, own.dtype).broadcast_to(addend.shape)


def prepare(draft: Draft, problem: Problem, source_dtype: str, in_place: bool) -> Problem:
    """The problem with copies of those operands that a tile cannot read as they lie."""
    if not in_place:
        x = problem.x
        if x.blocked:
            stored = contiguous(draft, x.storage(), source_dtype)
            x = replace(stored, shape=x.shape, strides=stored.strides[:4], blocked=True)
        else:
            x = blocked_copy(draft, x, source_dtype)
            draft.note("x is copied to NCHW16c first; a Blocked input would skip that")
        problem = replace(problem, x=x)
    bias, residual = (_with_channels_adjacent(draft, view) for view in (problem.bias, problem.residual))
    return replace(problem, bias=bias, residual=residual)


def pack_weight(draft: Draft, weight: View, kind: TileKind) -> View:
    """[pass][channel][kh][kw][filters of the pass]; for the dot product, blocked like the input."""
    if kind.product == "dot":
        return blocked_copy(draft, weight, kind.b)
    return pack_panels(draft, weight.permuted((1, 2, 3, 0)), kind.columns, kind.b)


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
    weight_pass, weight_channel, *weight_taps = packed.strides[:4] if packed else (0, 0, 0, 0)
    height, width = (
        Slide(window.bands(problem.count_padding), output, -window.before * step, window.dilation * step, tap)
        for window, output, step, tap in zip(
            (problem.height, problem.width), outputs, x.strides[2:], weight_taps, strict=True
        )
    )
    depth = problem.group_channels
    # A chunk of one pass's weights should stay in L1 while the tiles of a box use it.
    in_l1 = target.l1_bytes // 2 // (problem.taps * BLOCK * 4) + BLOCK // 2
    chunk = depth if dot else even_chunk(depth, in_l1, BLOCK)
    order = TAPS_INNERMOST if _taps_innermost(problem) else CHANNELS_INNERMOST
    regions_at = round_up(boxes.pixels * ROW_BYTES, LINE_BYTES)
    regions = min(boxes.pixels, len(height.bands) * len(width.bands))
    partial_at = regions_at + round_up(regions * REGION_BYTES, LINE_BYTES)
    sums_bytes = round_up(boxes.pixels * kind.columns * dtypes.ITEM_BYTES[kind.dtype], LINE_BYTES)
    cuts_groups = kind.product == "outer" and problem.groups > 1
    x_block, gather, end = x.strides[1] * (1 if x.blocked else BLOCK), Gather(), partial_at + 2 * sums_bytes
    if (
        x.blocked
        and problem.is_pointwise
        and min(depth, boxes.filters.chunk) >= _GATHER_FROM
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


def _describe(draft: Draft, problem: Problem, kind: TileKind, boxes: Boxes) -> None:
    draft.note(problem.paths("skips the taps outside"))
    whole, rest = divmod(problem.filters, kind.columns)
    passes = [f"{whole} of {kind.columns}"] * (whole > 0) + [f"1 of {rest}"] * (rest > 0)
    draft.note(f"tile: {kind.shape}, shorter for leftover outputs; filter passes: {' + '.join(passes)}")
    draft.note(str(boxes))


def emit_direct(draft: Draft, problem: Problem, scheme: Scheme) -> None:
    kind = scheme.kind
    problem = prepare(draft, problem, kind.a, reads_in_place(problem, kind))
    packed = None
    if problem.weight:
        (packed,) = draft.pack(problem.weight, lambda once, weight: (pack_weight(once, weight, kind),))
    job, worker_bytes = window_job(problem, draft.target, kind, scheme.boxes, packed)
    draft.run(
        "convolution",
        spec("window"),
        job,
        tasks=scheme.boxes.count,
        cycles=scheme.cycles,
        worker_bytes=worker_bytes,
        x=problem.x,
        y=packed,
        bias=problem.bias,
        residual=problem.residual,
        out=problem.out,
    )
    draft.choose(scheme.kernel, scheme.reason)
    _describe(draft, problem, kind, scheme.boxes)
