"""The one compiled entry: it checks for overlap, then runs the phases of a step."""

from numba_kernels.kernels.launch.pace import Pace, account, allowed_workers, revised
from numba_kernels.kernels.launch.record import (
    FAULT,
    OVERLAPS,
    StepRecord,
    has_fault,
    open_buffers,
    run_alone,
)
from numba_kernels.kernels.launch.share import Launch, buffer_at, find_operands, tuple_item
from numba_kernels.kernels.launch.team import COUNT_BITS, cache_line, clock, new_team
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.runtime.threads import LOCK, PACE, PHASE, SHARES
from numba_kernels.simd.atomic import compare_exchange, store_release
from numba_kernels.simd.bridge import address, cast_to, codegen, invoke, on_stack, pointer_at, routine
from numba_kernels.simd.flow import Variable, either, repeat, when, while_true
from numba_kernels.simd.pointer import WORD_BYTES, Pointer
from numba_kernels.simd.vector import Vector, at_most, index, where
from shapes.plan import RESULT

_STINT_CYCLES = 2**27
"""For each worker. A longer call is cut into stints, between which Python can handle Ctrl-C."""
_STINT_TASKS = 4
_POLL_NS = 200_000_000
"""Taking the GIL from another thread costs 5 ms, so it is done no more often than this."""
_MOST_COUNT = 2**COUNT_BITS - 1


_as_pace, _new_launch = cast_to(Pace), on_stack(Launch)


@codegen
def _launch(step: Pointer, team: Pointer, launches: Pointer, phases: Vector, workers: Vector) -> None:
    """Run the phases on a pool that this thread holds."""
    together = where(step.joins_phases.differs(0), phases, 1)
    for turn in repeat(phases // together):
        launch = launches[turn]
        team.launches, team.phases = launch, together
        team.workers = where(together > 1, workers, at_most(workers, launch.most_workers))
        with either(team.workers.equals(1)) as (alone, in_parallel):
            with alone:
                started = clock(step.system)
                run_alone(launch, team.buffers)
                team.serial_ns += clock(step.system) - started
            with in_parallel:
                with when(step.joins_phases | launch.balances):
                    cache_line(team.lines, PHASE)[0] = 0
                    for worker in repeat(team.workers):
                        cache_line(team.lines, SHARES + worker)[0] = 0
                find_operands(team.operands, launch, team.buffers, index(0))
                invoke(step.parallel_loop, team, team.workers)


@helper
def _run_stint(step: Pointer, team: Pointer, launches: Pointer, phases: int, threads: int) -> None:
    """On up to `threads` threads, if the pool is free and has been worth its cost."""
    pool, lock, pace = step.pool, cache_line(team.lines, LOCK), _as_pace(cache_line(team.lines, PACE))
    # Only whole calls are timed. One that takes several stints can afford any stall.
    timed = threads > 1 and address(launches) == address(step.launches) and phases == len(step.launches)
    started, workers = clock(step.system) if threads > 1 else 0, 1
    if threads > 1 and compare_exchange(lock, 0, 1) == 0:
        # Until a call has been timed, a cycle counts as a nanosecond.
        serial_ns = (step.serial_ns or step.cycles) if timed else _STINT_CYCLES
        workers = allowed_workers(pace, started, serial_ns, min(threads, pool.most_workers))
        if workers == 1:
            store_release(lock, 0)
    if workers == 1:
        for i in range(phases):
            run_alone(launches[i], team.buffers)
        if timed:
            step.serial_ns = clock(step.system) - started
        return
    # Every thread that Numba counts waits at the barrier, with work or without.
    if workers < threads:
        invoke(pool.set_threads, workers)
    team.serial_ns = 0
    _launch(step, team, launches, phases, workers)
    if workers < threads:
        invoke(pool.set_threads, threads)
    if timed:
        step.serial_ns, now = revised(step.serial_ns, team.serial_ns), clock(step.system)
        account(pace, now, step.serial_ns, now - started, workers)
    store_release(lock, 0)


@codegen
def _phases_within(step: Pointer, first: Vector, cycles: Vector) -> Vector:
    """How many whole phases from `first` on fit in a stint of that many cycles."""
    count, left = Variable(0), Variable(cycles)
    most = Variable(at_most(step.launches.table_length() - first, _MOST_COUNT))
    for _ in while_true(lambda: count.value < most.value):
        launch = step.launches[first + count.value]
        left.value -= launch.cycles
        fits = (left.value >= 0) & (launch.tasks <= _MOST_COUNT)
        count.value, most.value = where(fits, count.value + 1, count.value), where(fits, most.value, 0)
    return count.value


@codegen
def _overlaps(step: Pointer, buffers: Pointer) -> Vector:
    result, found = step.result, Variable(0)
    for i in repeat(step.inputs.table_length()):
        source = step.inputs[i]
        gap = address(buffer_at(buffers, source.buffer)) - address(buffer_at(buffers, index(RESULT)))
        touches = (result.low_bytes - source.high_bytes < gap) & (gap < result.high_bytes - source.low_bytes)
        found.value = where(touches & (gap.differs(0) | source.may_be_result.equals(0)), 1, found.value)
    return found.value


def build() -> Routine:
    as_step = cast_to(StepRecord)

    def entry(record: Pointer, arrays: Pointer) -> int:
        """From Python, `arrays` is a tuple of the record and the buffers. Else it is a table of addresses.

        Compiled code that holds no GIL may be inside a parallel loop, so its calls are serial.
        """
        from_python = 0 if address(record) else 1
        step = as_step(tuple_item(arrays, 0) if from_python else record)
        team, part, system = new_team(), _new_launch(), step.system
        open_buffers(team.buffers, step, arrays + from_python * WORD_BYTES, from_python)
        if _overlaps(step, team.buffers):
            return invoke(system.make_int, OVERLAPS) if from_python else OVERLAPS
        may_launch = step.parallel_loop and (from_python or invoke(system.holds_gil) & 1)
        thread = invoke(system.release_gil) if from_python else 0
        team.lines, team.system = pointer_at(step.pool.lines), system
        threads = invoke(step.pool.get_threads) & 0xFFFFFFFF if may_launch else 1
        workers = min(threads, step.pool.most_workers)
        phase = task = poll_at = 0
        while phase < len(step.launches):
            launch = step.launches[phase]
            phases = _phases_within(step, phase, _STINT_CYCLES * workers)
            if phases:
                phase += phases
            else:
                tasks = max(_STINT_CYCLES // (launch.cycles // launch.tasks + 1), _STINT_TASKS) * workers
                part[0], phases = launch, 1
                part.first_task, part.tasks = task, min(tasks, launch.tasks - task, _MOST_COUNT)
                task = (task + part.tasks) % launch.tasks
                launch, phase = part, phase + (task == 0)
            _run_stint(step, team, launch, phases, threads)
            if from_python and phase < len(step.launches) and clock(system) >= poll_at:
                invoke(system.take_gil, thread)
                if invoke(system.check_signals) & 1:
                    return 0
                thread, poll_at = invoke(system.release_gil), clock(system) + _POLL_NS
        if not from_python:
            return FAULT * has_fault(step, team.buffers)
        invoke(system.take_gil, thread)
        return invoke(system.make_int, FAULT * has_fault(step, team.buffers))

    return routine(entry)
