"""Changes a layout, one matrix for each task."""

from numba_kernels.kernels.cursor import advance, cursor_at, part_size, turn_of
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.layout.matrix import copy_matrix
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import routine
from shapes.layout.reorder import ReorderJob
from shapes.operands import CopyOperands


def build() -> Routine:
    def reorder(job: ReorderJob, operands: CopyOperands, tasks: Tasks) -> None:
        cursor, last = cursor_at(job.axes, tasks.start), len(job.axes) - 1
        for _ in range(tasks.start, tasks.stop):
            rows, columns = (
                part_size(job.rows, turn_of(cursor, last - 1)),
                part_size(job.columns, turn_of(cursor, last)),
            )
            copy_matrix(job.copy, operands.x + cursor.x, operands.out + cursor.out, rows, columns)
            advance(job.axes, cursor)

    return routine(reorder)
