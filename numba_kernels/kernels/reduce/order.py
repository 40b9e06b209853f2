"""Finds the positions of each line's first few keys, by a heap whose root is the last of them."""

from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import cast_to, routine
from numba_kernels.simd.pointer import Pointer
from shapes.operands import CopyOperands
from shapes.reduce.order import OrderJob

_wholes = cast_to("int64")


@helper
def _comes_before(job: Pointer, keys: Pointer, i: int, j: int) -> bool:
    for k in range(job.width):
        a, b = keys[i * job.width + k], keys[j * job.width + k]
        if a != b and (a == a or b == b):
            return (a > b or a != a) == (job.descending != job.is_reversed)
    return (i < j) != (job.is_reversed != 0)


@helper
def sift(job: Pointer, keys: Pointer, heap: Pointer, size: int, at: int, position: int) -> None:
    """Puts a position at a place of the heap, or as far below it as it belongs."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _comes_before(job, keys, heap[child], heap[child + 1]):
            child += 1
        if _comes_before(job, keys, heap[child], position):
            break
        heap[at], at = heap[child], child
    heap[at] = position


def build(dtype: str) -> Routine:
    typed = cast_to(dtype)

    def order(job: OrderJob, operands: CopyOperands, tasks: Tasks) -> None:
        count = job.count
        for line in range(tasks.start * job.lines.chunk, min(tasks.stop * job.lines.chunk, job.lines.size)):
            keys, heap = (
                typed(operands.x) + line * job.length * job.width,
                _wholes(operands.out) + line * count,
            )
            for i in range(count - 1, -1, -1):
                sift(job, keys, heap, count, i, i)
            for i in range(count, job.length):
                if _comes_before(job, keys, i, heap[0]):
                    sift(job, keys, heap, count, 0, i)
            for size in range(count - 1, 0, -1):
                moved, heap[size] = heap[size], heap[0]
                sift(job, keys, heap, size, 0, moved)

    return routine(order)
