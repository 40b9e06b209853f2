"""Copies the slices that an array of indices picks."""

from numba_kernels.kernels.cursor import part_size
from numba_kernels.kernels.launch import Operands
from numba_kernels.kernels.reorder import copy_run
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, routine
from shapes.gather import GatherJob


def build_gather(dtype: str) -> Routine:
    typed, as_indices = cast_to(dtype), cast_to("int64")

    def gather(job: GatherJob, operands: Operands, start: int, stop: int) -> None:
        size, inner = job.size, job.inner
        parts = (job.indices.size + job.indices.chunk - 1) // job.indices.chunk
        for task in range(start, stop):
            outer, first = task // parts, task % parts * job.indices.chunk
            x, indices = typed(operands.x) + outer * size * inner, as_indices(operands.y) + first
            out = typed(operands.out) + (outer * job.indices.size + first) * inner
            for i in range(part_size(job.indices, task % parts)):
                position = min(max(indices[i] + (size if indices[i] < 0 else 0), 0), size - 1)
                if inner == 1:
                    out[i] = x[position]
                else:
                    copy_run(x + position * inner, out + i * inner, inner)

    return routine(gather)
