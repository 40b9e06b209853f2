"""Convolution and pooling with neighbouring pixels in the lanes."""

from typing import Any

from numba_kernels.kernels.box import locate, new_box
from numba_kernels.kernels.cursor import clear, move, new_offsets
from numba_kernels.kernels.formulas import number_as
from numba_kernels.kernels.launch import Operands
from numba_kernels.kernels.reorder import copy_matrix, fill_run
from numba_kernels.kernels.strip import aim, as_rows, new_strip, set_loop, set_row, start_strip
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import cast_to, invoke, routine, traced
from shapes.conv.planar import PlanarJob


@traced
def _pad(stage: Any, count: Any, job: Any) -> None:
    fill_run(stage, count, number_as(job.padding, stage.element))


@helper
def _stage_plane(job: PlanarJob, box: Any, plane: Any, stage: Any, tap: int) -> None:
    """Copy what the box reads of one channel, from the given tap on, with its padding filled in."""
    height, width = job.height, job.width
    top = box.rows.start * height.stride - height.before
    left = box.columns.start * width.stride - width.before + tap * width.dilation
    rows = (box.rows.count - 1) * height.stride + (height.kernel - 1) * height.dilation + 1
    first_row, first_column = max(-top, 0), max(-(left // width.stride), 0)
    row_count = min(height.size - top, rows) - first_row
    column_count = min(-((left - width.size) // width.stride), job.stage_row) - first_column
    if row_count < rows or column_count < job.stage_row:
        _pad(stage, rows * job.stage_row, job)
    if row_count > 0 and column_count > 0:
        corner = (top + first_row) * job.row.x + (left + first_column * width.stride) * job.column.x
        target = stage + first_row * job.stage_row + first_column
        copy_matrix(
            job.copy, job.steps, plane + corner * job.x_item_bytes, target, row_count, column_count, 0
        )


@helper
def _list_vectors(job: PlanarJob, box: Any, rows: Any) -> int:
    """A row of the tile is a vector of pixels. The last of an image row overlaps its neighbour."""
    count, last = 0, max(box.columns.count - job.lanes, 0)
    for i in range(box.rows.count):
        for vector in range((box.columns.count + job.lanes - 1) // job.lanes):
            j = min(vector * job.lanes, last)
            residual = i * job.row.residual + j * job.column.residual
            set_row(rows[count], i * job.height.stride * job.stage_row + j, 0, residual, i * job.row.out + j)
            count += 1
    return count


def build_planar(dtype: str) -> Routine:
    typed = cast_to(dtype)

    def filter_boxes(job: PlanarJob, operands: Operands, start: int, stop: int) -> None:
        box, strip, offsets = new_box(), new_strip(), new_offsets()
        stage, taps = typed(operands.scratch + job.stage_at), job.height.kernel * job.width.kernel
        start_strip(strip, job.epilogue)
        set_loop(strip.outer, job.group_channels, job.stage_channel, taps)
        set_loop(strip.middle, job.height.kernel, job.height.dilation * job.stage_row, job.width.kernel)
        set_loop(
            strip.steps, job.width.kernel, job.width.dilation if job.width.stride == 1 else job.stage_copy, 1
        )
        strip.rows, strip.a = as_rows(operands.scratch), stage
        listed_rows = listed_columns = 0
        for task in range(start, stop):
            locate(box, job.boxes, task)
            if box.rows.count != listed_rows or box.columns.count != listed_columns:
                listed_rows, listed_columns = box.rows.count, box.columns.count
                strip.row_count, strip.columns = (
                    _list_vectors(job, box, strip.rows),
                    min(listed_columns, job.lanes),
                )
            group = box.filters.start
            for channel in range(job.group_channels):
                plane = (
                    box.images.start * job.image.x + (group * job.group_channels + channel) * job.channel.x
                )
                for tap in range(job.copies):
                    target = stage + channel * job.stage_channel + tap * job.stage_copy
                    _stage_plane(job, box, operands.x + plane * job.x_item_bytes, target, tap)
            for own_filter in range(group * job.group_filters, (group + 1) * job.group_filters):
                clear(offsets)
                move(offsets, job.image, box.images.start)
                move(offsets, job.channel, own_filter)
                move(offsets, job.row, box.rows.start)
                aim(strip, operands, offsets, box.columns.start)
                strip.b = typed(operands.y) + own_filter * job.group_channels * taps
                invoke(job.tile, strip)

    return routine(filter_boxes)
