"""Runs the phases of several small plans on each strip, one after another."""

from numba_kernels.kernels.launch.share import Tasks, forget, new_share, run_tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, pointer_at, routine
from numba_kernels.simd.flow import repeat
from numba_kernels.simd.pointer import BYTE, Pointer, SizedPointer, pick
from numba_kernels.simd.vector import Vector, at_least, index
from shapes.strips import StripsJob, StripsOperands


@codegen
def _run_strip(job: Pointer, operands: Pointer, task: Vector) -> None:
    image, strip = task // job.strips, task % job.strips
    inner = pick(strip.equals(0) & job.first.table_length().differs(0), job.first, job.whole)
    phases, share, table = (
        pick(strip + 1 < job.strips, inner, job.last),
        new_share(),
        operands.cast(SizedPointer),
    )
    for number in repeat(phases.table_length()):
        phase = phases[number]
        for i in repeat(phase.places.table_length()):
            place = phase.places[i]
            start = table[at_least(place.operand, 0)].cast(BYTE) + (
                place.offset_bytes + strip * place.strip_bytes + image * place.image_bytes
            )
            share.operands[i] = SizedPointer(
                pick(place.operand < 0, pointer_at(index(0)), start), place.item_bytes
            )
        share.body, share.job, share.tasks.start, share.tasks.stop = phase.body, phase.job, 0, phase.tasks
        forget(share.tasks.memo)
        run_tasks(share)


def build() -> Routine:
    def run_strips(job: StripsJob, operands: StripsOperands, tasks: Tasks) -> None:
        for task in range(tasks.start, tasks.stop):
            _run_strip(job, operands, task)

    return routine(run_strips)
