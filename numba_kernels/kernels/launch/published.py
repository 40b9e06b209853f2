"""Templates as a user's compiled code sees them. That code may be cached, so it knows only two routines."""

from dataclasses import dataclass

from numba_kernels.kernels.launch.record import StepRecord
from numba_kernels.kernels.launch.templates import ChoicesRecord
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import address, cast_to, invoke, pointer_at, routine
from numba_kernels.simd.pointer import WORD_BYTES, Pointer
from shapes.operands import LINE_BYTES
from shapes.plan import SCRATCH

_as_words, _as_choices, _as_step = cast_to("int64"), cast_to(ChoicesRecord), cast_to(StepRecord)


@dataclass(frozen=True)
class Published:
    """All are addresses. The first two must keep their places, and their arguments."""

    find: int
    run: int
    choices: int
    fill: int
    entry: int
    allocate: int
    free: int


def find(published: Published, numbers: Pointer, shape: Pointer) -> int:
    """New memory with the step for these float64 numbers, or 0. It writes the shape of the result."""
    choices = _as_choices(pointer_at(published.choices))
    memory = _as_words(pointer_at(invoke(published.allocate, choices.memory_words * WORD_BYTES)))
    if not address(memory):
        return 0
    for i in range(choices.inputs):
        memory[choices.registers_at + i] = _as_words(numbers)[i]
    if invoke(published.fill, choices, memory) < 0:
        invoke(published.free, memory)
        return 0
    sizes = _as_step(memory).shape
    for i in range(len(sizes)):
        _as_words(shape)[i] = sizes[i]
    return address(memory)


def run(published: Published, step: StepRecord, addresses: Pointer) -> int:
    """It frees the step. Unless it returns 0, the call is still to be made."""
    scratch = invoke(published.allocate, step.scratch_bytes + LINE_BYTES) if step.scratch_bytes else 0
    _as_words(addresses)[SCRATCH] = (scratch + LINE_BYTES - 1) & -LINE_BYTES
    outcome = invoke(published.entry, step, addresses) if scratch or not step.scratch_bytes else 1
    invoke(published.free, scratch)
    invoke(published.free, step)
    return outcome


def build(name: str) -> Routine:
    return routine(find if name == "find" else run)
