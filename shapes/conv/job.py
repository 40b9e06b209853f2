"""The job and operands that the kernels with channels in the lanes share."""

from dataclasses import dataclass, replace

from shapes.axes import Axis
from shapes.conv.boxes import Boxes
from shapes.conv.geometry import Band, Window
from shapes.conv.operands import PackedWeight, writes_in_place
from shapes.conv.problem import Problem
from shapes.integers import round_up
from shapes.layout.matrix import MatrixCopy, copier
from shapes.operands import Input, Operands, Result, Scratch, WorkerScratch
from shapes.target import BLOCK
from shapes.tile.epilogue import ADJACENT, Columns, TileEpilogue, for_tile


@dataclass(frozen=True)
class ConvOperands(Operands):
    x: Input
    weight: Input
    bias: Input
    residual: Input
    out: Result
    stage: Scratch
    """One pass of a box's outputs, to be delivered to a result whose channels are not adjacent."""


@dataclass(frozen=True)
class PixelAxis(Axis):
    """The strides from one output to the next. In x, they lead to the next of a band."""

    x: int = 0
    bias: int = 0
    residual: int = 0
    out: int = 0


@dataclass(frozen=True)
class Slide:
    """How windows move along one axis. Along the images they have one tap."""

    window: Window
    bands: tuple[Band, ...]
    output: PixelAxis
    x_input: int
    """The stride from one input to the next."""
    x_tap: int
    """This and the next are the strides from one tap that an output meets to the next."""
    weight_tap: int
    weight_next: int
    """To the next tap of the kernel, met or not."""


@dataclass(frozen=True)
class ConvJob:
    """A task is a slice of one of the `boxes`."""

    boxes: Boxes
    slides: tuple[Slide, ...]
    """For the images, and then for each axis of an image."""
    pass_filters: int
    """The filters in one pass, which are packed together."""
    x_block: int
    """The stride from one block of channels to the next."""
    weight_pass: int
    stored_filters: int
    """More than the filters if the result has spare lanes to clear."""
    epilogue: TileEpilogue
    delivery: MatrixCopy
    """Transposes the stage into the result."""
    joins_rows: bool
    """Whether a box's whole rows are evenly spaced pixels, which one copy can deliver."""


def conv_job(problem: Problem, boxes: Boxes, weight: PackedWeight) -> ConvJob:
    """For a prepared problem."""
    x, out, epilogue = problem.x, problem.out, problem.epilogue
    outputs = PixelAxis.over(out.shape, bias=epilogue.bias, residual=epilogue.residual, out=out)
    del outputs[1]
    windows, strides = (Window(problem.images), *problem.windows), (x.strides[0], *x.strides[2:])
    slides = tuple(
        Slide(
            window,
            window.bands(problem.count_padding),
            replace(output, x=window.stride * stride),
            x_input=stride,
            x_tap=window.dilation * window.tap_step // window.spacing * stride,
            weight_tap=weight_tap * window.tap_step,
            weight_next=weight_tap,
        )
        for window, output, stride, weight_tap in zip(
            windows, outputs, strides, (0, *weight.taps), strict=True
        )
    )
    *_, rows, columns = outputs
    delivery, out_columns = MatrixCopy(), Columns.along(out, 1) if out.blocked else ADJACENT
    joins_rows = boxes.splits[-1].parts == 1 and (columns.size == 1 or rows.out == columns.size * columns.out)
    if not writes_in_place(out):
        delivery = MatrixCopy(
            copier(out.dtype, out.dtype),
            source_row=1,
            source_column=weight.pass_filters,
            destination_row=out.strides[1],
            destination_column=rows.out if columns.size == 1 else columns.out,
        )
    bias, residual = Columns.along(epilogue.bias, 1, by_row=False), Columns.along(epilogue.residual, 1)
    return ConvJob(
        boxes=boxes,
        slides=slides,
        pass_filters=weight.pass_filters,
        x_block=x.strides[1] * (1 if x.blocked else BLOCK),
        weight_pass=weight.next_pass,
        stored_filters=round_up(problem.filters, BLOCK if out.blocked else 1),
        epilogue=for_tile(epilogue, problem.sums, out=out_columns, bias=bias, residual=residual),
        delivery=delivery,
        joins_rows=joins_rows,
    )


def conv_operands(
    problem: Problem, job: ConvJob, weight: PackedWeight, scratch: WorkerScratch
) -> ConvOperands:
    out, epilogue = problem.out, problem.epilogue
    stage = scratch.array(job.boxes.pixels * job.pass_filters, out.dtype) if job.delivery.code else None
    return ConvOperands(
        x=problem.x, weight=weight.view, bias=epilogue.bias, residual=epilogue.residual, out=out, stage=stage
    )
