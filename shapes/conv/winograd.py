"""Winograd's F(4x4, 3x3), F(2x2, 3x3) and F(2x2, 5x5): 36, 16 or 36 products in place of 144, 36 or 100."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from math import prod

from shapes.axes import Split, imbalance
from shapes.conv.boxes import Boxes, best_boxes, sliced
from shapes.conv.direct import layout_cycles
from shapes.conv.direct_job import DirectJob, DirectOperands, direct_job, direct_operands
from shapes.conv.geometry import Window
from shapes.conv.operands import PackedWeight, pack_by_channel, prepare, reads_in_place
from shapes.conv.problem import Problem
from shapes.integers import (
    ceil_div,
    even_chunk,
    larger,
    odd_multiple,
    round_up,
)
from shapes.operands import LINE_BYTES, CopyOperands, Input, Result, WorkerScratch
from shapes.plan import Draft, Spec, spec
from shapes.sharing import BLOCKING_CORES
from shapes.symbolic.size import present
from shapes.target import BLOCK, Target
from shapes.tile.epilogue import TileEpilogue
from shapes.tile.kind import Passes, TileKind, outer_tile, passes_over
from shapes.tile.tables import DepthTable, Offsets
from shapes.view import Shape, View

SIDES = {(3, 3): (4, 2), (5, 5): (2,)}
"""For each kernel, the outputs along each side of a patch."""
FEWEST_CHANNELS = 16
"""Below this people filter images, and expect exact zeros: "auto" stays direct."""
WHOLE, INPUTS, PRODUCTS, OUTPUTS = range(4)
"""A task does all the work on a slice of a box. Or else there is one box of pixels and three phases, whose
tasks are blocks of channels x slices, points x passes of filters, and passes x slices."""

_MOST_PHASED_PATCHES = 32
_MOST_SHARED_PATCHES = 64


@dataclass(frozen=True)
class Patch:
    """Along each axis, `side` outputs of `taps` taps read `size` inputs."""

    side: int
    taps: int

    @property
    def size(self) -> int:
        return self.side + self.taps - 1

    @property
    def points(self) -> int:
        return self.size**2


@dataclass(frozen=True)
class WinogradOperands(DirectOperands):
    """The last two are a worker's own, or are shared by three phases."""

    points: Input
    """The transformed weights: [point][pass][plane][channel][filters of the pass]."""
    channels: DepthTable
    inputs: Result
    """[point][patch][channel]"""
    products: Result
    """[point][patch][filter]"""


@dataclass(frozen=True)
class WinogradJob(DirectJob):
    """It is also the job of `redo`, the direct body, which takes any slice whose sums are not all finite."""

    phase: int
    redo: Spec | None
    """Without it, the body reports that it was needed."""
    product_passes: Passes
    product_epilogue: TileEpilogue
    last_pass_filters: int
    """Whole blocks, since every lane of the products is tested for NaN."""
    box_patches: int
    weight_point: int
    """This and the next are the strides in `points` to the next point and the next pass."""
    point_pass: int
    input_patch: int
    """This and the next are the strides in `inputs` to the next patch and the next point."""
    input_point: int
    product_patch: int
    """This and the next are the same in `products`."""
    product_point: int


@dataclass(frozen=True)
class WinogradWeightsJob:
    """A task is one plane of one channel of one pass."""

    channels: int
    planes: int
    pass_filters: int
    point_stride: int


@dataclass(frozen=True)
class Scheme:
    side: int
    kind: TileKind
    boxes: Boxes
    cycles: float
    tasks: Boxes
    """The same, or one box if it runs `in_phases`, with its slices."""
    in_phases: bool = False


def obstacle(kernel: Shape, stride: Shape, dilation: Shape, groups: int, dtype: str) -> str:
    """What Winograd needs that this convolution lacks, if anything."""
    needs = {
        "a 3 x 3 kernel, or a 5 x 5 one": kernel[-2:] in SIDES,
        "stride 1": set(stride) == {1},
        "dilation 1": set(dilation) == {1},
        "groups 1": groups == 1,
        "a float32 result": dtype == "float32",
    }
    return " and ".join(need for need, met in needs.items() if not met)


def _reads_in_place(problem: Problem, kind: TileKind) -> bool:
    """The input transform loads whole vectors of channels."""
    return reads_in_place(problem, replace(kind, product="sum"))


def _patches(pixels: Shape, side: int) -> int:
    return prod(pixels[:-2]) * prod(ceil_div(size, side) for size in pixels[-2:])


def kernel_planes(problem: Problem) -> int:
    """Only a volume's kernel has several."""
    return prod(window.kernel for window in problem.windows[:-2])


def _patch(problem: Problem, side: int) -> Patch:
    return Patch(side, problem.windows[-1].kernel)


def _input_patches(problem: Problem, chunks: Shape, side: int) -> int:
    *_, planes, rows, columns = chunks
    return _patches((planes + kernel_planes(problem) - 1, rows, columns), side)


def _volume_boxes(
    problem: Problem, cycles: Callable[[Boxes], float], side: int, filters: Split
) -> tuple[Boxes, float]:
    """A box is of one volume, and deep, since its first and last planes are transformed for it alone."""
    images, *sizes = _all_pixels(problem)
    limits = product((4, 8, 16, 32), (4, 8, 16), (8, 16, 32))
    chunks = {tuple(map(min, map(even_chunk, sizes, own, (1, side, side)), sizes)) for own in limits}
    choices = [Boxes((Split(images, 1), *map(Split, sizes, own)), filters) for own in sorted(chunks)]
    best = min(choices, key=lambda boxes: cycles(boxes) * imbalance([*boxes.splits, filters]))
    return best, cycles(best)


def _all_pixels(problem: Problem) -> Shape:
    return problem.images, *problem.out.shape[2:]


def _scheme(problem: Problem, target: Target, side: int) -> Scheme:
    assert problem.weight is not None
    kind = outer_tile(target, problem.types, min(target.tile.vectors, ceil_div(problem.filters, BLOCK)))
    points, channels, filters = (
        _patch(problem, side).points,
        problem.channels,
        round_up(problem.filters, BLOCK),
    )
    in_blocks, out_blocks = ceil_div(channels, BLOCK), ceil_div(filters, BLOCK)
    patches, costs = _patches(_all_pixels(problem), side), target.costs
    depth = channels * kernel_planes(problem)
    weight_bytes = points * depth * filters * 4
    bandwidth = costs.l3_bytes_per_cycle if weight_bytes < costs.l3_bytes else costs.memory_bytes_per_cycle

    def cycles(boxes: Boxes) -> float:
        rows = kind.rows_cost(ceil_div(patches, boxes.places), costs)
        products = rows * points * (depth + 4) * filters / target.products_per_cycle("float32")
        products += costs.winograd_strip * points * filters / kind.columns
        streaming = weight_bytes / bandwidth
        # Cores that share a box each transform its input.
        repeats = (boxes.places + -boxes.places % BLOCKING_CORES) / boxes.places
        own, transformed = _patches(boxes.chunks, side), _input_patches(problem, boxes.chunks, side)
        repeats *= transformed / own
        scratch_bytes = points * (transformed * channels + own * boxes.filters.chunk) * 4
        spilled = 1 + min(scratch_bytes / target.l2_bytes, 1.5)
        transforms = (
            patches
            * points
            * (in_blocks * costs.winograd_input * repeats + out_blocks * costs.winograd_output)
        )
        return (
            boxes.places * (max(products, streaming) + 0.2 * min(products, streaming)) + transforms * spilled
        )

    most_patches = min(max(4 * target.l2_bytes // (points * max(channels, BLOCK) * 4), 2), 96)
    most_filters = max(64, kind.columns)
    if len(problem.windows) == 3:
        in_chunks = Split(problem.filters, even_chunk(problem.filters, most_filters, kind.columns))
        boxes, total = _volume_boxes(problem, cycles, side, in_chunks)
    else:
        boxes, total = best_boxes(
            problem.out.shape,
            cycles,
            most_pixels=most_patches * side * side,
            most_filters=most_filters,
            filter_unit=kind.columns,
            pixel_unit=side,
        )
    total += layout_cycles(problem, costs, _reads_in_place(problem, kind))
    if not problem.weight.constant:
        transform = costs.winograd_weight * (problem.windows[-1].kernel / 3) ** 2
        total += weight_bytes * (transform / LINE_BYTES + 1 / bandwidth)
    return Scheme(side, kind, boxes, total, tasks=boxes)


def _tasks(problem: Problem, scheme: Scheme, target: Target) -> tuple[Boxes, bool]:
    """The boxes, and whether they run in three phases."""
    side, boxes, cores = scheme.side, scheme.boxes, target.cores
    filter_bytes = _patch(problem, side).points * problem.channels * kernel_planes(problem) * 4
    if len(problem.windows) == 3:
        unit = 1 if boxes.chunks[1] > 1 else side
        return sliced(
            [boxes], target, scheme.cycles, x=problem.x, weight_bytes=filter_bytes, unit=unit
        ), False
    whole = tuple(Split(size, size) for size in _all_pixels(problem))
    one_place = Boxes(whole, Split(problem.filters, scheme.kind.columns))
    patches, weight_bytes = _patches(one_place.chunks, side), filter_bytes * problem.filters
    # Such weights stream from beyond L2 in any case, and no core need transform the input again.
    streams = patches <= _MOST_PHASED_PATCHES and weight_bytes > 4 * target.l2_bytes
    # Many cores would each read all their weights for a tile's worth of patches.
    starves = patches <= min(_MOST_SHARED_PATCHES, 4 * cores) and weight_bytes > target.l2_bytes
    if streams or (starves and cores > 2 * BLOCKING_CORES):
        return sliced([one_place], target, scheme.cycles, x=problem.x, unit=side), True
    return sliced([boxes], target, scheme.cycles, x=problem.x, weight_bytes=filter_bytes, unit=side), False


@lru_cache(maxsize=256)
def best_scheme(typical: Problem, target: Target) -> Scheme:
    sides = SIDES[typical.windows[-2].kernel, typical.windows[-1].kernel]
    best = min((_scheme(typical, target, side) for side in sides), key=lambda scheme: scheme.cycles)
    tasks, in_phases = _tasks(typical, best, target)
    return replace(best, tasks=tasks, in_phases=in_phases)


def _transform_weight(draft: Draft, weight: View, scheme: Scheme) -> tuple[View, View]:
    """The direct form, and from it the points."""
    direct = pack_by_channel(draft, weight, scheme.kind)
    passes, channels, *kernel, width = direct.shape
    patch = Patch(scheme.side, kernel[-1])
    rows = passes * channels * (planes := prod(kernel[:-2]))
    # One spare cache line a point keeps the points out of the same cache sets.
    points = draft.temporary((patch.points, rows * width + BLOCK), "float32")
    draft.run(
        spec("conv.winograd_weights", patch),
        WinogradWeightsJob(channels, planes, width, points.strides[0]),
        CopyOperands(direct, points),
        tasks=rows,
        cycles=points.size * draft.target.costs.winograd_weight / BLOCK,
    )
    return direct, points


def _interior_patches(window: Window, side: int) -> int:
    inside = window.interior
    return larger(inside.stop // side - ceil_div(inside.start, side), 0)


def _job(problem: Problem, scheme: Scheme, direct: DirectJob, points: View) -> WinogradJob:
    in_phases = scheme.in_phases
    kind, boxes, filters = scheme.kind, direct.boxes, round_up(problem.filters, BLOCK)
    patches, epilogue = _patches(boxes.chunks, scheme.side), TileEpilogue(scattered=in_phases)
    # Odd numbers of cache lines keep the patches, and the points, out of the same cache sets.
    input_patch, product_patch = (
        odd_multiple(count, BLOCK)
        for count in (problem.channels, problem.filters if in_phases else boxes.filters.chunk)
    )
    return WinogradJob(
        **vars(direct),
        phase=WHOLE,
        redo=spec("conv.direct"),
        product_passes=passes_over(kind, filters, epilogue, burst_stride=kind.columns),
        product_epilogue=epilogue,
        last_pass_filters=kind.for_last_pass(filters).columns,
        box_patches=_patches(scheme.boxes.chunks, scheme.side),
        weight_point=points.strides[0],
        point_pass=problem.channels * kernel_planes(problem) * kind.columns,
        input_patch=input_patch,
        input_point=odd_multiple(_input_patches(problem, boxes.chunks, scheme.side) * input_patch, BLOCK),
        product_patch=product_patch,
        product_point=odd_multiple(patches * product_patch, BLOCK),
    )


def _describe(draft: Draft, problem: Problem, side: int) -> None:
    planes = problem.images * prod(window.interior.count for window in problem.windows[:-2])
    interior = planes * prod(_interior_patches(window, side) for window in problem.windows[-2:])
    border, inside = _patches(_all_pixels(problem), side) - interior, interior * side**2
    taps, points = problem.windows[-1].kernel, _patch(problem, side).points
    name = f"F({side}x{side}, {taps}x{taps})"
    reason = f"Winograd {name} takes {points} products where direct takes {(taps * side) ** 2}"
    outside = "mapped pixels" if problem.is_mapped else "zeros"
    draft.choose(f"conv.winograd{side}", reason)
    draft.note(
        f"interior: {inside} pixels in {interior} patches on the fast path; "
        f"border: {problem.pixels - inside} pixels"
        + f" in {border} patches on the padded path, which reads {outside} outside"
        * bool(present(border))
    )


def emit_winograd(draft: Draft, problem: Problem, scheme: Scheme) -> None:
    assert problem.weight is not None
    side, kind, in_phases = scheme.side, scheme.kind, scheme.in_phases
    whole, boxes = (own.fitted(problem.out.shape, (side, side)) for own in (scheme.boxes, scheme.tasks))
    scheme = replace(scheme, boxes=whole, tasks=boxes)
    packed, points = draft.pack(
        problem.weight, lambda once, own: _transform_weight(once, problem.filters_first(once, own), scheme)
    )
    problem = prepare(draft, problem, "float32", _reads_in_place(problem, kind))
    weight, patch = PackedWeight.by_channel(packed, kind, len(problem.windows)), _patch(problem, side)
    # Without bursts, the rare redoing needs no other tile than the products have.
    direct = direct_job(problem, draft.target, kind, boxes, weight, bursts=False)
    job, scratch = _job(problem, scheme, direct, points), WorkerScratch()
    redo = direct_operands(problem, direct, weight, scratch)
    channels = scratch.table((problem.channels // BLOCK + 1) * kernel_planes(problem), Offsets)
    inputs, products = (
        draft.temporary((patch.points * stride,), "float32")
        if in_phases
        else scratch.array(patch.points * stride, "float32")
        for stride in (job.input_point, job.product_point)
    )
    operands = WinogradOperands(
        **vars(redo), points=points, channels=channels, inputs=inputs, products=products
    )
    phases = {WHOLE: boxes.count}
    if in_phases:
        blocks = ceil_div(problem.channels, BLOCK)
        phases = {
            INPUTS: blocks * boxes.slices,
            PRODUCTS: patch.points * boxes.filters.parts,
            OUTPUTS: boxes.count,
        }
    body = spec("conv.winograd", patch, kind.register_lanes)
    for phase, tasks in phases.items():
        draft.run(body, replace(job, phase=phase), operands, tasks=tasks, cycles=scheme.cycles)
    _describe(draft, problem, side)
    draft.note(
        f"{job.product_passes}; {'in three phases, by channels, points and filters' if in_phases else boxes}"
    )
