"""The convolution family, and direct convolution on NCHW16c, which also pools.

A task is a slice of a box: images x pixels x filters. Its pixels are sorted into regions. The interior takes
the fast path, with every tap. Each region of the border takes the border path, which gives the result of
padding by leaving out the taps that fall on zeros, and mapping those that fall on any other padding. Both
run the register tile, in `kernels/tile`.
"""

from dataclasses import dataclass

from numba import njit, prange

from numba_kernels.kernels.conv.box import aim_at_filters, deliver, locate_slices, new_box, pixel_count
from numba_kernels.kernels.conv.regions import list_regions, list_taps, x_block
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.launch.team import claim, join, leave
from numba_kernels.kernels.tile.strip import Depth, new_strip, prefetch_stride, start_strip
from numba_kernels.runtime.compiler import OPTIONS, Routine, helper
from numba_kernels.simd.bridge import codegen, invoke, on_stack, routine
from numba_kernels.simd.flow import repeat, when
from numba_kernels.simd.pointer import BYTE, Pointer
from numba_kernels.simd.vector import Vector
from shapes.conv.direct_job import DirectJob, DirectOperands
from shapes.operands import LINE_BYTES
from shapes.target import BLOCK


@njit(parallel=True, **OPTIONS)
def convolution_kernel(team: int, workers: int) -> None:
    for worker in prange(workers):
        boxes = join(team, worker)
        while claim(boxes):
            # The body is `convolve_boxes`, that of another file here, or the reorder of an operand.
            invoke(boxes.body, boxes.job, boxes.operands, boxes.tasks)
        leave(boxes)


@dataclass
class Interior:
    """The interior's depth is the same in every box, so it is listed again only for other `channels`."""

    channels: int
    depth: Depth


_new_interior = on_stack(Interior)


@codegen
def _interior_path(
    strip: Pointer, interior: Pointer, job: Pointer, operands: Pointer, bands: Pointer, channels: Vector
) -> None:
    with when(interior.channels.differs(channels)):
        interior.channels = channels
        list_taps(interior.depth, operands.interior, job, bands, channels)
    strip.depth = interior.depth


@codegen
def _border_path(strip: Pointer, job: Pointer, operands: Pointer, bands: Pointer, channels: Vector) -> None:
    list_taps(strip.depth, operands.border, job, bands, channels)


@codegen
def _weight_offset(job: Pointer, channel: Vector) -> Vector:
    return channel // BLOCK * job.weight_block + channel % BLOCK * job.weight_channel


@helper
def _run_pass(
    job: Pointer, operands: Pointer, strip: Pointer, interior: Pointer, regions: int, first_filter: int
) -> None:
    """One pass of filters over every region, a chunk of channels at a time."""
    is_last = first_filter // job.pass_filters == (job.boxes.filters.size - 1) // job.pass_filters
    tile = job.passes.last_tile if is_last else job.passes.tile
    first_channel = first_filter // job.group_filters * job.group_channels
    weight = operands.weight + (
        first_filter // job.pass_filters * job.weight_pass + first_filter % job.pass_filters
    )
    x, done = operands.packed_x if job.packed_pixel else operands.x, 0
    while done < job.group_channels:
        block, lane = (first_channel + done) // BLOCK, (first_channel + done) % BLOCK
        # A group that starts inside a block gets to the next one first.
        channels = min(BLOCK - lane if lane else job.channel_chunk, job.group_channels - done)
        a, b = x + (block * x_block(job) + lane * job.x_channel), weight + _weight_offset(job, done)
        strip.resumes, strip.finishes = done > 0, done + channels == job.group_channels
        strip.ahead = weight + (job.weight_pass if strip.finishes else _weight_offset(job, done + channels))
        for i in range(regions):
            region, bands = operands.regions[i], operands.bands + i * len(job.slides)
            if region.is_interior:
                _interior_path(strip, interior, job, operands, bands, channels)
            else:
                _border_path(strip, job, operands, bands, channels)
            strip.rows, strip.row_count = operands.rows + region.first, region.pixels
            strip.a, strip.b = a, b + region.weight_offset
            strip.partial, strip.unsliced_rows = (
                operands.partial + region.first * job.pass_filters,
                max(region.most_pixels, job.unsliced_rows),
            )
            if job.averages:
                strip.epilogue.scaled, strip.epilogue.scale.real = 1, 1 / region.divisor
            invoke(tile, strip)
        done += channels


@codegen
def _pack_x(job: Pointer, operands: Pointer, pixels: Vector) -> None:
    """Copies the box's blocks a cache line at a time, and points its rows at the copy."""
    rows, stride = operands.rows, job.packed_pixel
    for block in repeat((job.group_channels + BLOCK - 1) // BLOCK):
        source, destination = operands.x + block * job.x_block, operands.packed_x + block * BLOCK
        for line in repeat(source.item_bytes * BLOCK // LINE_BYTES):
            for i in repeat(pixels):
                start, place = (
                    (p.cast(BYTE) + line * LINE_BYTES) for p in (source + rows[i].a, destination + i * stride)
                )
                place.store(start.load(LINE_BYTES))
    for i in repeat(pixels):
        rows[i].a = i * stride


def convolve_boxes(job: DirectJob, operands: DirectOperands, tasks: Tasks) -> None:
    box, strip, interior = new_box(), new_strip(), _new_interior()
    start_strip(strip, job.epilogue)
    strip.dot_column, interior.channels = job.weight_filter, 0
    task, memo = tasks.start, tasks.memo
    while task < tasks.stop:
        task = locate_slices(box, job.boxes, task, tasks.stop)
        pixels = pixel_count(box, job.boxes)
        if not pixels:
            continue
        strip.ahead_stride_bytes = prefetch_stride(pixels, job.passes.tile_rows)
        if memo.listed != box.place + 1:
            memo.listed, memo.listed_count = box.place + 1, list_regions(job, box, operands)
            if job.packed_pixel:
                _pack_x(job, operands, pixels)
        first, end = box.filters.start, box.filters.start + box.filters.count
        while first < end:
            last = min(first - first % job.pass_filters + job.pass_filters, end)
            if not job.passes_span_groups:
                last = min(last, first - first % job.group_filters + job.group_filters)
            aim_at_filters(strip, job, operands, first, last - first)
            _run_pass(job, operands, strip, interior, memo.listed_count, first)
            deliver(job, box, operands, first, last - first)
            first = last


def build() -> Routine:
    return routine(convolve_boxes)
