"""The one compiled entry: it checks for overlap, then runs the phases of a step."""

from dataclasses import dataclass
from typing import Any

from numba_kernels.kernels.launch import Launch, clear_claims, forget, new_operands
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.runtime.threads import Pool
from numba_kernels.simd.bridge import address, cast_to, invoke, pointer_at, routine, traced
from numba_kernels.simd.pointer import Pointer
from shapes.plan import PLACES, RESULT, SCRATCH

OVERLAPS = 1
# Where CPython keeps a tuple's items, and NumPy an array's data pointer: both follow the object's head.
_TUPLE_ITEMS_BYTES = tuple.__basicsize__
_ARRAY_DATA_BYTES = object.__basicsize__


@dataclass(frozen=True)
class Extent:
    buffer: int
    low_bytes: int
    high_bytes: int
    may_be_result: bool = False


@dataclass(frozen=True)
class Python:
    """Addresses in CPython's API."""

    release_gil: int
    take_gil: int
    make_int: int


@dataclass(frozen=True)
class StepRecord:
    launches: tuple[Launch, ...]
    shared_bytes: int
    result: Extent
    inputs: tuple[Extent, ...]
    pool: Pool
    python: Python


_as_pointers = cast_to(Pointer)
_PLACE_COUNT = len(PLACES)


@traced
def _array_data(array: Any) -> Any:
    return (array + _ARRAY_DATA_BYTES).cast(Pointer)[0]


@traced
def _data(arrays: Any, buffer: Any) -> Any:
    return _array_data((arrays + _TUPLE_ITEMS_BYTES).cast(Pointer)[buffer])


@traced
def _mark_busy(pool: Any) -> Any:
    """Whether it was free."""
    return pointer_at(pool.busy).cast("int64").exchange(1).equals(0)


@traced
def _mark_free(pool: Any) -> None:
    pointer_at(pool.busy).cast("int64").exchange(0)


@helper
def _buffer(buffers: Any, in_tuple: bool, index: int) -> Any:
    return _data(buffers, index) if in_tuple else _as_pointers(buffers)[index]


@helper
def _run_launches(step: StepRecord, buffers: Any, in_tuple: bool, workers: int) -> None:
    """`buffers` is a tuple of arrays, or else a table of addresses."""
    operands = new_operands()
    operands.scratch = _buffer(buffers, in_tuple, SCRATCH) + step.shared_bytes
    operands.claims = pointer_at(step.pool.claims)
    for i in range(len(step.launches)):
        launch = step.launches[i]
        for role in range(_PLACE_COUNT):
            place = launch.places[role]
            start = _buffer(buffers, in_tuple, place.buffer) if place.buffer >= 0 else pointer_at(0)
            _as_pointers(operands)[role] = start + place.offset_bytes
        forget(operands.memo)
        if workers > 1 and launch.kernel:
            for share in range(min(workers, launch.tasks) * launch.balances):
                clear_claims(operands.claims, share)
            invoke(launch.kernel, launch, operands, launch.tasks, min(workers, launch.tasks))
        else:
            invoke(launch.body, launch.job, operands, 0, launch.tasks)


def build_run_serially() -> Routine:
    def run_serially(step: StepRecord, addresses: Pointer) -> None:
        """The entry for compiled code, which may itself be inside a parallel loop."""
        _run_launches(step, addresses, False, 1)

    return routine(run_serially)


def build_run_program() -> Routine:
    as_step = cast_to(StepRecord)

    def run_program(record: Pointer, arrays: Pointer) -> int:
        """A method of the array that holds a step's record. It takes the call's buffers as its arguments."""
        step = as_step(_array_data(record))
        result = step.result
        for i in range(len(step.inputs)):
            source = step.inputs[i]
            gap = address(_data(arrays, source.buffer)) - address(_data(arrays, RESULT))
            touches = result.low_bytes - source.high_bytes < gap < result.high_bytes - source.low_bytes
            if touches and not (gap == 0 and source.may_be_result):
                return invoke(step.python.make_int, OVERLAPS)
        thread = invoke(step.python.release_gil)
        workers = 1
        if step.pool.most_workers > 1:
            workers = min(invoke(step.pool.count_workers) & 0xFFFFFFFF, step.pool.most_workers)
        threaded = workers > 1 and _mark_busy(step.pool)
        _run_launches(step, arrays, True, workers if threaded else 1)
        if threaded:
            _mark_free(step.pool)
        invoke(step.python.take_gil, thread)
        return invoke(step.python.make_int, 0)

    return routine(run_program)
