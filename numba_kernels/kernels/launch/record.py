"""A step as compiled code sees it."""

from dataclasses import dataclass

from numba_kernels.kernels.launch.share import (
    Launch,
    buffer_at,
    find_operands,
    new_share,
    run_tasks,
    start_phase,
)
from numba_kernels.runtime.system import System
from numba_kernels.runtime.threads import Pool
from numba_kernels.simd.bridge import codegen
from numba_kernels.simd.flow import Variable, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, index
from shapes.operands import LINE_BYTES
from shapes.plan import SCRATCH

OVERLAPS, FAULT = 1, 2
"""What the entry returns if it is not 0."""


@dataclass(frozen=True)
class Extent:
    """The bytes of a buffer that a call touches, from its first element."""

    buffer: int
    low_bytes: int
    high_bytes: int
    may_be_result: bool = False


@dataclass
class StepRecord:
    launches: tuple[Launch, ...]
    shared_bytes: int
    """Of the scratch, before the workers' own."""
    scratch_bytes: int
    serial_scratch_bytes: int
    reports: bool
    """Whether the last cache line of those holds a `Status`."""
    result: Extent
    shape: tuple[int, ...]
    """Of the result, as it is stored."""
    inputs: tuple[Extent, ...]
    pool: Pool
    system: System
    parallel_loop: int
    """Its address, or 0."""
    joins_phases: bool
    """Whether that loop runs all the phases, rather than one."""
    cycles: int
    serial_ns: int = 0
    """What a call takes on one thread, or 0 before the first. Only this field changes."""


@codegen
def open_buffers(buffers: Pointer, step: Pointer, table: Pointer, in_tuple: Vector) -> None:
    buffers.table, buffers.in_tuple = table, in_tuple
    buffers.worker_scratch = buffer_at(buffers, index(SCRATCH)) + step.shared_bytes
    buffers.status = buffers.worker_scratch + -LINE_BYTES
    with when(step.reports):
        buffers.status.lock = buffers.status.has_fault = 0


@codegen
def has_fault(step: Pointer, buffers: Pointer) -> Vector:
    found = Variable(0)
    with when(step.reports):
        found.value = buffers.status.has_fault
    return found.value


@codegen
def run_alone(launch: Pointer, buffers: Pointer) -> None:
    share = new_share()
    start_phase(share, launch, buffers)
    find_operands(share.operands, launch, buffers, index(0))
    run_tasks(share)
