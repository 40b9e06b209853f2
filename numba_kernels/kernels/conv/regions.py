"""Lists what direct convolution's tile reads: a box's pixels, sorted into regions, and a region's taps."""

from numba_kernels.kernels.borders import folded
from numba_kernels.kernels.conv.box import Span, is_staged
from numba_kernels.kernels.tile.tables import entry, put, replicate, set_line
from numba_kernels.simd.bridge import codegen, on_stack
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.pointer import Pointer, stack
from numba_kernels.simd.vector import Vector, at_least, at_most, constant, index, where
from shapes.borders import CONSTANT
from shapes.conv.boxes import MOST_PIXEL_AXES
from shapes.conv.direct_job import BLOCKS_INNERMOST, TAPS_INNERMOST
from shapes.target import BLOCK

_new_spans = on_stack(Span, MOST_PIXEL_AXES)


def _list_pieces(slide: Pointer, span: Pointer, pieces: Pointer) -> Vector:
    """Returns how many of an axis's bands have outputs in the span."""
    count, spacing = Variable(0), slide.window.spacing
    for number in repeat(slide.bands.table_length()):
        band = slide.bands[number]
        start, stop = Variable(at_least(band.start, span.start)), at_most(band.stop, span.start + span.count)
        with when(start.value < stop):
            start.value = band.start + _spaced(start.value - band.start, spacing) * spacing
            piece = pieces[count.value]
            piece.band, piece.start, piece.count = number, start.value, _spaced(stop - start.value, spacing)
            count.value += where(start.value < stop, index(1), 0)
    return count.value


def _spaced(length: Vector, spacing: Vector) -> Vector:
    """How many of every `spacing`th output fall in a length. It divides only if it must."""
    count = Variable(length)
    with when(spacing > 1):
        count.value = (length + spacing - 1) // spacing
    return count.value


def _row_strides(job: Pointer, box: Pointer, axis: Vector) -> Vector:
    """From one output's row of the table to that of the next along an axis, in all but x."""
    output, in_stage = job.slides[axis].output, Variable(job.pass_filters)
    for i in repeat(job.slides.table_length() - 1 - axis):
        in_stage.value *= box.spans[axis + 1 + i].count
    return entry(index(0), index(0), output.residual, where(is_staged(job), in_stage.value, output.out))


def _in_x(offset: Vector) -> Vector:
    return entry(offset, *[index(0)] * 3)


@codegen
def list_regions(job: Pointer, box: Pointer, operands: Pointer) -> Vector:
    """A region is one band of each axis. Returns how many the box has."""
    axes, met, lengths = job.slides.table_length(), _new_spans(), stack("int64", MOST_PIXEL_AXES)
    count, listed, origin = Variable(1), Variable(0), Variable(constant(0, "int64", 4))
    pieces = Variable(0)
    for axis in repeat(axes):
        met[axis].start = pieces.value
        met[axis].count = _list_pieces(job.slides[axis], box.spans[axis], operands.pieces + pieces.value)
        pieces.value, count.value = pieces.value + met[axis].count, count.value * met[axis].count
        # In the stage, the box's own corner is the origin.
        staged_start = where(is_staged(job), box.spans[axis].start, 0)
        origin.value -= _row_strides(job, box, axis) * entry(*[index(0)] * 3, staged_start)
    for number in repeat(count.value):
        region, rows = operands.regions[number], operands.rows + listed.value
        region.first, region.weight_offset = listed.value, 0
        region.is_interior = region.most_pixels = region.divisor = region.pixels = 1
        left, corner = Variable(number), Variable(origin.value)
        for i in repeat(axes):
            axis = axes - 1 - i
            slide, piece = job.slides[axis], operands.pieces[met[axis].start + left.value % met[axis].count]
            band, spacing = slide.bands[piece.band], slide.window.spacing
            left.value //= met[axis].count
            operands.bands[number * axes + axis], lengths[axis] = piece.band, piece.count
            x = band.position * slide.x_input + _spaced(piece.start - band.start, spacing) * slide.output.x
            corner.value += _row_strides(job, box, axis) * piece.start + _in_x(x)
            region.is_interior &= band.is_whole
            region.most_pixels *= _spaced(
                at_most(band.stop - band.start, job.boxes.splits[axis].chunk), spacing
            )
            region.weight_offset += band.first_tap * slide.weight_next
            region.divisor *= band.divisor
        put(rows, corner.value)
        for i in repeat(axes):
            axis = axes - 1 - i
            slide = job.slides[axis]
            strides = _row_strides(job, box, axis) * slide.window.spacing + _in_x(slide.output.x)
            region.pixels = replicate(rows, region.pixels, lengths[axis], strides)
        listed.value += region.pixels
    return count.value


@codegen
def x_block(job: Pointer) -> Vector:
    """The stride from one block of channels to the next, where the tile reads them."""
    return where(job.packed_pixel.differs(0), BLOCK, job.x_block)


def _is_folded(slide: Pointer, band: Pointer) -> Vector:
    return slide.window.border.differs(CONSTANT) & band.is_whole.equals(0)


def _over_folded_taps(table: Pointer, count: Vector, slide: Pointer, band: Pointer) -> Vector:
    """The first tap comes last, since the others are made from its entries."""
    for turn in repeat(band.taps):
        tap = band.taps - 1 - turn
        moved = folded(slide.window, band.position + tap * slide.window.dilation) - band.position
        shift = entry(moved * slide.x_input, tap * slide.weight_tap)
        for i in repeat(count):
            put(table + tap * count + i, (table + i).cast("int64").load(2) + shift)
    return count * band.taps


def _over_taps(table: Pointer, count: Vector, job: Pointer, bands: Pointer, axes: Vector) -> Vector:
    """Replicates entries over the taps of the first `axes`."""
    total = Variable(count)
    for i in repeat(axes - 1):
        slide = job.slides[axes - 1 - i]
        band = slide.bands[bands[axes - 1 - i]]
        with either(_is_folded(slide, band)) as (unevenly, evenly):
            with unevenly:
                total.value = _over_folded_taps(table, total.value, slide, band)
            with evenly:
                total.value = replicate(table, total.value, band.taps, entry(slide.x_tap, slide.weight_tap))
    return total.value


@codegen
def list_taps(depth: Pointer, table: Pointer, job: Pointer, bands: Pointer, channels: Vector) -> None:
    """The depth of the region of these bands, for a chunk of the channels."""
    axes, to_block = job.slides.table_length(), entry(x_block(job), job.weight_block)
    last = job.slides[axes - 1]
    band = last.bands[bands[axes - 1]]
    put(table, constant(0, "int64", 2))
    depth.bursts, depth.lines, depth.dot_tail = table, table, 0
    with either(job.order.equals(TAPS_INNERMOST) & (_is_folded(last, band) ^ 1)) as (
        along_taps,
        along_channels,
    ):
        with along_taps:
            set_line(depth, band.taps, last.x_tap, last.weight_tap)
            count = _over_taps(table, index(1), job, bands, axes - 1)
            depth.end = table + replicate(table, count, channels, entry(job.x_channel, job.weight_channel))
        with along_channels:
            blocks = channels // BLOCK * job.in_bursts
            set_line(depth, channels - blocks * BLOCK, job.x_channel, job.weight_channel)
            with when(job.order.equals(BLOCKS_INNERMOST)):
                set_line(depth, (channels + BLOCK - 1) // BLOCK, job.x_block, job.weight_channel)
            bursts = _over_taps(table, replicate(table, index(1), blocks, to_block), job, bands, axes)
            depth.lines = depth.end = lines = table + bursts
            with when(depth.line_length):
                put(lines, to_block * blocks)
                depth.end = lines + _over_taps(lines, index(1), job, bands, axes)
