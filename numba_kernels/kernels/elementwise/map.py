"""The elementwise family: broadcast add, subtract and every other expression.

The planner has merged the axes that move alike, so no operand is expanded. A task is a run of a few rows: it
stages the operands that are not contiguous along them, and calls the expression's loop.
"""

from dataclasses import dataclass

from numba import njit, prange

from numba_kernels.kernels.cursor import advance, cursor_at, part_size, turn_of
from numba_kernels.kernels.elementwise.loop import Stream
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.launch.team import claim, join, leave
from numba_kernels.kernels.layout.matrix import copy_matrix
from numba_kernels.runtime.compiler import OPTIONS, Routine
from numba_kernels.simd.bridge import address, codegen, invoke, on_stack, routine
from numba_kernels.simd.pointer import BYTE, fence
from shapes.elementwise.map import MapJob, MapOperands
from shapes.elementwise.walks import ALL_STAGES_BYTES, DIRECT, MATRIX, OUT
from shapes.operands import MOST_OPERANDS


@njit(parallel=True, **OPTIONS)
def elementwise_kernel(team: int, workers: int) -> None:
    for worker in prange(workers):
        runs = join(team, worker)
        while claim(runs):
            # The body is `map_runs`, or a copy or reduction.
            invoke(runs.body, runs.job, runs.operands, runs.tasks)
        leave(runs)


@dataclass
class Staged:
    """What a stage holds. A broadcast operand is staged again only when it has moved."""

    source: int
    length: int


_new_streams, _new_staged = on_stack(Stream, MOST_OPERANDS), on_stack(Staged, MOST_OPERANDS)
_new_stages, _fence = on_stack(BYTE, ALL_STAGES_BYTES), codegen(fence)


def map_runs(job: MapJob, operands: MapOperands, tasks: Tasks) -> None:
    streams, stages, staged = _new_streams(), _new_stages(), _new_staged()
    cursor, count, result = cursor_at(job.axes, tasks.start), len(job.accesses), job.accesses[OUT]
    for i in range(count):
        streams[i].row_stride, streams[i].start = job.accesses[i].row_stride, stages
        staged[i].source = 0
        stages += job.stage_bytes * (job.accesses[i].mode != DIRECT)
    for _ in range(tasks.start, tasks.stop):
        rows = part_size(job.rows, turn_of(cursor, job.row_axis))
        length = part_size(job.run, turn_of(cursor, job.row_axis + 1))
        for i in range(1, count):
            access, source = job.accesses[i], operands.sources[i - 1] + cursor.by_operand[i]
            if access.mode == DIRECT:
                streams[i].start = source
            elif access.mode == MATRIX:
                copy_matrix(access.copy, source, streams[i].start, rows, length)
            elif staged[i].source != address(source) or staged[i].length < length:
                invoke(access.permute, access, source, streams[i].start, job.run.chunk - length)
                staged[i].source, staged[i].length = address(source), length
        out = operands.out + cursor.by_operand[OUT]
        if result.mode == DIRECT:
            streams[OUT].start = out
        invoke(job.loop, streams, rows, length, job.scalars)
        if result.mode == MATRIX:
            copy_matrix(result.copy, streams[OUT].start, out, rows, length)
        advance(job.axes, cursor)
    if job.bypasses_caches:
        _fence()


def build() -> Routine:
    return routine(map_runs)
