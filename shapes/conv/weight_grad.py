"""The gradient of a convolution's weight: for each tap, a product whose depth is the pixels.

The pixels are cut into boxes, and those into a few parts, by the shape alone. A task sums one part for a
chunk of the channels and a pass of the filters, and the parts are then added in order.
"""

from dataclasses import dataclass, replace
from math import prod

from shapes import dtypes
from shapes.axes import Split
from shapes.conv import winograd
from shapes.conv.boxes import Boxes
from shapes.conv.geometry import Padding, Window, make_windows
from shapes.conv.operands import as_blocked
from shapes.conv.problem import Form
from shapes.elementwise.map import contiguous, emit_copy, emit_zeros, written
from shapes.integers import ceil_div, clamped, even_chunk, larger, odd_multiple, round_up, smaller, typical
from shapes.layout.matrix import MatrixCopy, copier
from shapes.layout.reorder import LAYOUTS, plain
from shapes.operands import Input, Operands, Result, Scratch, WorkerScratch
from shapes.plan import Draft, Spec, spec
from shapes.reduce.totals import emit_totals
from shapes.target import BLOCK
from shapes.tile.epilogue import Epilogue, TileEpilogue
from shapes.tile.kind import TileKind, lanewise_tile, outer_tile, passes_over
from shapes.tile.tables import DepthTable, Offsets, Row, RowTable
from shapes.view import Shape, View

SIDE, POINTS = 4, 36
"""Of Winograd's patches."""
_BOX_PIXELS, _WINOGRAD_BOX_PIXELS = 128, 512
_TASKS, _MOST_CHANNELS = 16, 96
_FEWEST_WINOGRAD_PATCHES = 24


@dataclass(frozen=True)
class GradSlide:
    """The last two lead to the next input, and to the next output's gradient."""

    window: Window
    x_input: int
    grad: int


@dataclass(frozen=True)
class WeightGradJob:
    """A task is a turn of (parts, groups, `filters`, `channels`). The last two are those of one group."""

    boxes: Boxes
    parts: Split
    """Of the boxes."""
    slides: tuple[GradSlide, ...]
    groups: int
    filters: Split
    channels: Split
    taps: int
    is_depthwise: bool
    """The filters are then all the channels, each of which meets its own lane of x."""
    x_block: int
    x_channel: int
    grad_block: int
    packing: MatrixCopy
    """Copies a row of the gradient to the panel."""
    tile: Spec
    epilogue: TileEpilogue = TileEpilogue()
    redo: Spec | None = None
    """For Winograd, the direct body. The rest are its strides, in `inputs` and in the panel."""
    input_patch: int = 0
    input_point: int = 0
    panel_point: int = 0


@dataclass(frozen=True)
class WeightGradOperands(Operands):
    x: Input
    grad: Input
    sums: Result
    """[part][group][pass][tap][channel][filters of the pass]"""
    rows: RowTable
    depth: DepthTable
    panel: Scratch
    inputs: Scratch
    products: Scratch
    """Winograd's sums: [point][channel][filters of the pass]."""


def _boxes(shape: Shape, pixels: int, unit: int) -> Boxes:
    """Whole rows if they fit. `unit` is that of the last two axes."""
    images, _, *sizes = shape
    splits: list[Split] = []
    for i, size in enumerate((*sizes[::-1], images)):
        own = unit if i < 2 else 1
        room = larger(
            pixels // prod(round_up(split.chunk, unit if j < 2 else 1) for j, split in enumerate(splits)), 1
        )
        splits.append(Split(size, smaller(even_chunk(size, room // (unit if i == 0 else 1), own), size)))
    return Boxes(tuple(splits[::-1]), Split(1, 1))


def _tile(draft: Draft, sums: str, filters: int, is_depthwise: bool) -> TileKind:
    types = Epilogue().types(sums, sums)
    if is_depthwise:
        return lanewise_tile(draft.target, "grouped", sums, types)
    widest = outer_tile(draft.target, types)
    lanes = widest.shape.lanes
    return outer_tile(draft.target, types, even_chunk(filters, widest.columns, lanes) // lanes)


def _winograd_pays(grad: View, channels: int) -> bool:
    images, filters, *planes, height, width = map(typical, grad.shape)
    patches = images * ceil_div(height, SIDE) * ceil_div(width, SIDE)
    is_full = 2 * images * height * width >= patches * SIDE**2
    return (
        not planes
        and is_full
        and patches >= _FEWEST_WINOGRAD_PATCHES
        and min(filters, channels) >= winograd.FEWEST_CHANNELS
    )


def _emit_weights(draft: Draft, sums: View, out: View, filters: Split) -> None:
    """From [group][pass][tap][channel][filters of the pass] to the weight's own order."""
    groups, _, taps, channels, _ = sums.shape
    to_group, to_pass, to_tap, to_channel, _ = sums.strides
    whole, rest = divmod(filters.size, filters.chunk)
    each = channels * taps
    for first, passes, width in ((0, whole, filters.chunk), (whole, 1, rest)):
        shape = groups, passes, width, channels, taps
        source = sums.restrided(shape, (to_group, to_pass, 1, to_channel, to_tap), first * to_pass)
        strides = filters.size * each, filters.chunk * each, each, taps, 1
        emit_copy(draft, source, out.restrided(shape, strides, first * filters.chunk * each))


def _emit(
    draft: Draft, x: View, grad: View, windows: tuple[Window, ...], groups: int, out: View, transforms: bool
) -> None:
    sums, (filters, channels, *_), target = dtypes.working(out.dtype), out.shape, draft.target
    is_depthwise, taps = groups == filters > 1 == channels, prod(out.shape[2:])
    if transforms or is_depthwise:
        x, grad = as_blocked(draft, x, sums), as_blocked(draft, grad, sums) if transforms else grad
    elif x.dtype != sums:
        x = contiguous(draft, plain(draft, x), sums)
    groups = 1 if is_depthwise else groups
    kind = _tile(draft, sums, filters // groups, is_depthwise)
    passes, chunks = (
        Split(filters // groups, kind.columns),
        Split(channels, even_chunk(channels, _MOST_CHANNELS, BLOCK)),
    )
    boxes = _boxes(grad.shape, *((_WINOGRAD_BOX_PIXELS, SIDE) if transforms else (_BOX_PIXELS, 1)))
    others = groups * passes.parts * chunks.parts
    parts = Split(
        boxes.places, ceil_div(boxes.places, clamped(boxes.places // 2, 1, ceil_div(_TASKS, others)))
    )
    strides = [(view.strides[0], *view.strides[2:]) for view in (x, grad)]
    x_channel, grad_channel = (1 if view.blocked else view.strides[1] for view in (x, grad))
    job = WeightGradJob(
        boxes=boxes,
        parts=parts,
        slides=tuple(map(GradSlide, (Window(x.shape[0]), *windows), *strides)),
        groups=groups,
        filters=passes,
        channels=chunks,
        taps=taps,
        is_depthwise=is_depthwise,
        x_block=x.strides[1] * (1 if x.blocked else BLOCK),
        x_channel=x_channel,
        grad_block=grad.strides[1] * (1 if grad.blocked else BLOCK),
        packing=MatrixCopy(copier(grad.dtype, sums), grad.strides[-1], grad_channel, kind.columns),
        tile=passes_over(kind, kind.columns, TileEpilogue(), burst_stride=None).tile,
    )
    body, patches = spec("conv.weight_grad", sums), _WINOGRAD_BOX_PIXELS // SIDE**2
    if transforms:
        pitch = odd_multiple(chunks.chunk, BLOCK)
        points = odd_multiple(patches * pitch, BLOCK), odd_multiple(patches * kind.columns, BLOCK)
        job = replace(job, redo=body, input_patch=pitch, input_point=points[0], panel_point=points[1])
        body = spec("conv.weight_grad_winograd", kind.register_lanes)
    totals, scratch = (
        draft.temporary((parts.parts, groups, passes.parts, taps, channels, kind.columns), sums),
        WorkerScratch(),
    )
    operands = WeightGradOperands(
        x,
        grad,
        totals,
        rows=scratch.table(chunks.chunk, Row),
        depth=scratch.table(boxes.pixels // boxes.chunks[-1], Offsets),
        panel=scratch.array(larger(boxes.pixels * kind.columns, POINTS * job.panel_point), sums),
        inputs=scratch.array(POINTS * job.input_point, sums),
        products=scratch.array(transforms * POINTS * chunks.chunk * kind.columns, sums),
    )
    draft.products = grad.size * channels * taps
    cycles = draft.products / target.products_per_cycle(sums) * (1 / 3 if transforms else 1)
    draft.run(body, job, operands, tasks=parts.parts * others, cycles=cycles)
    total = totals.restrided(totals.shape[1:], totals.strides[1:])
    if parts.parts > 1:
        total = draft.temporary(total.shape, sums)
        emit_totals(draft, "sum", totals, total.with_axis(0))
    _emit_weights(draft, total, out, passes)
    method = "Winograd's F(3x3, 4x4) takes 36 products for 144" if transforms else "for each tap, a product"
    draft.choose(f"conv.weight_grad{'_winograd' * transforms}", f"{method}, summed over the pixels")
    draft.note(f"tile: {kind}; {parts.parts} parts, in boxes of {' x '.join(map(str, boxes.chunks))} pixels")


def plan_weight_grad(
    draft: Draft,
    x: View,
    grad: View,
    *,
    kernel: Shape,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: int,
    algorithm: str,
) -> None:
    """x and the gradient of its convolution are batches, with their channels first."""
    windows = make_windows(draft.op, x.shape[2:], kernel, stride=stride, dilation=dilation, padding=padding)
    assert grad.shape[0] == x.shape[0] and all(
        w.outputs >= n for w, n in zip(windows, grad.shape[2:], strict=True)
    )
    out = draft.result(
        (grad.shape[1], x.shape[1] // groups, *kernel), dtypes.promote(x.dtype, grad.dtype)
    ).fixed()
    if not draft.needs_kernel:
        return
    if not x.size or not grad.size:
        emit_zeros(draft, out)
        return draft.choose("zeros", "there are no pixels")
    obstacle = winograd.obstacle(kernel, stride, dilation, groups, out.dtype)
    may_transform = algorithm != "direct" and kernel[-2:] == (3, 3) and not obstacle
    form = Form.of(draft.op, x, LAYOUTS[len(kernel)][0])
    x, grad, windows = (
        form.to_standard(x),
        form.to_standard(grad),
        (Window(1),) * (len(kernel) == 1) + windows,
    )
    with written(draft, out, directly=out.is_contiguous) as destination:
        _emit(
            draft, x, grad, windows, groups, destination, may_transform and _winograd_pays(grad, out.shape[1])
        )
