"""One parallel loop for all the phases of a graph.

A phase waits for its tasks and not for its workers, so a worker that has lost its core holds up nobody
unless it is in the middle of a task.
"""

import numpy as np
from numba import njit, prange

from numba_kernels.kernels.launch.share import find_operands, run_tasks, start_phase
from numba_kernels.kernels.launch.team import MOST_HELPED, as_team, cache_line, claim, clock, new_team_share
from numba_kernels.runtime.compiler import OPTIONS, helper
from numba_kernels.runtime.threads import FINISHED, PHASE
from numba_kernels.simd.atomic import fetch_add, load_acquire, spin_hint, store_release
from numba_kernels.simd.bridge import invoke, pointer_at
from numba_kernels.simd.pointer import Pointer

_PATIENCE_NS = 20_000


@njit(parallel=True, **OPTIONS)
def graph_kernel(team: int, workers: int) -> None:
    for worker in prange(workers):
        _run_phases(team, int(np.intp(worker)))


@helper
def _finish(team: Pointer, phase: int, ran: int) -> None:
    """Whoever finishes the last task opens the next phase."""
    finished = cache_line(team.lines, FINISHED)
    if ran and fetch_add(finished, ran) + ran == team.launches[phase].tasks:
        store_release(finished, 0)
        store_release(cache_line(team.lines, PHASE), phase + 1)


@helper
def _wait(team: Pointer, phase: int) -> bool:
    """Spin for a short while. Returns whether the phase has ended."""
    deadline = clock(team.system) + _PATIENCE_NS
    while load_acquire(cache_line(team.lines, PHASE)) == phase:
        if clock(team.system) > deadline:
            return False
        spin_hint()
    return True


@helper
def _run_phases(team_address: int, worker: int) -> None:
    team, share = as_team(pointer_at(team_address)), new_team_share()
    member, serial_ns = share.member, 0
    member.team, member.worker, member.is_contested = team, worker, 1
    while True:
        phase = load_acquire(cache_line(team.lines, PHASE))
        if phase == team.phases:
            break
        launch, busy_ns, ran = team.launches[phase], 0, 0
        start_phase(share, launch, team.buffers)
        find_operands(share.operands, launch, team.buffers, worker)
        # A worker's own range comes first. If the phase then drags on, some other worker may be absent.
        for attempt in range(2 if worker < launch.most_workers else 0):
            member.visits = team.workers if attempt else 1 + MOST_HELPED * launch.balances
            member.phase, member.visited, member.claimed = phase, 0, 0
            started = clock(team.system)
            while claim(share):
                run_tasks(share)
            _finish(team, phase, member.claimed)
            busy_ns, ran = busy_ns + clock(team.system) - started, ran + member.claimed
            if _wait(team, phase):
                break
        while not _wait(team, phase):
            # The worker that everyone waits for may need this very core.
            invoke(team.system.yield_core)
        serial_ns += busy_ns * launch.tasks // max(ran, 1)
    if worker == 0:
        team.serial_ns += serial_ns
