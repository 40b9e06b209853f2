"""Writes evenly spaced numbers."""

from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from shapes.movement.ramp import RampJob, RampOperands


def build(dtype: str) -> Routine:
    typed = cast_to(dtype)
    value_of = codegen(lambda number: number.real if dtype == "float64" else number.whole)

    def ramp(job: RampJob, operands: RampOperands, tasks: Tasks) -> None:
        out, start, step, chunk = (
            typed(operands.out),
            value_of(job.start),
            value_of(job.step),
            job.elements.chunk,
        )
        for i in range(tasks.start * chunk, min(tasks.stop * chunk, job.elements.size)):
            out[i] = start + step * i

    return routine(ramp)
