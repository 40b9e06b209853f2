"""Copies the slices that an array of indices picks."""

from numba_kernels.kernels.cursor import part_count, part_size
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.launch.status import report
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, routine
from numba_kernels.simd.runs import copy_run
from shapes.movement.gather import GatherJob, GatherOperands


def build(dtype: str) -> Routine:
    typed, as_indices = cast_to(dtype), cast_to("int64")

    def gather(job: GatherJob, operands: GatherOperands, tasks: Tasks) -> None:
        size, inner, parts = job.size, job.inner, part_count(job.indices)
        for task in range(tasks.start, tasks.stop):
            outer, first = task // parts, task % parts * job.indices.chunk
            x, indices = typed(operands.x) + outer * size * inner, as_indices(operands.indices) + first
            out = typed(operands.out) + (outer * job.indices.size + first) * inner
            for i in range(part_size(job.indices, task % parts)):
                given = indices[i]
                position = given + (size if given < 0 else 0)
                if not 0 <= position < size:
                    report(tasks, first + i, given, size)
                    break
                if inner == 1:
                    out[i] = x[position]
                else:
                    copy_run(x + position * inner, out + i * inner, inner)

    return routine(gather)
