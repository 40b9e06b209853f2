"""A task's box of images x pixels x filters, and the delivery of its outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from numba_kernels.kernels.cursor import part_count, part_size
from numba_kernels.kernels.layout.matrix import copy_matrix
from numba_kernels.kernels.tile.epilogue import RowOffset
from numba_kernels.kernels.tile.strip import aim
from numba_kernels.simd.bridge import codegen, on_stack
from numba_kernels.simd.flow import Variable, repeat, when
from numba_kernels.simd.pointer import Pointer, pick
from numba_kernels.simd.vector import Vector, at_most, index, where
from shapes.conv.boxes import MOST_PIXEL_AXES


@dataclass
class Span:
    start: int
    count: int


@dataclass
class Box:
    filters: Span
    place: int
    """The same for boxes that differ only in their filters."""
    spans: Annotated[tuple[Span, ...], MOST_PIXEL_AXES]
    """Of the images, and then of each axis of an image."""


@dataclass
class FlatBox:
    """The same, for the kernels whose images have just two axes."""

    filters: Span
    place: int
    images: Span
    rows: Span
    columns: Span


new_box, new_flat_box, new_span = on_stack(Box), on_stack(FlatBox), on_stack(Span)


@codegen
def locate(box: Pointer, boxes: Pointer, number: Vector) -> None:
    """A whole box."""
    left, axes = Variable(number), boxes.splits.table_length()

    def take(span: Pointer, split: Pointer) -> None:
        parts = part_count(split)
        part, left.value = left.value % parts, left.value // parts
        span.start, span.count = part * split.chunk, part_size(split, part)

    take(box.filters, boxes.filters)
    box.place = left.value
    for i in repeat(axes):
        take(box.cast(Box).spans[axes - 1 - i], boxes.splits[axes - 1 - i])


@codegen
def locate_slices(box: Pointer, boxes: Pointer, task: Vector, stop: Vector) -> Vector:
    """The slices of one box from `task` on, short of `stop`, joined. Returns the task after them.

    A box that is short, at the end of an axis, can have empty slices.
    """
    slices, unit = boxes.slices, boxes.slice_unit
    first = task % slices
    end = at_most(first + stop - task, slices)
    locate(box, boxes, task // slices)
    with when((end - first).differs(slices)):
        span = box.cast(Box).spans[boxes.sliced_axis]
        units = (span.count + unit - 1) // unit
        low, high = (at_most(units * edge // slices * unit, span.count) for edge in (first, end))
        span.start, span.count = span.start + low, high - low
    box.place = (box.place * slices + first) * slices + end - 1
    return task + end - first


@codegen
def pixel_count(box: Pointer, boxes: Pointer) -> Vector:
    count = Variable(1)
    for axis in repeat(boxes.splits.table_length()):
        count.value *= box.cast(Box).spans[axis].count
    return count.value


@codegen
def is_staged(job: Pointer) -> Vector:
    return job.delivery.code.as_integer().differs(0)


@codegen
def from_planes(axes: Pointer, job: Pointer) -> Pointer:
    """The last three of a job's slides or a box's spans: images or a volume's planes, rows and columns."""
    return axes + (job.slides.table_length() - 3)


def patch_offsets(job: Pointer, box: Pointer, *corner: Vector) -> Callable[..., RowOffset]:
    """For the plane, row and column of a pixel. A box of volumes has just one.

    `result(i, j)` gives the offsets of a tile whose rows are the pixels (i, j), (i, j + 1)... from that one.
    """
    slides, own_spans = from_planes(job.slides, job), from_planes(box.cast(Box).spans, job)
    outputs, spans = [slides[axis].output for axis in range(3)], [own_spans[axis] for axis in range(3)]
    stage_strides, staged = [job.pass_filters], is_staged(job)
    for span in spans[:0:-1]:
        stage_strides.insert(0, stage_strides[0] * span.count)
    strides = {
        "out": [where(staged, own, output.out) for own, output in zip(stage_strides, outputs, strict=True)],
        "residual": [output.residual for output in outputs],
        "bias": [index(0)] * 3,
    }
    in_box = [where(staged, at - span.start, at) for at, span in zip(corner, spans, strict=True)]
    origins = {
        name: sum(stride * at for stride, at in zip(own, in_box if name == "out" else corner, strict=True))
        for name, own in strides.items()
    }

    volume = box.cast(Box).spans[0].start * (job.slides.table_length() - 3)
    origins["out"] += where(staged, 0, volume * job.slides[0].output.out)
    origins["residual"] += volume * job.slides[0].output.residual

    def tile_at(i: Vector, j: Vector | int) -> RowOffset:
        return lambda r, name: (
            strides[name][1] * i + origins[name] + strides[name][2] * j + strides[name][2] * r
        )

    return tile_at


@codegen
def aim_at_filters(strip: Pointer, job: Pointer, operands: Pointer, first: Vector, count: Vector) -> None:
    """Point the epilogue at a pass of filters, in the result or in the stage."""
    aim(strip, operands, None, first)
    strip.out = pick(is_staged(job), operands.stage, strip.out)
    is_last = (first + count).equals(job.boxes.filters.size)
    strip.columns, strip.spare = count, where(is_last, job.stored_filters - first - count, 0)


@codegen
def deliver(job: Pointer, box: Pointer, operands: Pointer, first_filter: Vector, filters: Vector) -> None:
    """If a pass of filters is staged, transpose it into the result: a row at a time, or else whole rows."""
    with when(is_staged(job)):
        spans, last = box.cast(Box).spans, job.slides.table_length() - 1
        joins = job.joins_rows.differs(0) & spans[last].count.equals(job.boxes.splits[last].size)
        pixels, outer_axes = (
            spans[last].count * where(joins, spans[last - 1].count, 1),
            where(joins, last - 1, last),
        )
        for run in repeat(pixel_count(box, job.boxes) // pixels):
            offset, left = Variable(first_filter * job.delivery.destination_row), Variable(run)
            for i in repeat(last + 1):
                span, stride = spans[last - i], job.slides[last - i].output.out
                offset.value += span.start * stride
                with when((last - i < outer_axes) & left.value.differs(0)):
                    offset.value += left.value % span.count * stride
                    left.value //= span.count
            stage = operands.stage + run * pixels * job.pass_filters
            copy_matrix(job.delivery, stage, operands.out + offset.value, filters, pixels)
