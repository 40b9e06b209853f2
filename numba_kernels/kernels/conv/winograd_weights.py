"""Transforms packed weights to Winograd's points."""

from numba_kernels.kernels.conv.winograd_transforms import transform_weight
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector
from shapes.conv.winograd import Patch, WinogradWeightsJob
from shapes.operands import CopyOperands
from shapes.target import BLOCK

_floats = cast_to("float32")


def build(patch: Patch) -> Routine:
    side, width, size = patch.side, patch.taps, patch.size

    @codegen
    def transform(taps: Pointer, tap_stride: Vector, points: Pointer, point_stride: Vector) -> None:
        rows = [
            transform_weight(
                [(taps + tap_stride * (width * i + j)).load(BLOCK // 2) for j in range(width)], side
            )
            for i in range(width)
        ]
        for j, column in enumerate(zip(*rows, strict=True)):
            for i, point in enumerate(transform_weight(column, side)):
                (points + point_stride * (i * size + j)).store(point)

    def winograd_weights(job: WinogradWeightsJob, operands: CopyOperands, tasks: Tasks) -> None:
        for row in range(tasks.start, tasks.stop):
            plane, channel = row % job.planes, row // job.planes % job.channels
            place = row - row % (job.planes * job.channels) + plane * job.channels + channel
            taps = _floats(operands.x) + row * width * width * job.pass_filters
            points = _floats(operands.out) + place * job.pass_filters
            for first in range(0, job.pass_filters, BLOCK // 2):
                transform(taps + first, job.pass_filters, points + first, job.point_stride)

    return routine(winograd_weights)
