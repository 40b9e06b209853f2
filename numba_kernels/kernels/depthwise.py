"""Depthwise convolution on a tile of neighbouring outputs, one register's worth of channels at a time."""

from contextlib import nullcontext
from typing import Any

from numba_kernels.kernels.box import (
    aim_at_filters,
    deliver,
    is_staged,
    locate_run,
    new_box,
    patch_offsets,
    pixel_count,
)
from numba_kernels.kernels.epilogue import (
    Sums,
    clear_spare_lanes,
    finish,
    finish_simply,
    is_simple,
    simple_bias,
)
from numba_kernels.kernels.launch import Operands
from numba_kernels.kernels.strip import new_strip, start_strip
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import routine, traced
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, times, when
from numba_kernels.simd.value import Value, at_least, at_most, constant, fma
from shapes.conv.depthwise import DepthwiseJob
from shapes.dtypes import working
from shapes.target import BLOCK


def build_depthwise(stored: str, lanes: int, outputs: int, taps: int, stride: int, adjacent: bool) -> Routine:
    """`adjacent` says that neighbouring pixels of x are one block apart, as in a Blocked."""
    dtype, inputs = working(stored), (outputs - 1) * stride + taps

    def accumulate(job: Any, x: Any, weights: Any, row_taps: Value, left: Value | None) -> list[list[Value]]:
        """`left` is the column of the first input, and is given only where some may lie outside the image."""
        down, along = job.window.height, job.window.width
        sums = [Variable(constant(0, dtype, lanes)) for _ in range(outputs)]
        x_offset, weight_offset = Variable(0), Variable(0)
        pixel_step, size = BLOCK if adjacent else along.x_tap, job.width.size.bits_as("uint64")
        for _ in times(row_taps):
            row, row_weights = x + x_offset.value, weights + weight_offset.value
            factors = [convert((row_weights + along.weight_tap * j).load(lanes), dtype) for j in range(taps)]
            for i in range(inputs):
                with nullcontext() if left is None else when((left + i).bits_as("uint64") < size):
                    value = convert((row + pixel_step * i).load(lanes), dtype)
                    for output, total in enumerate(sums):
                        if 0 <= i - output * stride < taps:
                            total.value = fma(value, factors[i - output * stride], total.value)
            x_offset.value += down.x_tap
            weight_offset.value += down.weight_tap
        return [[total.value] for total in sums]

    @traced
    def convolve_plane(job: Any, operands: Any, strip: Any, box: Any, image: Any, first_filter: Any) -> None:
        window, height, width = job.window, job.height, job.width
        channel = first_filter // BLOCK * window.x_block + first_filter % BLOCK
        plane = operands.x.cast(stored) + image * window.results.image.x + channel
        pass_start = first_filter // window.pass_filters * window.weight_pass
        weights = operands.y.cast(dtype) + pass_start + first_filter % window.pass_filters
        simple, bias = is_simple(strip, lanes), simple_bias(strip, stored, dtype, lanes, 1)
        offsets = patch_offsets(window, box, image, box.rows.start, box.columns.start)
        for i in repeat(box.rows.count):
            top = (box.rows.start + i) * height.stride - height.before
            first_tap, row_taps = Variable(0), Variable(height.kernel)
            with when((top < 0) | (top + (height.kernel - 1) * height.dilation >= height.size)):
                first_tap.value = (at_least(-top, 0) + height.dilation - 1) // height.dilation
                below = (at_least(height.size - top, 0) + height.dilation - 1) // height.dilation
                row_taps.value = at_most(below, height.kernel) - first_tap.value
            skipped = first_tap.value * window.height.x_tap + window.height.x_origin + window.width.x_origin
            row = plane + (box.rows.start + i) * window.height.output.x + skipped
            row_weights = weights + first_tap.value * window.height.weight_tap
            for tile in repeat((box.columns.count + outputs - 1) // outputs):
                # The last tile of a row overlaps its neighbour.
                done = at_most(tile * outputs, at_least(box.columns.count - outputs, 0))
                left = (box.columns.start + done) * stride - width.before
                x = row + (box.columns.start + done) * window.width.output.x
                count = at_most(box.columns.count - done, outputs)
                sums = Sums([[constant(0, dtype, lanes)]] * outputs, outputs)
                with either((left >= 0) & (left + inputs <= width.size)) as (interior, padded_border):
                    with interior:
                        sums.set(accumulate(job, x, row_weights, row_taps.value, None))
                    with padded_border:
                        sums.set(accumulate(job, x, row_weights, row_taps.value, left))
                offset = offsets(i, done)
                with either(simple & count.equals(outputs)) as (simply, generally):
                    with simply:
                        finish_simply(sums, strip, stored, offset, bias)
                    with generally:
                        sums.height = count
                        finish(sums, strip, stored, offset)
            clear_spare_lanes(strip, stored, box.columns.count, offsets(i, 0))

    def convolve_boxes(job: DepthwiseJob, operands: Operands, start: int, stop: int) -> None:
        box, strip, window = new_box(), new_strip(), job.window
        start_strip(strip, window.results.epilogue)
        while start < stop:
            start = locate_run(box, window.results.boxes, start, stop)
            if not pixel_count(box):
                continue
            end = box.filters.start + box.filters.count
            for first in range(box.filters.start, end, lanes):
                aim_at_filters(strip, window, operands, first, min(end - first, lanes))
                for image in range(box.images.start, box.images.start + box.images.count):
                    convolve_plane(job, operands, strip, box, image, first)
                if is_staged(window.results):
                    deliver(window, box, operands, first, strip.columns)

    return routine(convolve_boxes)
