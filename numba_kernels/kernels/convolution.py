"""The convolution family, and its direct body, which also pools."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit, prange

from numba_kernels.kernels.box import (
    aim_at_filters,
    deliver,
    is_staged,
    locate_run,
    new_box,
    pixel_count,
    pixel_offsets,
    stage_position,
)
from numba_kernels.kernels.cursor import new_offsets
from numba_kernels.kernels.launch import Operands
from numba_kernels.kernels.strip import as_rows, new_strip, prefetch_step, set_loop, set_row, start_strip
from numba_kernels.kernels.team import run_share
from numba_kernels.runtime.compiler import OPTIONS, Routine, helper
from numba_kernels.simd.bridge import cast_to, invoke, routine, traced
from numba_kernels.simd.flow import cases
from shapes.conv.job import BLOCKS_INNERMOST, CHANNELS_INNERMOST, TAPS_INNERMOST, WindowJob
from shapes.plan import LINE_BYTES
from shapes.target import BLOCK


@njit(parallel=True, **OPTIONS)
def convolution_kernel(team: int, workers: int) -> None:
    """The workers share the boxes: images x rows x columns x filter passes."""
    for worker in prange(workers):
        run_share(team, int(np.intp(worker)))


@dataclass
class Region:
    """The pixels of a box that have the same taps inside the image: its interior, or a part of its border."""

    first: int
    pixels: int
    most_pixels: int
    x_offset: int
    weight_offset: int
    row_taps: int
    column_taps: int
    divisor: int


_as_regions = cast_to(Region)


@helper
def _list_regions(job: WindowJob, box: Any, rows: Any, regions: Any) -> int:
    """Sort the box's pixels by region into the table of rows, and return the number of regions."""
    offsets, along, boxes = new_offsets(), job.width.output, job.results.boxes
    count = listed = 0
    for i in range(len(job.height.bands)):
        band = job.height.bands[i]
        top, bottom = max(band.start, box.rows.start), min(band.stop, box.rows.start + box.rows.count)
        for j in range(len(job.width.bands) if top < bottom else 0):
            side = job.width.bands[j]
            left, right = (
                max(side.start, box.columns.start),
                min(side.stop, box.columns.start + box.columns.count),
            )
            if left >= right:
                continue
            region = regions[count]
            count += 1
            region.first = listed
            for image in range(box.images.start, box.images.start + box.images.count):
                for row in range(top, bottom):
                    pixel_offsets(offsets, job, image, row, left)
                    out, out_step = offsets.out, along.out
                    if is_staged(job.results):
                        out, out_step = (
                            stage_position(box, image, row, left) * job.pass_filters,
                            job.pass_filters,
                        )
                    for k in range(right - left):
                        residual = offsets.residual + k * along.residual
                        set_row(rows[listed + k], offsets.x + k * along.x, 0, residual, out + k * out_step)
                    listed += right - left
            region.pixels = listed - region.first
            region.most_pixels = (
                boxes.images.chunk
                * min(band.stop - band.start, boxes.rows.chunk)
                * min(side.stop - side.start, boxes.columns.chunk)
            )
            _set_taps(region, job, band, side)
    return count


@traced
def _copy_line(source: Any, target: Any) -> None:
    target.store(source.load(LINE_BYTES))


@helper
def _gather(job: WindowJob, operands: Any, pixels: int) -> None:
    rows, gather, item_bytes = as_rows(operands.scratch), job.gather, job.x_item_bytes
    for block in range(gather.blocks):
        source = operands.x + block * gather.source_block * item_bytes
        target = operands.scratch + gather.at + block * job.x_block * item_bytes
        for line in range(BLOCK * item_bytes // LINE_BYTES):
            for i in range(pixels):
                within = line * LINE_BYTES
                _copy_line(
                    source + rows[i].a * item_bytes + within,
                    target + i * gather.pixel_step * item_bytes + within,
                )
    for i in range(pixels):
        rows[i].a = i * gather.pixel_step


@traced
def _set_taps(region: Any, job: Any, band: Any, side: Any) -> None:
    slides = (job.height, band), (job.width, side)
    region.x_offset = sum(slide.x_origin + own.first_tap * slide.x_tap for slide, own in slides)
    region.weight_offset = sum(own.first_tap * slide.weight_tap for slide, own in slides)
    region.row_taps, region.column_taps, region.divisor = band.taps, side.taps, band.divisor * side.divisor


@traced
def _set_depth(strip: Any, job: Any, region: Any, channels: Any) -> None:
    """Nest the loops over a region's taps and a chunk of channels."""
    row_taps = region.row_taps, job.height.x_tap, job.height.weight_tap
    column_taps = region.column_taps, job.width.x_tap, job.width.weight_tap
    lanes = channels, job.x_lane, job.weight_channel
    blocks = channels // BLOCK, job.x_block, job.weight_block
    nests = {
        CHANNELS_INNERMOST: (row_taps, column_taps, blocks, (channels % BLOCK, *lanes[1:])),
        TAPS_INNERMOST: (lanes, row_taps, (0, 0, 0), column_taps),
        BLOCKS_INNERMOST: (
            row_taps,
            column_taps,
            (0, 0, 0),
            ((channels + BLOCK - 1) // BLOCK, job.x_block, job.weight_channel),
        ),
    }
    for order in cases(job.order, list(nests)):
        for loop, steps in zip(
            (strip.outer, strip.middle, strip.bursts, strip.steps), nests[order], strict=True
        ):
            set_loop(loop, *steps)


@traced
def _weight_offset(job: Any, channel: Any) -> Any:
    return channel // BLOCK * job.weight_block + channel % BLOCK * job.weight_channel


@helper
def _run_pass(
    job: WindowJob, operands: Any, strip: Any, regions: Any, region_count: int, first_filter: int
) -> None:
    """One pass of filters over every region, a chunk of channels at a time."""
    is_last = first_filter // job.pass_filters == (job.results.boxes.filters.size - 1) // job.pass_filters
    tile = job.last_tile if is_last else job.tile
    first_channel = first_filter // job.group_filters * job.group_channels
    weights = first_filter // job.pass_filters * job.weight_pass + first_filter % job.pass_filters
    source = operands.scratch + job.gather.at if job.gather.blocks else operands.x
    done = 0
    while done < job.group_channels:
        block, lane = (first_channel + done) // BLOCK, (first_channel + done) % BLOCK
        # A group that starts inside a block gets to the next one first.
        channels = min(BLOCK - lane if lane else job.channel_chunk, job.group_channels - done)
        x = block * job.x_block + lane * job.x_lane
        strip.resumes, strip.finishes = done > 0, done + channels == job.group_channels
        strip.ahead = operands.y + (weights + _weight_offset(job, done + channels)) * job.weight_item_bytes
        for i in range(region_count):
            region = regions[i]
            strip.rows, strip.row_count = as_rows(operands.scratch) + region.first, region.pixels
            strip.block_rows = region.most_pixels
            strip.a = source + (x + region.x_offset) * job.x_item_bytes
            strip.b = (
                operands.y
                + (weights + _weight_offset(job, done) + region.weight_offset) * job.weight_item_bytes
            )
            strip.partial = (
                operands.scratch + job.partial_at + region.first * job.pass_filters * job.weight_item_bytes
            )
            if job.averages:
                strip.epilogue.scaled, strip.epilogue.scale.real = 1, 1 / region.divisor
            _set_depth(strip, job, region, channels)
            invoke(tile, strip)
        done += channels


def build_window() -> Routine:
    def convolve_boxes(job: WindowJob, operands: Operands, start: int, stop: int) -> None:
        box, strip, regions = new_box(), new_strip(), _as_regions(operands.scratch + job.regions_at)
        start_strip(strip, job.results.epilogue)
        strip.dot_column = job.weight_filter
        memo = operands.memo
        while start < stop:
            start = locate_run(box, job.results.boxes, start, stop)
            pixels = pixel_count(box)
            if not pixels:
                continue
            strip.ahead_step_bytes = prefetch_step(pixels, job.tile_rows)
            if memo.listed != box.place + 1:
                memo.listed = box.place + 1
                memo.listed_count = _list_regions(job, box, as_rows(operands.scratch), regions)
                if job.gather.blocks:
                    _gather(job, operands, pixels)
            first, end = box.filters.start, box.filters.start + box.filters.count
            while first < end:
                last = min(first - first % job.pass_filters + job.pass_filters, end)
                if not job.passes_span_groups:
                    last = min(last, first - first % job.group_filters + job.group_filters)
                aim_at_filters(strip, job, operands, first, last - first)
                _run_pass(job, operands, strip, regions, memo.listed_count, first)
                if is_staged(job.results):
                    deliver(job, box, operands, first, last - first)
                first = last

    return routine(convolve_boxes)
