"""Winograd's F(4x4, 3x3) and F(2x2, 3x3): 36 or 16 products where direct convolution takes 144 or 36."""

from dataclasses import dataclass, replace

from shapes.axes import Split
from shapes.conv.boxes import Boxes, best_boxes, sliced
from shapes.conv.direct import layout_cycles
from shapes.conv.geometry import Window
from shapes.conv.job import WindowJob, window_job
from shapes.conv.operands import pack_weight, prepare, reads_in_place
from shapes.conv.problem import Problem
from shapes.integers import ceil_div, round_up
from shapes.plan import LINE_BYTES, Draft, Spec, spec
from shapes.sharing import BLOCKING_CORES
from shapes.target import BLOCK, Target
from shapes.tiling import Columns, Epilogue, TileKind, make_epilogue, outer_tile, tile_rows_cost
from shapes.view import Shape, View

SIDES = (4, 2)
"""The outputs along each side of a patch."""
FEWEST_CHANNELS = 16
"""Below this people filter images, and expect exact zeros: "auto" stays direct."""
WHOLE, INPUTS, PRODUCTS, OUTPUTS = range(4)
"""A task does all the work on a slice of a box. Or else there is one box of pixels and three phases, whose
tasks are blocks of channels x slices, points x passes of filters, and passes x slices."""

# Zen 3, in cycles for each point of one block of one patch.
_INPUT_CYCLES = 7
_OUTPUT_CYCLES = 7
_WEIGHT_CYCLES = 10
_STRIP_CYCLES = 60
_L3_BYTES_PER_CYCLE = 12
_MEMORY_BYTES_PER_CYCLE = 6
_MOST_PHASED_PATCHES = 32
_MOST_SHARED_PATCHES = 64
_L3_BYTES = 24 * 2**20


@dataclass(frozen=True)
class Edge:
    size: int
    before: int
    step: int


@dataclass(frozen=True)
class WinogradJob:
    """`direct` has the same boxes. It redoes any whose outputs are not all finite."""

    direct: WindowJob
    redo: Spec
    height: Edge
    width: Edge
    products: Epilogue
    last_tile: Spec
    last_pass_filters: int
    """Whole blocks, since every lane of the products is tested for NaN."""
    box_patches: int
    weights_at: int
    weight_point: int
    weight_pass: int
    input_patch: int
    input_point: int
    product_patch: int
    product_point: int
    inputs_at: int
    products_at: int
    phase: int = WHOLE


@dataclass(frozen=True)
class WeightsJob:
    pass_filters: int
    point_step: int


@dataclass(frozen=True)
class Scheme:
    side: int
    kind: TileKind
    boxes: Boxes
    cycles: float


def obstacle(kernel: Shape, stride: Shape, dilation: Shape, groups: int, dtype: str) -> str:
    """What Winograd needs that this convolution lacks, if anything."""
    needs = {
        "a 3 x 3 kernel": kernel == (3, 3),
        "stride 1": set(stride) == {1},
        "dilation 1": set(dilation) == {1},
        "groups 1": groups == 1,
        "a float32 result": dtype == "float32",
    }
    return " and ".join(need for need, met in needs.items() if not met)


def _reads_in_place(problem: Problem, kind: TileKind) -> bool:
    """The input transform loads whole vectors of channels."""
    return reads_in_place(problem, replace(kind, product="sum"))


def _patches(boxes: Boxes, side: int) -> int:
    return boxes.images.chunk * ceil_div(boxes.rows.chunk, side) * ceil_div(boxes.columns.chunk, side)


def _scheme(problem: Problem, target: Target, side: int) -> Scheme:
    assert problem.weight is not None
    kind = outer_tile(target, "float32", min(target.tile.vectors, ceil_div(problem.filters, BLOCK)))
    points, channels, filters = (side + 2) ** 2, problem.channels, round_up(problem.filters, BLOCK)
    in_blocks, out_blocks = ceil_div(channels, BLOCK), ceil_div(filters, BLOCK)
    patches = problem.images * ceil_div(problem.height.outputs, side) * ceil_div(problem.width.outputs, side)
    weight_bytes = points * channels * filters * 4
    bandwidth = _L3_BYTES_PER_CYCLE if weight_bytes < _L3_BYTES else _MEMORY_BYTES_PER_CYCLE

    def cycles(boxes: Boxes) -> float:
        rows = tile_rows_cost(ceil_div(patches, boxes.places), kind)
        products = rows * points * (channels + 4) * filters / target.products_per_cycle("float32")
        products += _STRIP_CYCLES * points * filters / kind.columns
        streaming = weight_bytes / bandwidth
        # Cores that share a box each transform its input.
        repeats = (boxes.places + -boxes.places % BLOCKING_CORES) / boxes.places
        scratch_bytes = points * _patches(boxes, side) * (channels + boxes.filters.chunk) * 4
        spilled = 1 + min(scratch_bytes / target.l2_bytes, 1.5)
        transforms = patches * points * (in_blocks * _INPUT_CYCLES * repeats + out_blocks * _OUTPUT_CYCLES)
        return (
            boxes.places * (max(products, streaming) + 0.2 * min(products, streaming)) + transforms * spilled
        )

    most_patches = min(max(4 * target.l2_bytes // (points * max(channels, BLOCK) * 4), 2), 96)
    most_filters = max(64, kind.columns)
    boxes, total = best_boxes(
        problem.out.shape, most_patches * side * side, most_filters, kind.columns, cycles, side
    )
    total += layout_cycles(problem, _reads_in_place(problem, kind))
    if not problem.weight.constant:
        total += weight_bytes * (_WEIGHT_CYCLES / LINE_BYTES + 1 / bandwidth)
    return Scheme(side, kind, boxes, total)


def _tasks(problem: Problem, scheme: Scheme, target: Target) -> tuple[Boxes, bool]:
    """The boxes, and whether they run in three phases."""
    side, boxes, cores = scheme.side, scheme.boxes, target.cores
    filter_bytes = (side + 2) ** 2 * problem.channels * 4
    images, rows, columns = (Split(s.size, s.size) for s in (boxes.images, boxes.rows, boxes.columns))
    one_place = Boxes(images, rows, columns, Split(problem.filters, scheme.kind.columns))
    patches, weight_bytes = _patches(one_place, side), filter_bytes * problem.filters
    # Such weights stream from beyond L2 in any case, and no core need transform the input again.
    streams = patches <= _MOST_PHASED_PATCHES and weight_bytes > 4 * target.l2_bytes
    # Many cores would each read all their weights for a tile's worth of patches.
    starves = patches <= min(_MOST_SHARED_PATCHES, 4 * cores) and weight_bytes > target.l2_bytes
    if streams or (starves and cores > 2 * BLOCKING_CORES):
        return sliced([one_place], cores, scheme.cycles, problem.x, 0, side), True
    return sliced([boxes], cores, scheme.cycles, problem.x, filter_bytes, side), False


def best_scheme(problem: Problem, target: Target) -> Scheme:
    return min((_scheme(problem, target, side) for side in SIDES), key=lambda scheme: scheme.cycles)


def _transform_weight(draft: Draft, weight: View, scheme: Scheme) -> tuple[View, View]:
    """The direct form, and from it [point][pass][channel][filters of the pass]."""
    direct = pack_weight(draft, weight, scheme.kind)
    passes, channels, _, _, width = direct.shape
    # One spare cache line a point keeps the points out of the same cache sets.
    points = draft.temporary(((scheme.side + 2) ** 2, passes * channels * width + BLOCK), "float32")
    draft.run(
        "convolution",
        spec("winograd_weights", scheme.side),
        WeightsJob(width, points.strides[0]),
        tasks=passes * channels,
        cycles=points.size * _WEIGHT_CYCLES / BLOCK,
        x=direct,
        out=points,
    )
    return direct, points


def _interior_patches(window: Window, side: int) -> int:
    inside = window.interior
    return max(inside.stop // side - ceil_div(inside.start, side), 0)


def emit_winograd(draft: Draft, problem: Problem, scheme: Scheme) -> None:
    assert problem.weight is not None
    side, kind, (boxes, in_phases) = scheme.side, scheme.kind, _tasks(problem, scheme, draft.target)
    direct, points = draft.pack(problem.weight, lambda once, weight: _transform_weight(once, weight, scheme))
    problem = prepare(draft, problem, "float32", _reads_in_place(problem, kind))
    direct_job, direct_bytes = window_job(problem, draft.target, kind, boxes, direct)
    patches, point_count = _patches(boxes, side), (side + 2) ** 2
    # Odd numbers of cache lines keep the patches, and the points, out of the same cache sets.
    input_patch, product_patch = (
        ceil_div(n, BLOCK) * BLOCK | BLOCK
        for n in (problem.channels, problem.filters if in_phases else boxes.filters.chunk)
    )
    input_point, product_point = patches * input_patch | BLOCK, patches * product_patch | BLOCK
    inputs_at = 0 if in_phases else direct_bytes
    products_at = inputs_at + point_count * input_point * 4
    last = kind.for_last_pass(round_up(problem.filters, BLOCK))
    job = WinogradJob(
        direct_job,
        spec("window"),
        Edge(problem.height.size, problem.height.before, problem.x.strides[2]),
        Edge(problem.width.size, problem.width.before, problem.x.strides[3]),
        replace(make_epilogue("float32", Columns(True, 1, BLOCK)), scattered=in_phases),
        last_tile=last.spec,
        last_pass_filters=last.columns,
        box_patches=_patches(scheme.boxes, side),
        weights_at=(points.offset_bytes - direct.offset_bytes) // 4,
        weight_point=points.strides[0],
        weight_pass=problem.channels * kind.columns,
        input_patch=input_patch,
        input_point=input_point,
        product_patch=product_patch,
        product_point=product_point,
        inputs_at=inputs_at,
        products_at=products_at,
    )
    end = products_at + point_count * product_point * 4
    phases, shared = {WHOLE: boxes.count}, None
    if in_phases:
        inputs = ceil_div(problem.channels, BLOCK) * boxes.slices
        phases = {INPUTS: inputs, PRODUCTS: point_count * boxes.filters.parts, OUTPUTS: boxes.count}
        shared = draft.temporary((end,), "uint8")
    for phase, tasks in phases.items():
        draft.run(
            "convolution",
            spec("winograd", side, kind.register_lanes),
            replace(job, phase=phase),
            tasks=tasks,
            cycles=scheme.cycles,
            worker_bytes=direct_bytes if shared else end,
            shared=shared,
            **problem.operands(direct),
        )
    windows = problem.height, problem.width
    total = problem.images * ceil_div(windows[0].outputs, side) * ceil_div(windows[1].outputs, side)
    interior = problem.images * _interior_patches(windows[0], side) * _interior_patches(windows[1], side)
    reason = f"Winograd F({side}x{side}, 3x3) takes {point_count} products where direct takes {9 * side**2}"
    draft.choose(f"conv.winograd{side}", reason)
    inside = interior * side**2
    draft.note(
        f"interior: {inside} pixels in {interior} patches on the fast path; "
        f"border: {problem.pixels - inside} pixels in {total - interior} patches on the padded path"
    )
    draft.note(
        f"tile: {kind.shape}; {'in three phases, by channels, points and filters' if shared else boxes}"
    )
