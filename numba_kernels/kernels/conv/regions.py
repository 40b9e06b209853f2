"""Lists what direct convolution's tile reads: a box's pixels, sorted into regions, and a region's taps."""

from numba_kernels.kernels.conv.box import Span, is_staged
from numba_kernels.kernels.tile.tables import entry, put, replicate, set_line
from numba_kernels.simd.bridge import codegen, on_stack
from numba_kernels.simd.flow import Variable, either, repeat, when, while_true
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_least, at_most, constant, index, where
from shapes.conv.boxes import MOST_PIXEL_AXES
from shapes.conv.direct_job import BLOCKS_INNERMOST, TAPS_INNERMOST
from shapes.target import BLOCK

_new_spans = on_stack(Span, MOST_PIXEL_AXES)


def _bands_in(bands: Pointer, span: Pointer) -> tuple[Vector, Vector]:
    """The first of those that the span meets, and their number."""
    first = Variable(0)
    for _ in while_true(lambda: bands[first.value].stop <= span.start):
        first.value += 1
    last = Variable(first.value)
    for _ in while_true(lambda: bands[last.value].stop < span.start + span.count):
        last.value += 1
    return first.value, last.value + 1 - first.value


def _row_strides(job: Pointer, box: Pointer, axis: Vector) -> Vector:
    """From one pixel's row of the table to that of the next along an axis."""
    output, in_stage = job.slides[axis].output, Variable(job.pass_filters)
    for i in repeat(job.slides.table_length() - 1 - axis):
        in_stage.value *= box.spans[axis + 1 + i].count
    return entry(output.x, index(0), output.residual, where(is_staged(job), in_stage.value, output.out))


@codegen
def list_regions(job: Pointer, box: Pointer, operands: Pointer) -> Vector:
    """A region is one band of each axis. Returns how many the box has."""
    axes, met, pieces = job.slides.table_length(), _new_spans(), _new_spans()
    count, listed, origin = Variable(1), Variable(0), Variable(constant(0, "int64", 4))
    for axis in repeat(axes):
        met[axis].start, met[axis].count = _bands_in(job.slides[axis].bands, box.spans[axis])
        count.value *= met[axis].count
        # In the stage, the box's own corner is the origin.
        staged_start = where(is_staged(job), box.spans[axis].start, 0)
        origin.value -= _row_strides(job, box, axis) * entry(*[index(0)] * 3, staged_start)
    for number in repeat(count.value):
        region, rows, taps = (
            operands.regions[number],
            operands.rows + listed.value,
            operands.taps + number * axes,
        )
        region.first, region.x_offset, region.weight_offset = listed.value, 0, 0
        region.is_interior = region.most_pixels = region.divisor = region.pixels = 1
        left, corner = Variable(number), Variable(origin.value)
        for i in repeat(axes):
            axis = axes - 1 - i
            slide, span = job.slides[axis], box.spans[axis]
            band = slide.bands[met[axis].start + left.value % met[axis].count]
            left.value //= met[axis].count
            start = at_least(band.start, span.start)
            pieces[axis].count = at_most(band.stop, span.start + span.count) - start
            corner.value += _row_strides(job, box, axis) * start
            taps[axis] = band.taps
            region.is_interior = where(band.taps.equals(slide.window.kernel), region.is_interior, 0)
            region.most_pixels *= at_most(band.stop - band.start, job.boxes.splits[axis].chunk)
            region.x_offset += slide.x_origin + band.first_tap * slide.x_tap
            region.weight_offset += band.first_tap * slide.weight_tap
            region.divisor *= band.divisor
        put(rows, corner.value)
        for i in repeat(axes):
            axis = axes - 1 - i
            region.pixels = replicate(rows, region.pixels, pieces[axis].count, _row_strides(job, box, axis))
        listed.value += region.pixels
    return count.value


@codegen
def x_block(job: Pointer) -> Vector:
    """The stride from one block of channels to the next, where the tile reads them."""
    return where(job.packed_pixel.differs(0), BLOCK, job.x_block)


def _over_taps(table: Pointer, count: Vector, job: Pointer, taps: Pointer, axes: Vector) -> Vector:
    """Replicates entries over the taps of the first `axes`."""
    total = Variable(count)
    for i in repeat(axes - 1):
        slide = job.slides[axes - 1 - i]
        total.value = replicate(table, total.value, taps[axes - 1 - i], entry(slide.x_tap, slide.weight_tap))
    return total.value


@codegen
def list_taps(depth: Pointer, table: Pointer, job: Pointer, taps: Pointer, channels: Vector) -> None:
    """The depth of a region that has `taps` along each axis, for a chunk of the channels."""
    axes, to_block = job.slides.table_length(), entry(x_block(job), job.weight_block)
    put(table, constant(0, "int64", 2))
    depth.bursts, depth.lines, depth.dot_tail = table, table, 0
    with either(job.order.equals(TAPS_INNERMOST)) as (along_taps, along_channels):
        with along_taps:
            last = job.slides[axes - 1]
            set_line(depth, taps[axes - 1], last.x_tap, last.weight_tap)
            count = _over_taps(table, index(1), job, taps, axes - 1)
            depth.end = table + replicate(table, count, channels, entry(job.x_channel, job.weight_channel))
        with along_channels:
            blocks = channels // BLOCK * job.in_bursts
            set_line(depth, channels - blocks * BLOCK, job.x_channel, job.weight_channel)
            with when(job.order.equals(BLOCKS_INNERMOST)):
                set_line(depth, (channels + BLOCK - 1) // BLOCK, job.x_block, job.weight_channel)
            bursts = _over_taps(table, replicate(table, index(1), blocks, to_block), job, taps, axes)
            depth.lines = depth.end = lines = table + bursts
            with when(depth.line_length):
                put(lines, to_block * blocks)
                depth.end = lines + _over_taps(lines, index(1), job, taps, axes)
