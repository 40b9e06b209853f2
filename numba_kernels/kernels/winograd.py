"""Winograd convolution: transform a box's patches, multiply them point by point, and transform back."""

import operator
from collections.abc import Callable
from typing import Any

from numba_kernels.kernels.box import (
    aim_at_filters,
    deliver,
    is_staged,
    locate,
    locate_run,
    new_box,
    new_span,
    patch_offsets,
    pixel_count,
)
from numba_kernels.kernels.epilogue import Sums, clear_spare_lanes, finish, finish_simply, is_simple
from numba_kernels.kernels.launch import Operands, forget
from numba_kernels.kernels.strip import as_rows, new_strip, prefetch_step, set_line, set_row, start_strip
from numba_kernels.kernels.winograd_transforms import transform_input, transform_output, transform_weight
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import cast_to, invoke, routine, traced
from numba_kernels.simd.flow import Variable, either, repeat
from numba_kernels.simd.lanes import fold
from numba_kernels.simd.pointer import Pointer, pick, stack
from numba_kernels.simd.value import Value, at_most, constant, fma
from shapes.conv.winograd import INPUTS, OUTPUTS, PRODUCTS, WHOLE, WeightsJob, WinogradJob
from shapes.target import BLOCK

_floats = cast_to("float32")


def build_winograd_weights(side: int) -> Routine:
    @traced
    def transform(taps: Any, tap_step: Any, points: Any, point_step: Any) -> None:
        rows = [
            transform_weight([(taps + tap_step * (3 * i + j)).load(BLOCK // 2) for j in range(3)], side)
            for i in range(3)
        ]
        for j, column in enumerate(zip(*rows, strict=True)):
            for i, point in enumerate(transform_weight(column, side)):
                (points + point_step * (i * (side + 2) + j)).store(point)

    def transform_weights(job: WeightsJob, operands: Operands, start: int, stop: int) -> None:
        for row in range(start, stop):
            taps, points = (
                _floats(operands.x) + row * 9 * job.pass_filters,
                _floats(operands.out) + row * job.pass_filters,
            )
            for first in range(0, job.pass_filters, BLOCK // 2):
                transform(taps + first, job.pass_filters, points + first, job.point_step)

    return routine(transform_weights)


def _transform_patch(
    side: int, lanes: int, job: Any, source: Callable[[int, Value], Pointer], target: Pointer
) -> None:
    """Down each column into the stack, then along each row out to the points."""
    size = side + 2
    halfway = stack("float32", size * size * BLOCK)
    for j in repeat(size):
        column = [source(i, j) for i in range(size)]
        for first in range(0, BLOCK, lanes):
            for k, value in enumerate(transform_input([(pixel + first).load(lanes) for pixel in column])):
                (halfway + j * BLOCK + (k * size * BLOCK + first)).store(value)
    point_step = job.input_point
    for i in repeat(size):
        row, points = halfway + i * (size * BLOCK), target + i * size * point_step
        for first in range(0, BLOCK, lanes):
            for k, value in enumerate(
                transform_input([(row + (j * BLOCK + first)).load(lanes) for j in range(size)])
            ):
                (points + point_step * k + first).store(value)


def _input_transformer(side: int, lanes: int) -> Callable[..., None]:
    @traced
    def transform_inputs(job: Any, plane: Any, row: Any, column: Any, target: Any) -> None:
        height, width = job.height, job.width
        top, left, row_step, column_step = row - height.before, column - width.before, height.step, width.step
        corner = plane + top * row_step + left * column_step
        inside = (top >= 0) & (left >= 0) & (top + side + 2 <= height.size) & (left + side + 2 <= width.size)
        with either(inside) as (interior, padded_border):
            with interior:
                _transform_patch(
                    side, lanes, job, lambda i, j: corner + j * column_step + row_step * i, target
                )
            with padded_border:
                zeros = stack("float32", BLOCK)
                zeros.store(constant(0, "float32", BLOCK))
                rows, columns = height.size.bits_as("uint64"), width.size.bits_as("uint64")

                def pixel_or_zeros(i: int, j: Value) -> Pointer:
                    within = ((top + i).bits_as("uint64") < rows) & ((left + j).bits_as("uint64") < columns)
                    return pick(within, corner + j * column_step + row_step * i, zeros)

                _transform_patch(side, lanes, job, pixel_or_zeros, target)

    return transform_inputs


def _output_transformer(side: int, lanes: int) -> Callable[..., Any]:
    size = side + 2

    @traced
    def transform_outputs(
        job: Any, strip: Any, box: Any, products: Any, image: Any, row: Any, column: Any
    ) -> Any:
        """Finish and store one block of a patch. Returns 0, or NaN if a sum was not finite."""
        direct, point_step = job.direct, job.product_point
        halfway = stack("float32", side * size * BLOCK)
        for j in repeat(size):
            points = products + j * point_step
            for first in range(0, BLOCK, lanes):
                values = [(points + point_step * (i * size) + first).load(lanes) for i in range(size)]
                for k, value in enumerate(transform_output(values)):
                    (halfway + j * BLOCK + (k * size * BLOCK + first)).store(value)
        offsets = patch_offsets(direct, box, image, row, column)
        width = at_most(box.columns.start + box.columns.count - column, side)
        simple = is_simple(strip, BLOCK) & (strip.epilogue.bias.moves >= strip.epilogue.bias.present)
        poison = Variable(constant(0, "float32", BLOCK))
        for i in repeat(at_most(box.rows.start + box.rows.count - row, side)):
            outputs = transform_output(
                [(halfway + i * (size * BLOCK) + j * BLOCK).load(BLOCK) for j in range(size)]
            )
            poison.value = fma(sum(outputs[1:], outputs[0]), 0.0, poison.value)

            offset = offsets(i, 0)
            vectors = [[output] for output in outputs]
            with either(simple & width.equals(side)) as (simply, generally):
                with simply:
                    finish_simply(Sums(vectors, side), strip, "float32", offset, strip.bias.cast("float32"))
                with generally:
                    finish(Sums(vectors, width), strip, "float32", offset)
                    clear_spare_lanes(strip, "float32", width, offset)
        return fold(poison.value, operator.add)

    return transform_outputs


@helper
def _multiply_points(
    job: WinogradJob, operands: Any, strip: Any, points: Any, filters: Any, inputs: Any, products: Any
) -> None:
    """For each point, (patches x channels) @ (channels x filters)."""
    direct = job.direct
    weights = _floats(operands.y) + job.weights_at + filters.start // direct.pass_filters * job.weight_pass
    passes = (filters.count + direct.pass_filters - 1) // direct.pass_filters
    for point in range(points.start, points.start + points.count):
        for i in range(passes):
            done = i * direct.pass_filters
            is_last = filters.start + done + direct.pass_filters >= direct.results.boxes.filters.size
            strip.a, strip.b = (
                inputs + point * job.input_point,
                weights + point * job.weight_point + i * job.weight_pass,
            )
            following = weights + (point + 1) * job.weight_point
            goes_on = i + 1 < passes or job.phase == PRODUCTS
            strip.ahead = _floats(strip.b) + job.weight_pass if goes_on else following
            strip.out = products + point * job.product_point + done
            strip.columns = job.last_pass_filters if is_last else direct.pass_filters
            invoke(job.last_tile if is_last else direct.tile, strip)


def build_winograd(side: int, lanes: int) -> Routine:
    transform_inputs, transform_outputs = _input_transformer(side, lanes), _output_transformer(side, lanes)
    point_count = (side + 2) ** 2

    @helper
    def transform_block(job: WinogradJob, operands: Any, box: Any, block: int, inputs: Any) -> None:
        target = inputs + block * BLOCK
        for image in range(box.images.start, box.images.start + box.images.count):
            plane = _floats(operands.x) + image * job.direct.results.image.x + block * job.direct.x_block
            for i in range((box.rows.count + side - 1) // side):
                for j in range((box.columns.count + side - 1) // side):
                    transform_inputs(
                        job, plane, box.rows.start + i * side, box.columns.start + j * side, target
                    )
                    target += job.input_patch

    @helper
    def finish_box(job: WinogradJob, operands: Any, strip: Any, box: Any, products: Any) -> float:
        """Returns 0, or NaN if a sum was not finite."""
        poison = 0.0
        for done in range(0, box.filters.count, BLOCK):
            first, source = box.filters.start + done, products + done
            aim_at_filters(strip, job.direct, operands, first, min(box.filters.count - done, BLOCK))
            for image in range(box.images.start, box.images.start + box.images.count):
                for i in range((box.rows.count + side - 1) // side):
                    for j in range((box.columns.count + side - 1) // side):
                        row, column = box.rows.start + i * side, box.columns.start + j * side
                        poison += transform_outputs(job, strip, box, source, image, row, column)
                        source += job.product_patch
            if is_staged(job.direct.results):
                deliver(job.direct, box, operands, first, strip.columns)
        return poison

    @helper
    def patches_between(box: Any, boxes: Any, start: int, stop: int) -> int:
        """In those slices of one box. It overwrites `box`."""
        if start == stop:
            return 0
        locate_run(box, boxes, start, stop)
        return pixel_count(box, side)

    def convolve_boxes(job: WinogradJob, operands: Operands, start: int, stop: int) -> None:
        direct, boxes, memo, whole = job.direct, job.direct.results.boxes, operands.memo, job.phase == WHOLE
        box, part, points = new_box(), new_box(), new_span()
        multiplying, finishing = new_strip(), new_strip()
        memory = operands.scratch if whole else operands.shared
        inputs, products = _floats(memory + job.inputs_at), _floats(memory + job.products_at)
        start_strip(finishing, direct.results.epilogue)
        start_strip(multiplying, job.products)
        set_line(multiplying, direct.group_channels, 1, direct.pass_filters)
        multiplying.rows, multiplying.block_rows = as_rows(operands.scratch), job.box_patches
        blocks = (direct.group_channels + BLOCK - 1) // BLOCK
        passes = (boxes.filters.size + boxes.filters.chunk - 1) // boxes.filters.chunk
        while start < stop:
            if job.phase == PRODUCTS:
                end = min(start - start % passes + passes, stop)
                locate(box, boxes, start)
                box.filters.count = min(
                    (end - start) * box.filters.count, boxes.filters.size - box.filters.start
                )
            else:
                end = locate_run(box, boxes, start, stop)
            patches = pixel_count(box, side)
            # A phase's memory holds the patches of all the slices, and a worker's only those of its run.
            origin = start if whole else start - start % boxes.slices
            if job.phase == INPUTS or (whole and memo.copied != box.place + 1):
                memo.copied, own_block = box.place + 1, start // boxes.slices
                target = inputs + patches_between(part, boxes, origin, start) * job.input_patch
                for block in range(0 if whole else own_block, blocks if whole else own_block + 1):
                    transform_block(job, operands, box, block, target)
            own = products + (0 if whole else box.filters.start)
            if patches and (whole or job.phase == PRODUCTS):
                for i in range(memo.listed_count, patches):
                    set_row(multiplying.rows[i], i * job.input_patch, 0, 0, i * job.product_patch)
                memo.listed_count, multiplying.row_count = max(memo.listed_count, patches), patches
                multiplying.ahead_step_bytes = prefetch_step(patches, direct.tile_rows)
                points.start, points.count = 0 if whole else start // passes, point_count if whole else 1
                _multiply_points(job, operands, multiplying, points, box.filters, inputs, own)
            # Slice by slice, so that what is redone does not depend on how tasks were joined.
            for task in range(start, end if whole or job.phase == OUTPUTS else start):
                source = own + patches_between(part, boxes, origin, task) * job.product_patch
                locate_run(part, boxes, task, task + 1)
                if pixel_count(part) and finish_box(job, operands, finishing, part, source) != 0:
                    # A NaN or an infinity has been smeared over whole patches.
                    forget(memo)
                    invoke(job.redo, direct, operands, task, task + 1)
                    forget(memo)
            start = end

    return routine(convolve_boxes)
