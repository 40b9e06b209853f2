"""The entry for a user's compiled code, which may itself be inside a parallel loop."""

from numba_kernels.kernels.launch.record import StepRecord, has_fault, open_buffers, run_alone
from numba_kernels.kernels.launch.share import new_buffers
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import routine
from numba_kernels.simd.pointer import Pointer


def build() -> Routine:
    def serial(step: StepRecord, addresses: Pointer) -> int:
        """Returns whether a phase has reported a fault."""
        buffers = new_buffers()
        open_buffers(buffers, step, addresses, 0)
        for i in range(len(step.launches)):
            run_alone(step.launches[i], buffers)
        return has_fault(step, buffers)

    return routine(serial)
