"""A task's box of images x rows x columns x filters, and the delivery of its outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numba_kernels.kernels.cursor import clear, new_offsets
from numba_kernels.kernels.epilogue import RowOffset
from numba_kernels.kernels.reorder import copy_matrix
from numba_kernels.kernels.strip import aim
from numba_kernels.runtime.compiler import helper
from numba_kernels.simd.bridge import address, on_stack, traced
from numba_kernels.simd.flow import when
from numba_kernels.simd.pointer import pick
from numba_kernels.simd.value import Value, at_most, index, where
from shapes.axes import ROLES


@dataclass
class Span:
    start: int
    count: int


@dataclass
class Box:
    images: Span
    rows: Span
    columns: Span
    filters: Span
    place: int
    """The same for boxes that differ only in their filters."""


new_box, new_span = on_stack(Box), on_stack(Span)


@traced
def locate(box: Any, boxes: Any, number: Any) -> None:
    """A whole box."""
    for name in ("filters", "columns", "rows", "images"):
        split, span = getattr(boxes, name), getattr(box, name)
        parts = (split.size + split.chunk - 1) // split.chunk
        span.start = number % parts * split.chunk
        span.count = at_most(split.size - span.start, split.chunk)
        number = number // parts
        if name == "filters":
            box.place = number


@traced
def locate_run(box: Any, boxes: Any, task: Any, stop: Any) -> Any:
    """The slices of one box from `task` on, short of `stop`, joined. Returns the task after them.

    A box that is short, at the end of an axis, can have empty slices.
    """
    slices, unit = boxes.slices, boxes.slice_unit
    first = task % slices
    end = at_most(first + stop - task, slices)
    locate(box, boxes, task // slices)
    with when((end - first).differs(slices)):
        span = box.cast(Span) + boxes.sliced_axis
        units = (span.count + unit - 1) // unit
        low, high = (at_most(units * edge // slices * unit, span.count) for edge in (first, end))
        span.start, span.count = span.start + low, high - low
    box.place = (box.place * slices + first) * slices + end - 1
    return task + end - first


@traced
def pixel_count(box: Any, side: Any = 1) -> Any:
    """Or the count of square patches of that side."""
    rows, columns = ((span.count + side - 1) // side for span in (box.rows, box.columns))
    return box.images.count * rows * columns


@traced
def pixel_offsets(offsets: Any, job: Any, image: Any, row: Any, column: Any) -> None:
    """Where an output pixel, and the corner of its window, lie in each operand of a WindowJob."""
    moves = (job.results.image, image), (job.height.output, row), (job.width.output, column)
    for role in ROLES:
        setattr(offsets, role, sum(getattr(axis, role) * turns for axis, turns in moves))


@traced
def stage_position(box: Any, image: Any, row: Any, column: Any) -> Any:
    rows = (image - box.images.start) * box.rows.count + row - box.rows.start
    return rows * box.columns.count + column - box.columns.start


@traced
def is_staged(results: Any) -> Any:
    return address(results.delivery.copy).differs(0)


def patch_offsets(job: Any, box: Any, image: Value, row: Value, column: Value) -> Callable[..., RowOffset]:
    """`result(i, j)` gives the offsets of a tile whose rows are the pixels (i, j), (i, j + 1)... on."""
    offsets, staged, stage_step = new_offsets(), is_staged(job.results), job.pass_filters
    pixel_offsets(offsets, job, image, row, column)
    down, along = job.height.output, job.width.output
    in_stage = (
        stage_position(box, image, row, column) * stage_step,
        box.columns.count * stage_step,
        stage_step,
    )
    steps = {
        "out": [
            where(staged, *pair) for pair in zip(in_stage, (offsets.out, down.out, along.out), strict=True)
        ],
        "residual": [offsets.residual, down.residual, along.residual],
        "bias": [index(0)] * 3,
    }

    def tile_at(i: Value, j: Value | int) -> RowOffset:
        return lambda r, role: steps[role][0] + steps[role][1] * i + steps[role][2] * j + steps[role][2] * r

    return tile_at


@traced
def aim_at_filters(strip: Any, job: Any, operands: Any, first: Any, count: Any) -> None:
    """Point the epilogue at a pass of filters, in the result or in the stage."""
    origin, results = new_offsets(), job.results
    clear(origin)
    aim(strip, operands, origin, first)
    strip.out = pick(is_staged(results), operands.scratch + job.stage_at, strip.out)
    is_last = (first + count).equals(results.boxes.filters.size)
    strip.columns, strip.spare = count, where(is_last, results.stored_filters - first - count, 0)


@helper
def deliver(job: Any, box: Any, operands: Any, first_filter: int, filters: int) -> None:
    """Transpose a staged pass of filters into a result whose channels are not adjacent."""
    delivery, item_bytes = job.results.delivery, job.results.epilogue.item_bytes
    stage, out = operands.scratch + job.stage_at, operands.out
    whole_rows = box.columns.count == job.results.boxes.columns.size
    runs = 1 if delivery.joins_rows and whole_rows else box.rows.count
    pixels = box.rows.count * box.columns.count // runs
    corner = first_filter * delivery.steps.target_row + box.columns.start * job.width.output.out
    for image in range(box.images.start, box.images.start + box.images.count):
        for row in range(box.rows.start, box.rows.start + runs):
            target = out + (corner + image * delivery.image_step + row * delivery.row_step) * item_bytes
            copy_matrix(delivery.copy, delivery.steps, stage, target, filters, pixels, 0)
            stage += pixels * delivery.steps.source_column * item_bytes
