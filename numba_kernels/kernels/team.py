"""How the workers of one parallel loop share the tasks of a phase.

Cores are seldom equally fast: one is smaller, or has a busy sibling thread. So a worker takes runs of tasks
from the front of a contiguous share, whose data tends to be in its cache, and then from the back of others.
"""

from dataclasses import dataclass
from typing import Any

from numba_kernels.kernels.launch import Buffers, Launch, Operands, new_operands
from numba_kernels.runtime.compiler import helper
from numba_kernels.runtime.system import System
from numba_kernels.runtime.threads import SHARES
from numba_kernels.simd.atomic import compare_exchange, load_acquire
from numba_kernels.simd.bridge import cast_to, invoke, on_stack, pointer_at, traced
from numba_kernels.simd.pointer import Pointer, call_address, stack
from numba_kernels.simd.value import index
from shapes.plan import LINE_BYTES

RUNS = 3
"""A run is this fraction of what is left of a share, so there are few, and the last are short."""
MOST_HELPED = 7
COUNT_BITS = 21
"""A share's word holds three counts: its phase, and the tasks taken from its front and from its back."""
_COUNT_MASK = 2**COUNT_BITS - 1


@dataclass
class Team:
    """What the workers of one parallel loop are given."""

    launches: tuple[Launch, ...]
    phases: int
    workers: int
    lines: Pointer
    """The pool's memory."""
    operands: Operands
    """Worker 0's, if there is one phase."""
    buffers: Buffers
    system: System
    serial_ns: int
    """Worker 0 adds what each phase would take it alone, judging by the tasks that it ran."""


as_team, new_team = cast_to(Team), on_stack(Team)


@traced
def line(lines: Any, number: Any) -> Any:
    return (lines + number * LINE_BYTES).cast("int64")


@traced
def clock(system: Any) -> Any:
    """In nanoseconds."""
    reading = stack("int64")
    call_address(system.read_clock, reading, index(0))
    return reading[0]


@helper
def take_tasks(team: Team, phase: int, operands: Operands, worker: int, visits: int) -> int:
    """Run what is left of the worker's share, and of the next `visits - 1`. Returns the number of tasks."""
    launch, ran = team.launches[phase], 0
    shares = min(team.workers, launch.most_workers)
    for helped in range(min(visits, shares)):
        share = (worker + helped) % shares
        start, stop = launch.tasks * share // shares, launch.tasks * (share + 1) // shares
        word = line(team.lines, SHARES + share)
        while True:
            # No word is cleared between phases: one from an earlier phase stands for an untouched share.
            seen = load_acquire(word)
            taken = max(seen, phase << 2 * COUNT_BITS)
            front, back = start + (taken >> COUNT_BITS & _COUNT_MASK), stop - (taken & _COUNT_MASK)
            if taken >> 2 * COUNT_BITS > phase or front == back:
                break
            count = (back - front + RUNS - 1) // RUNS if launch.balances else back - front
            if compare_exchange(word, seen, taken + (count if helped else count << COUNT_BITS)) == seen:
                first = launch.first_task + (back - count if helped else front)
                invoke(launch.body, launch.job, operands, first, first + count)
                ran += count
    return ran


@helper
def run_share(team_address: int, worker: int) -> None:
    """One worker's part in a team's only phase. Parallel loops can pass only integers."""
    team, operands = as_team(pointer_at(team_address)), new_operands()
    launch, shares = team.launches[0], team.workers
    started = 0 if worker else clock(team.system)
    operands[0] = team.operands
    operands.scratch += worker * launch.worker_bytes
    if launch.balances:
        ran = take_tasks(team, 0, operands, worker, 1 + MOST_HELPED)
    else:
        start, stop = launch.tasks * worker // shares, launch.tasks * (worker + 1) // shares
        invoke(launch.body, launch.job, operands, launch.first_task + start, launch.first_task + stop)
        ran = stop - start
    if worker == 0:
        team.serial_ns += (clock(team.system) - started) * launch.tasks // max(ran, 1)
