"""How the workers of one parallel loop divide the tasks of a phase.

Cores are seldom equally fast: one is smaller, or has a busy sibling thread. So a worker claims tasks from the
front of its own contiguous range, whose data tends to be in its cache, and then from the back of others'.
"""

from dataclasses import dataclass
from typing import Annotated

from numba_kernels.kernels.launch.share import Buffers, Launch, Share, start_phase
from numba_kernels.runtime.compiler import helper
from numba_kernels.runtime.system import System
from numba_kernels.runtime.threads import SHARES
from numba_kernels.simd.atomic import compare_exchange, load_acquire
from numba_kernels.simd.bridge import cast_to, codegen, on_stack, pointer_at
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import repeat, when
from numba_kernels.simd.pointer import BYTE, Pointer, SizedPointer, call_address, stack
from numba_kernels.simd.vector import Vector, at_least, index, where
from shapes.operands import LINE_BYTES, MOST_OPERANDS, WORKER
from shapes.view import View

CLAIMS = 3
"""A claim is this fraction of what is left of a range, so there are few, and the last are short."""
MOST_HELPED = 7
COUNT_BITS = 21
"""A range's word holds three counts: its phase, and the tasks taken from its front and from its back."""
_COUNT_MASK = 2**COUNT_BITS - 1


@dataclass
class Team:
    """What the workers of one parallel loop are given. Such a loop can pass only integers, so by address."""

    launches: tuple[Launch, ...]
    phases: int
    workers: int
    lines: Pointer
    """The pool's memory."""
    buffers: Buffers
    system: System
    serial_ns: int
    """Worker 0 adds what each phase would take it alone, judging by the tasks that it ran."""
    operands: Annotated[tuple[View, ...], MOST_OPERANDS]
    """Worker 0's, if there is one phase."""


@dataclass
class Member:
    """A worker's place in its team. It visits its own range, and then up to `visits - 1` of the next."""

    team: tuple[Team, ...]
    worker: int
    phase: int
    visits: int
    visited: int
    is_contested: bool
    """Whether other workers may take from its range."""
    claimed: int
    started_ns: int


@dataclass
class TeamShare(Share):
    member: Member


as_team, new_team, new_team_share = cast_to(Team), on_stack(Team), on_stack(TeamShare)


@codegen
def cache_line(lines: Pointer, number: Vector) -> Pointer:
    return (lines + number * LINE_BYTES).cast("int64")


@codegen
def clock(system: Pointer) -> Vector:
    """In nanoseconds."""
    reading = stack("int64")
    call_address(system.read_clock, reading, index(0))
    return reading[0]


@codegen
def join(team_address: Vector, worker: Vector) -> Pointer:
    """A worker's share of a team's only phase."""
    team, share, worker = as_team(pointer_at(team_address)), new_team_share(), convert(worker, "int64")
    launch, member = team.launches, share.member
    start_phase(share, launch, team.buffers)
    for i in repeat(launch.places.table_length()):
        first, own = team.operands[i], launch.places[i].buffer.equals(WORKER)
        moved = first.cast(BYTE) + where(own, worker * launch.worker_bytes, 0)
        share.operands[i] = SizedPointer(moved, first.item_bytes)
    member.team, member.worker, member.is_contested = team, worker, launch.balances
    member.visits, member.phase, member.visited, member.claimed = 1 + MOST_HELPED * launch.balances, 0, 0, 0
    with when(worker.equals(0)):
        member.started_ns = clock(team.system)
    return share


@helper
def claim(share: Pointer) -> bool:
    """Sets the share's tasks to the next that this worker is to run, if there are any."""
    member, tasks = share.member, share.tasks
    team, phase = member.team, member.phase
    launch = team.launches[phase]
    ranges = min(team.workers, launch.most_workers)
    while member.visited < min(member.visits, ranges):
        owner, helps = (member.worker + member.visited) % ranges, member.visited > 0
        front, back = launch.tasks * owner // ranges, launch.tasks * (owner + 1) // ranges
        count = back - front
        if member.is_contested:
            # No word is cleared between phases: one from an earlier phase stands for an untouched range.
            word = cache_line(team.lines, SHARES + owner)
            seen = load_acquire(word)
            taken = max(seen, phase << 2 * COUNT_BITS)
            front, back = front + (taken >> COUNT_BITS & _COUNT_MASK), back - (taken & _COUNT_MASK)
            count = (back - front + CLAIMS - 1) // CLAIMS if launch.balances else back - front
            if taken >> 2 * COUNT_BITS > phase or front == back:
                member.visited += 1
                continue
            if compare_exchange(word, seen, taken + (count if helps else count << COUNT_BITS)) != seen:
                continue
        else:
            member.visited += 1
        tasks.start = launch.first_task + (back - count if helps else front)
        tasks.stop = tasks.start + count
        member.claimed += count
        return count > 0
    return False


@codegen
def leave(share: Pointer) -> None:
    member, team = share.member, share.member.team
    with when(member.worker.equals(0)):
        busy_ns = clock(team.system) - member.started_ns
        team.serial_ns += busy_ns * team.launches.tasks // at_least(member.claimed, 1)
