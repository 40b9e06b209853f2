"""Chooses boxes, best first, that do not overlap those already chosen."""

from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.reduce.order import sift
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, on_stack, routine
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_least, at_most
from shapes.reduce.order import OrderJob
from shapes.reduce.suppress import SuppressJob, SuppressOperands

_floats, _wholes, _new_order = cast_to("float32"), cast_to("int64"), on_stack(OrderJob)


@codegen
def _overlap(a: Pointer, b: Pointer) -> Vector:
    """Their intersection over their union."""
    height, width = (at_least(at_most(a[i + 2], b[i + 2]) - at_least(a[i], b[i]), 0.0) for i in range(2))
    first, second = ((own[2] - own[0]) * (own[3] - own[1]) for own in (a, b))
    return height * width / (first + second - height * width)


def suppress(job: SuppressJob, operands: SuppressOperands, tasks: Tasks) -> None:
    limits, heap, order = _floats(operands.limits), _wholes(operands.waiting), _new_order()
    order.width, order.descending, order.is_reversed = 1, True, True
    for task in range(tasks.start, tasks.stop):
        boxes, scores = (
            _floats(operands.boxes) + task // job.classes * job.boxes * 4,
            _floats(operands.scores) + task * job.boxes,
        )
        chosen, count, waiting = _wholes(operands.out) + task * job.count, 0, 0
        for i in range(job.boxes):
            heap[waiting] = i
            waiting += scores[i] > limits[1]
        for i in range(waiting // 2 - 1, -1, -1):
            sift(order, scores, heap, waiting, i, heap[i])
        while waiting and count < job.count:
            best, waiting, rival = heap[0], waiting - 1, 0
            sift(order, scores, heap, waiting, 0, heap[waiting])
            while rival < count and not _overlap(boxes + best * 4, boxes + chosen[rival] * 4) > limits[0]:
                rival += 1
            chosen[count] = best
            count += rival == count
        for i in range(count, job.count):
            chosen[i] = -1


def build() -> Routine:
    return routine(suppress)
