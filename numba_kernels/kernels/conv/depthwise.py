"""Depthwise convolution on a tile of neighbouring outputs, one register's worth of channels at a time."""

from contextlib import nullcontext

from numba_kernels.kernels.borders import folded
from numba_kernels.kernels.conv.box import (
    aim_at_filters,
    deliver,
    locate_slices,
    new_flat_box,
    patch_offsets,
    pixel_count,
)
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.tile.epilogue import (
    clear_spare_lanes,
    finish,
    finish_simply,
    is_simple,
    simple_bias,
)
from numba_kernels.kernels.tile.strip import new_strip, start_strip
from numba_kernels.kernels.tile.sums import Sums
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, times, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_least, at_most, constant, fma
from shapes.borders import CONSTANT
from shapes.conv.depthwise import DepthwiseKind
from shapes.conv.job import ConvJob, ConvOperands
from shapes.target import BLOCK


def build(kind: DepthwiseKind) -> Routine:
    types, dtype, lanes = kind.types, kind.types.sums, kind.lanes
    outputs, taps, stride = kind.outputs, kind.taps, kind.stride
    inputs = (outputs - 1) * stride + taps

    def accumulate(
        slides: Pointer, x: Pointer, weights: Pointer, top: Vector, row_taps: Vector, left: Vector | None
    ) -> list[list[Vector]]:
        """`left` is the column of the first input, and is given only where some may lie outside the image."""
        down, along = slides[1], slides[2]
        sums = [Variable(constant(0, dtype, lanes)) for _ in range(outputs)]
        x_offset, weight_offset, at = Variable(0), Variable(0), Variable(top)
        pixel_stride, size = BLOCK if kind.adjacent else along.x_tap, along.window.size.bits_as("uint64")
        for _ in times(row_taps):
            if kind.mapped:
                x_offset.value = (folded(down.window, at.value) - top) * down.x_input
                at.value += down.window.dilation
            row, row_weights = x + x_offset.value, weights + weight_offset.value
            factors = [convert((row_weights + along.weight_tap * j).load(lanes), dtype) for j in range(taps)]
            for i in range(inputs):
                j = folded(along.window, left + i) - left if kind.mapped and left is not None else i
                with nullcontext() if left is None else when((left + j).bits_as("uint64") < size):
                    value = convert((row + pixel_stride * j).load(lanes), dtype)
                    for output, total in enumerate(sums):
                        if 0 <= i - output * stride < taps:
                            total.value = fma(value, factors[i - output * stride], total.value)
            x_offset.value += down.x_tap
            weight_offset.value += down.weight_tap
        return [[total.value] for total in sums]

    @codegen
    def convolve_plane(
        job: Pointer, operands: Pointer, strip: Pointer, box: Pointer, image: Vector, first_filter: Vector
    ) -> None:
        slides = job.slides
        down, along = slides[1], slides[2]
        height, width = down.window, along.window
        channel = first_filter // BLOCK * job.x_block + first_filter % BLOCK
        plane = operands.x.cast(kind.x) + image * slides[0].output.x + channel
        pass_start = first_filter // job.pass_filters * job.weight_pass
        weights = operands.weight.cast(dtype) + pass_start + first_filter % job.pass_filters
        simple, bias = is_simple(strip, lanes), simple_bias(strip, types, lanes, 1)
        offsets = patch_offsets(job, box, image, box.rows.start, box.columns.start)
        for i in repeat(box.rows.count):
            top = (box.rows.start + i) * height.stride - height.before
            first_tap, row_taps = Variable(0), Variable(height.kernel)
            overhangs = (top < 0) | (top + (height.kernel - 1) * height.dilation >= height.size)
            with when(overhangs & height.border.equals(CONSTANT)):
                first_tap.value = (at_least(-top, 0) + height.dilation - 1) // height.dilation
                below = (at_least(height.size - top, 0) + height.dilation - 1) // height.dilation
                row_taps.value = at_most(below, height.kernel) - first_tap.value
            row = plane + (top * down.x_input + first_tap.value * down.x_tap - width.before * along.x_input)
            row_weights = weights + first_tap.value * down.weight_tap
            for tile in repeat((box.columns.count + outputs - 1) // outputs):
                # The last tile of a row overlaps its neighbour.
                done = at_most(tile * outputs, at_least(box.columns.count - outputs, 0))
                left = (box.columns.start + done) * stride - width.before
                x = row + (box.columns.start + done) * along.output.x
                count = at_most(box.columns.count - done, outputs)
                sums = Sums([[constant(0, dtype, lanes)]] * outputs, outputs)
                with either((left >= 0) & (left + inputs <= width.size)) as (interior, border):
                    with interior:
                        sums.set(accumulate(slides, x, row_weights, top, row_taps.value, None))
                    with border:
                        sums.set(accumulate(slides, x, row_weights, top, row_taps.value, left))
                offset = offsets(i, done)
                with either(simple & count.equals(outputs)) as (simply, generally):
                    with simply:
                        finish_simply(sums, strip, types, offset, bias)
                    with generally:
                        sums.height = count
                        finish(sums, strip, types, offset)
            clear_spare_lanes(strip, types.out, box.columns.count, offsets(i, 0))

    def depthwise(job: ConvJob, operands: ConvOperands, tasks: Tasks) -> None:
        box, strip, task = new_flat_box(), new_strip(), tasks.start
        start_strip(strip, job.epilogue)
        while task < tasks.stop:
            task = locate_slices(box, job.boxes, task, tasks.stop)
            if not pixel_count(box, job.boxes):
                continue
            end = box.filters.start + box.filters.count
            for first in range(box.filters.start, end, lanes):
                aim_at_filters(strip, job, operands, first, min(end - first, lanes))
                for image in range(box.images.start, box.images.start + box.images.count):
                    convolve_plane(job, operands, strip, box, image, first)
                deliver(job, box, operands, first, strip.columns)

    return routine(depthwise)
