"""Convolution and pooling with neighbouring pixels in the lanes."""

from numba_kernels.kernels.borders import find_stretch, new_stretch
from numba_kernels.kernels.conv.box import locate, new_flat_box
from numba_kernels.kernels.cursor import move, origin
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.layout.matrix import copy_matrix
from numba_kernels.kernels.tile.strip import aim, new_strip, start_strip
from numba_kernels.kernels.tile.tables import entry, put, replicate, set_line
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import cast_to, codegen, invoke, on_stack, routine
from numba_kernels.simd.convert import number_as
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.runs import fill_run
from numba_kernels.simd.vector import Vector, constant, index, where
from shapes.borders import CONSTANT
from shapes.conv.planar import PlanarJob, PlanarOperands
from shapes.layout.matrix import MatrixCopy

_IMAGE, _CHANNEL, _ROW, _COLUMN = range(4)
_new_copy = on_stack(MatrixCopy)


@codegen
def _pad(stage: Pointer, count: Vector, job: Pointer) -> None:
    fill_run(stage, count, number_as(job.padding, stage.element))


@helper
def _stage_mapped(job: Pointer, plane: Pointer, stage: Pointer, top: int, left: int, rows: int) -> None:
    """A matrix for each stretch of rows and of columns that lies evenly in x."""
    height, width, down, along = job.windows[0], job.windows[1], new_stretch(), new_stretch()
    copy, i = _new_copy(), 0
    copy[0] = job.staging
    while i < rows:
        find_stretch(down, height.border, height.size, top + i, rows - i)
        j = 0
        while j < job.stage_row:
            find_stretch(
                along, width.border, width.size, left + j * width.stride, (job.stage_row - j) * width.stride
            )
            columns = (along.count + width.stride - 1) // width.stride
            copy.source_row = job.staging.source_row * down.slope
            copy.source_column = job.staging.source_column * along.slope
            corner = plane + (down.source * job.axes[_ROW].x + along.source * job.axes[_COLUMN].x)
            copy_matrix(copy, corner, stage + i * job.stage_row + j, down.count, columns)
            j += columns
        i += down.count


@helper
def _stage_plane(job: Pointer, box: Pointer, plane: Pointer, stage: Pointer, tap: int) -> None:
    """Copy what the box reads of one channel, from the given tap on, with its padding filled in."""
    height, width = job.windows[0], job.windows[1]
    top = box.rows.start * height.stride - height.before
    left = box.columns.start * width.stride - width.before + tap * width.dilation
    rows = (box.rows.count - 1) * height.stride + (height.kernel - 1) * height.dilation + 1
    if height.border != CONSTANT or width.border != CONSTANT:
        return _stage_mapped(job, plane, stage, top, left, rows)
    first_row, first_column = max(-top, 0), max(-(left // width.stride), 0)
    row_count = min(height.size - top, rows) - first_row
    column_count = min(-((left - width.size) // width.stride), job.stage_row) - first_column
    if row_count < rows or column_count < job.stage_row:
        _pad(stage, rows * job.stage_row, job)
    if row_count > 0 and column_count > 0:
        row, column = top + first_row, left + first_column * width.stride
        corner = plane + (row * job.axes[_ROW].x + column * job.axes[_COLUMN].x)
        copy_matrix(
            job.staging, corner, stage + first_row * job.stage_row + first_column, row_count, column_count
        )


@helper
def _list_vectors(job: Pointer, box: Pointer, rows: Pointer) -> int:
    """A row of the tile is a vector of pixels. The last of an image row overlaps its neighbour."""
    down, along = job.axes[_ROW], job.axes[_COLUMN]
    count, last = (box.columns.count + job.lanes - 1) // job.lanes, max(box.columns.count - job.lanes, 0)
    for vector in range(count):
        j = min(vector * job.lanes, last)
        put(rows + vector, entry(j, 0, j * along.residual, j))
    return replicate(
        rows, count, box.rows.count, entry(job.windows[0].stride * job.stage_row, 0, down.residual, down.out)
    )


@codegen
def _list_taps(job: Pointer, depth: Pointer, table: Pointer) -> None:
    """A line for each row of taps of each channel."""
    height, width = job.windows[0], job.windows[1]
    set_line(depth, width.kernel, where(width.stride.equals(1), width.dilation, job.stage_copy), index(1))
    put(table, constant(0, "int64", 2))
    count = replicate(table, index(1), height.kernel, entry(height.dilation * job.stage_row, width.kernel))
    count = replicate(table, count, job.group_channels, entry(job.stage_channel, count * width.kernel))
    depth.bursts, depth.lines, depth.end = table, table, table + count


def build(dtype: str) -> Routine:
    typed = cast_to(dtype)

    def planar(job: PlanarJob, operands: PlanarOperands, tasks: Tasks) -> None:
        box, strip, stage, axes = new_flat_box(), new_strip(), typed(operands.stage), job.axes
        depth = job.group_channels * job.windows[0].kernel * job.windows[1].kernel
        start_strip(strip, job.epilogue)
        _list_taps(job, strip.depth, operands.depth)
        strip.rows, strip.a = operands.rows, stage
        listed_rows = listed_columns = 0
        for task in range(tasks.start, tasks.stop):
            locate(box, job.boxes, task)
            if box.rows.count != listed_rows or box.columns.count != listed_columns:
                listed_rows, listed_columns = box.rows.count, box.columns.count
                strip.row_count, strip.columns = (
                    _list_vectors(job, box, strip.rows),
                    min(listed_columns, job.lanes),
                )
            group, image = box.filters.start, operands.x + box.images.start * axes[_IMAGE].x
            for channel in range(job.group_channels):
                plane = image + (group * job.group_channels + channel) * axes[_CHANNEL].x
                for tap in range(job.copies):
                    _stage_plane(
                        job, box, plane, stage + channel * job.stage_channel + tap * job.stage_copy, tap
                    )
            for own_filter in range(group * job.group_filters, (group + 1) * job.group_filters):
                cursor = origin(axes)
                move(cursor, axes[_IMAGE], box.images.start)
                move(cursor, axes[_CHANNEL], own_filter)
                move(cursor, axes[_ROW], box.rows.start)
                aim(strip, operands, cursor, box.columns.start)
                strip.b = typed(operands.weight) + own_filter * depth
                invoke(job.tile, strip)

    return routine(planar)
