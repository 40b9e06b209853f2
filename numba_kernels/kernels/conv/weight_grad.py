"""The gradient of a convolution's weight. The tile's rows are channels, and its depth a box's pixels."""

from dataclasses import dataclass

from numba_kernels.kernels.conv.box import Span, locate, new_box, pixel_count
from numba_kernels.kernels.cursor import part_count, part_size
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.layout.matrix import copy_matrix
from numba_kernels.kernels.tile.strip import new_strip, start_strip
from numba_kernels.kernels.tile.tables import entry, put, replicate, set_line
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import cast_to, codegen, invoke, on_stack, routine
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.runs import zero_run
from numba_kernels.simd.vector import Vector
from shapes.conv.weight_grad import WeightGradJob, WeightGradOperands
from shapes.target import BLOCK


@dataclass
class Share:
    """A task. Its filters and channels are counted over all the groups."""

    boxes: Span
    filters: Span
    channels: Span
    sums: int
    """The offset of its first channel's, at the first tap."""


new_share = on_stack(Share)


@codegen
def locate_share(share: Pointer, job: Pointer, task: Vector) -> None:
    chunks, passes = part_count(job.channels), part_count(job.filters)
    chunk, panel = task % chunks, task // chunks
    own_pass, group, part = panel % passes, panel // passes % job.groups, panel // passes // job.groups
    for span, split, number, skipped in (
        (share.boxes, job.parts, part, 0),
        (share.filters, job.filters, own_pass, group),
        (share.channels, job.channels, chunk, group),
    ):
        span.start, span.count = number * split.chunk + split.size * skipped, part_size(split, number)
    share.sums = (panel * job.taps * job.channels.size + chunk * job.channels.chunk) * job.filters.chunk


@codegen
def start_summing(strip: Pointer, job: Pointer, operands: Pointer, share: Pointer) -> None:
    """The tile only ever adds to sums that wait in memory."""
    start_strip(strip, job.epilogue)
    strip.resumes, strip.finishes, strip.rows, strip.columns = 1, 0, operands.rows, job.filters.chunk
    strip.row_count = strip.unsliced_rows = share.channels.count
    strip.depth.bursts = strip.depth.lines = operands.depth


@helper
def _pack_gradient(job: Pointer, operands: Pointer, box: Pointer, filters: Pointer) -> None:
    """[pixel][filters of the pass]"""
    last = len(job.slides) - 1
    width = box.spans[last].count
    for row in range(pixel_count(box, job.boxes) // width):
        offset, left = box.spans[last].start * job.slides[last].grad, row
        for axis in range(last - 1, -1, -1):
            span = box.spans[axis]
            offset, left = (
                offset + (span.start + left % span.count) * job.slides[axis].grad,
                left // span.count,
            )
        done = 0
        while done < filters.count:
            block, lane = (filters.start + done) // BLOCK, (filters.start + done) % BLOCK
            source = operands.grad + (offset + block * job.grad_block + lane * job.packing.source_column)
            count = min(BLOCK - lane, filters.count - done)
            copy_matrix(
                job.packing, source, operands.panel + (row * width * job.filters.chunk + done), width, count
            )
            done += count


@helper
def _list_pixels(job: Pointer, box: Pointer, tap: int, depth: Pointer, table: Pointer) -> bool:
    """Those of the box at which the tap is inside the image, if there are any."""
    last, left, lines, x, panel, pitch = len(job.slides) - 1, tap, 1, 0, 0, job.filters.chunk
    put(table, entry(0, 0))
    for axis in range(last, -1, -1):
        slide, span = job.slides[axis], box.spans[axis]
        window, step = slide.window, slide.window.stride * slide.x_input
        shift, left = left % window.kernel * window.dilation - window.before, left // window.kernel
        first = max(span.start, -(shift // window.stride))
        count = min(span.start + span.count, -((shift - window.size) // window.stride)) - first
        if count <= 0:
            return False
        x, panel = x + first * step + shift * slide.x_input, panel + (first - span.start) * pitch
        if axis == last:
            set_line(depth, count, step, pitch)
        else:
            lines = replicate(table, lines, count, entry(step, pitch))
        pitch *= span.count
    for i in range(lines):
        table[i].a += x
        table[i].b += panel
    depth.end = table + lines
    return True


def build(dtype: str) -> Routine:
    typed = cast_to(dtype)

    def weight_grad(job: WeightGradJob, operands: WeightGradOperands, tasks: Tasks) -> None:
        share, box, strip, width = new_share(), new_box(), new_strip(), job.filters.chunk
        for task in range(tasks.start, tasks.stop):
            locate_share(share, job, task)
            start_summing(strip, job, operands, share)
            strip.a, strip.b, sums = operands.x, operands.panel, typed(operands.sums) + share.sums
            for i in range(share.channels.count):
                channel = share.filters.start if job.is_depthwise else share.channels.start + i
                put(
                    strip.rows + i,
                    entry(channel // BLOCK * job.x_block + channel % BLOCK * job.x_channel, 0, 0, 0),
                )
            for tap in range(job.taps):
                zero_run(sums + tap * job.channels.size * width, share.channels.count * width)
            for number in range(share.boxes.start, share.boxes.start + share.boxes.count):
                locate(box, job.boxes, number)
                if share.filters.count < width:
                    zero_run(typed(operands.panel), pixel_count(box, job.boxes) * width)
                _pack_gradient(job, operands, box, share.filters)
                for tap in range(job.taps):
                    if _list_pixels(job, box, tap, strip.depth, operands.depth):
                        strip.partial = sums + tap * job.channels.size * width
                        invoke(job.tile, strip)

    return routine(weight_grad)
