"""Winograd convolution: transform a box's patches, multiply them point by point, and transform back.

In a volume each plane is transformed once, and the products sum over the taps of the depth as over channels.
"""

from numba_kernels.kernels.borders import folded
from numba_kernels.kernels.conv.box import (
    aim_at_filters,
    deliver,
    from_planes,
    locate,
    locate_slices,
    new_box,
    new_span,
)
from numba_kernels.kernels.conv.winograd_patches import input_transformer, output_transformer
from numba_kernels.kernels.cursor import part_count
from numba_kernels.kernels.launch.share import Tasks, forget, new_tasks
from numba_kernels.kernels.launch.status import report
from numba_kernels.kernels.tile.strip import new_strip, prefetch_stride, start_strip
from numba_kernels.kernels.tile.tables import entry, put, replicate, set_line
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import address, cast_to, codegen, invoke, routine
from numba_kernels.simd.flow import Variable, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, index, where
from shapes.conv.winograd import INPUTS, OUTPUTS, PRODUCTS, WHOLE, Patch, WinogradJob, WinogradOperands
from shapes.target import BLOCK

_floats = cast_to("float32")
_FAR_OUTSIDE = -(2**41)
"""A row at which a patch is all zeros."""


@helper
def _multiply_points(
    job: Pointer, operands: Pointer, strip: Pointer, points: Pointer, filters: Pointer
) -> None:
    """For each point, (patches x channels) @ (channels x filters)."""
    weights = _floats(operands.points) + filters.start // job.pass_filters * job.point_pass
    products = _floats(operands.products) + (0 if job.phase == WHOLE else filters.start)
    passes = (filters.count + job.pass_filters - 1) // job.pass_filters
    for point in range(points.start, points.start + points.count):
        for i in range(passes):
            done, b = i * job.pass_filters, weights + point * job.weight_point + i * job.point_pass
            is_last = filters.start + done + job.pass_filters >= job.boxes.filters.size
            strip.a, strip.b = _floats(operands.inputs) + point * job.input_point, b
            goes_on = i + 1 < passes or job.phase == PRODUCTS
            strip.ahead = b + job.point_pass if goes_on else weights + (point + 1) * job.weight_point
            strip.out = products + point * job.product_point + done
            strip.columns = job.last_pass_filters if is_last else job.pass_filters
            invoke(job.product_passes.last_tile if is_last else job.product_passes.tile, strip)


@codegen
def _list_depth(job: Pointer, depth: Pointer, table: Pointer, plane_patches: Vector) -> None:
    """The channels, for each tap across the planes."""
    taps, blocks = from_planes(job.slides, job).window.kernel, job.group_channels // BLOCK
    to_block = entry(index(1), job.pass_filters) * BLOCK
    to_tap = entry(plane_patches * job.input_patch, job.group_channels * job.pass_filters)
    set_line(depth, job.group_channels % BLOCK, index(1), job.pass_filters)
    put(table, to_block * 0)
    depth.bursts = table
    depth.lines = lines = table + replicate(table, replicate(table, index(1), blocks, to_block), taps, to_tap)
    put(lines, to_block * blocks)
    depth.end = lines + replicate(lines, index(1), where(depth.line_length > 0, taps, 0), to_tap)


@codegen
def redo_directly(job: Pointer, operands: Pointer, tasks: Pointer, task: Vector) -> None:
    """A NaN or an infinity has been smeared over whole patches. The direct body overwrites our rows."""
    own = new_tasks()
    own.start, own.stop = task, task + 1
    forget(own.memo)
    invoke(job.redo, job, operands, own)
    forget(tasks.memo)


def build(patch: Patch, lanes: int) -> Routine:
    side, size, point_count = patch.side, patch.size, patch.points
    transform_inputs, transform_outputs = (
        input_transformer(size, lanes),
        output_transformer(side, size, lanes),
    )

    @codegen
    def plane_patches(job: Pointer, box: Pointer) -> Vector:
        spans = from_planes(box.spans, job)
        rows, columns = ((spans[axis].count + side - 1) // side for axis in (1, 2))
        return rows * columns

    @codegen
    def patch_count(job: Pointer, box: Pointer) -> Vector:
        return from_planes(box.spans, job).count * plane_patches(job, box)

    @codegen
    def patches_between(job: Pointer, box: Pointer, start: Vector, stop: Vector) -> Vector:
        """In those slices of one box. It overwrites `box`."""
        count = Variable(0)
        with when(start.differs(stop)):
            locate_slices(box, job.boxes, start, stop)
            count.value = patch_count(job, box)
        return count.value

    @helper
    def transform_block(job: Pointer, operands: Pointer, box: Pointer, block: int, inputs: Pointer) -> None:
        destination, spans, across = (
            inputs + block * BLOCK,
            from_planes(box.spans, job),
            from_planes(job.slides, job),
        )
        volume = box.spans[0].start * (len(job.slides) - 3)
        x, depth = _floats(operands.x) + volume * job.slides[0].x_input + block * job.x_block, across.window
        for turn in range(spans[0].count + depth.kernel - 1):
            plane = folded(depth, spans[0].start + turn - depth.before)
            top = spans[1].start if 0 <= plane < depth.size else _FAR_OUTSIDE
            for i in range((spans[1].count + side - 1) // side):
                for j in range((spans[2].count + side - 1) // side):
                    transform_inputs(
                        job,
                        x + plane * across.x_input,
                        top + i * side,
                        spans[2].start + j * side,
                        destination,
                    )
                    destination += job.input_patch

    @helper
    def finish_box(job: Pointer, operands: Pointer, strip: Pointer, box: Pointer, products: Pointer) -> float:
        """Returns 0, or NaN if a sum was not finite."""
        poison, spans = 0.0, from_planes(box.spans, job)
        for done in range(0, box.filters.count, BLOCK):
            first, source = box.filters.start + done, products + done
            aim_at_filters(strip, job, operands, first, min(box.filters.count - done, BLOCK))
            for plane in range(spans[0].start, spans[0].start + spans[0].count):
                for i in range((spans[1].count + side - 1) // side):
                    for j in range((spans[2].count + side - 1) // side):
                        row, column = spans[1].start + i * side, spans[2].start + j * side
                        poison += transform_outputs(job, strip, box, source, plane, row, column)
                        source += job.product_patch
            deliver(job, box, operands, first, strip.columns)
        return poison

    def winograd(job: WinogradJob, operands: WinogradOperands, tasks: Tasks) -> None:
        start, stop, memo, boxes, whole = tasks.start, tasks.stop, tasks.memo, job.boxes, job.phase == WHOLE
        box, part, points = new_box(), new_box(), new_span()
        multiplying, finishing = new_strip(), new_strip()
        start_strip(finishing, job.epilogue)
        start_strip(multiplying, job.product_epilogue)
        multiplying.rows, multiplying.unsliced_rows = operands.rows, job.box_patches
        blocks, passes = (job.group_channels + BLOCK - 1) // BLOCK, part_count(boxes.filters)
        while start < stop:
            if job.phase == PRODUCTS:
                end = min(start - start % passes + passes, stop)
                locate(box, boxes, start)
                box.filters.count = min(
                    (end - start) * box.filters.count, boxes.filters.size - box.filters.start
                )
            else:
                end = locate_slices(box, boxes, start, stop)
            patches = patch_count(job, box)
            # Shared memory holds the patches of all slices, and a worker's only those that it has joined.
            first = start if whole else start - start % boxes.slices
            if job.phase == INPUTS or (whole and memo.copied != box.place + 1):
                memo.copied, own_block = box.place + 1, start // boxes.slices
                destination = (
                    _floats(operands.inputs) + patches_between(job, part, first, start) * job.input_patch
                )
                for block in range(0 if whole else own_block, blocks if whole else own_block + 1):
                    transform_block(job, operands, box, block, destination)
            if patches and (whole or job.phase == PRODUCTS):
                for i in range(memo.listed_count, patches):
                    put(multiplying.rows + i, entry(i * job.input_patch, 0, 0, i * job.product_patch))
                memo.listed_count, multiplying.row_count = max(memo.listed_count, patches), patches
                _list_depth(job, multiplying.depth, operands.channels, plane_patches(job, box))
                multiplying.ahead_stride_bytes = prefetch_stride(patches, job.passes.tile_rows)
                points.start, points.count = 0 if whole else start // passes, point_count if whole else 1
                _multiply_points(job, operands, multiplying, points, box.filters)
            products = _floats(operands.products) + (0 if whole else box.filters.start)
            # Slice by slice, so that what is redone does not depend on how tasks were joined.
            for task in range(start, end if whole or job.phase == OUTPUTS else start):
                source = products + patches_between(job, part, first, task) * job.product_patch
                locate_slices(part, boxes, task, task + 1)
                if patch_count(job, part) and finish_box(job, operands, finishing, part, source) != 0:
                    if address(job.redo):
                        redo_directly(job, operands, tasks, task)
                    else:
                        report(tasks, 0, 0, 0)
            start = end

    return routine(winograd)
