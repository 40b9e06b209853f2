"""Simulate a model on many cores, from the time of each of its tasks on one."""

import argparse
import ctypes
import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from inspect import getsource
from pathlib import Path
from statistics import median
from typing import Any

import numba
import numpy as np

import numba_kernels as nk
from benchmarks.networks import random_feed
from benchmarks.runtimes import Feed
from benchmarks.timing import sample, settled
from numba_kernels.graph.executor import Executable
from numba_kernels.kernels.launch.encoding import Encoded
from numba_kernels.kernels.launch.record import StepRecord
from numba_kernels.kernels.launch.share import (
    buffer_at,
    find_operands,
    new_buffers,
    new_share,
    run_tasks,
    start_phase,
)
from numba_kernels.kernels.launch.team import CLAIMS, MOST_HELPED, clock
from numba_kernels.ops.targets import current_target, using
from numba_kernels.runtime.compiler import Routine, address_of
from numba_kernels.runtime.host import cpu_name
from numba_kernels.runtime.memory import aligned_bytes
from numba_kernels.simd.bridge import cast_to, pointer_at, routine
from numba_kernels.simd.pointer import Pointer
from shapes.operands import LINE_BYTES
from shapes.plan import SCRATCH, Phase
from shapes.sharing import BLOCKING_CORES

WAIT_SECONDS = 2e-6
"""Allowed for the wait at the end of each phase."""
as_integers, as_step = cast_to("int64"), cast_to(StepRecord)


@dataclass(frozen=True)
class Timing:
    step: int
    phase: int
    workers: int


def finish_time(times: Sequence[float], workers: int, balances: bool) -> float:
    """When the last worker is done, if they take tasks as `kernels/launch/team.py` does."""
    edges = [len(times) * share // workers for share in range(workers + 1)]
    fronts, backs = edges[:-1], edges[1:]
    waiting, end = [(0.0, worker, 0) for worker in range(workers)], 0.0
    while waiting:
        end, worker, helped = heapq.heappop(waiting)
        share = (worker + helped) % workers
        if left := backs[share] - fronts[share]:
            count = -(-left // CLAIMS) if balances else left
            first = backs[share] - count if helped else fronts[share]
            fronts[share] += 0 if helped else count
            backs[share] -= count if helped else 0
            heapq.heappush(waiting, (end + sum(times[first : first + count]), worker, helped))
        elif balances and helped < min(MOST_HELPED, workers - 1):
            heapq.heappush(waiting, (end, worker, helped + 1))
    return end


def _timer() -> Routine:
    def time_tasks(timing: Timing, addresses: Pointer, nanoseconds: Pointer) -> None:
        step = as_step(pointer_at(timing.step))
        launch, buffers, share = step.launches[timing.phase], new_buffers(), new_share()
        buffers.table, buffers.in_tuple = addresses, False
        buffers.worker_scratch = buffer_at(buffers, SCRATCH) + step.shared_bytes
        buffers.status = buffers.worker_scratch + -LINE_BYTES
        for worker in range(timing.workers):
            # A worker keeps what it has prepared from task to task, but starts with nothing.
            start_phase(share, launch, buffers)
            find_operands(share.operands, launch, buffers, 0)
            for task in range(
                launch.tasks * worker // timing.workers, launch.tasks * (worker + 1) // timing.workers
            ):
                started = clock(step.system)
                share.tasks.start, share.tasks.stop = task, task + 1
                run_tasks(share)
                as_integers(nanoseconds)[task] = clock(step.system) - started

    return routine(time_tasks)


class Machine:
    """A model as it is planned for a number of cores."""

    def __init__(self, model: Any, feed: Feed, cores: int) -> None:
        with using(replace(current_target(), cores=cores)):
            executable = Executable(model.graph(**feed))
            self._linked = linked = executable.linked()
        self._cores, self._inputs = cores, list(feed.values())
        self._arrays = aligned_bytes(linked.step.scratch_bytes), *linked.buffers_for(self._inputs)
        self._addresses = np.array([array.ctypes.data for array in self._arrays], np.int64)
        plans = (call.plan for call in executable.schedule.calls)
        phases = [(plan.kernel, phase) for plan in plans for phase in plan.program.phases]
        self._phases = [
            (kernel, phase, Encoded(self._timing(number, phase)).placed())
            for number, (kernel, phase) in enumerate(phases)
        ]
        self._time_tasks = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(
            address_of(getsource(_timer), _timer)
        )

    def _workers(self, phase: Phase) -> int:
        return min(self._cores, phase.most_workers)

    def _timing(self, number: int, phase: Phase) -> Timing:
        return Timing(self._linked.step.words.ctypes.data, number, self._workers(phase))

    def one_thread_seconds(self) -> float:
        return settled(sample(lambda: self._linked(self._inputs), 0))

    def task_seconds(self) -> list[np.ndarray]:
        """For each phase, of each task alone, in its place in a whole run."""
        times = [np.zeros(phase.tasks, np.int64) for _, phase, _ in self._phases]
        for (_, _, timing), own in zip(self._phases, times, strict=True):
            self._time_tasks(timing.ctypes.data, self._addresses.ctypes.data, own.ctypes.data)
        return [own / 1e9 for own in times]

    def simulated_seconds(self) -> Counter[str]:
        """By kernel. A task's time is its median in three runs, or each interrupt would stall all cores."""
        seconds: Counter[str] = Counter()
        runs = zip(*(self.task_seconds() for _ in range(3)), strict=True)
        for (kernel, phase, _), times in zip(self._phases, runs, strict=True):
            seconds[kernel] += (
                finish_time(np.median(times, 0), self._workers(phase), phase.balances) + WAIT_SECONDS
            )
        return seconds


def report(path: Path, options: argparse.Namespace) -> None:
    model, feed = nk.load_onnx(path), random_feed(path, options.batch)
    base = Machine(model, feed, BLOCKING_CORES)
    print(f"\n{path.name:24}{'1 thread, ms':>14}{'against 2':>11}{'simulated ms':>14}{'speed-up':>10}")
    for cores in options.cores:
        machine = Machine(model, feed, cores)
        turns = [
            (machine.one_thread_seconds(), base.one_thread_seconds(), machine.simulated_seconds())
            for _ in range(options.rounds)
        ]
        alone, simulated = median(turn[0] for turn in turns), median(turn[2].total() for turn in turns)
        slowdown = median(own / on_two for own, on_two, _ in turns)
        speed_up = median(on_two / seconds.total() for _, on_two, seconds in turns)
        figures = f"{alone * 1e3:14.2f}{slowdown:10.2f}x{simulated * 1e3:14.2f}{speed_up:9.1f}x"
        print(f"  {f'{cores} cores':22}{figures}")
        if options.kernels:
            for kernel, _ in turns[0][2].most_common():
                print(f"    {kernel:45}{median(turn[2][kernel] for turn in turns) * 1e3:14.2f}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="ONNX files")
    parser.add_argument("--cores", nargs="+", type=int, default=[16, 64, 192], help="default: 16 64 192")
    parser.add_argument("--batch", type=int, default=1, help="where a model leaves it open (default: 1)")
    parser.add_argument("--rounds", type=int, default=9, help="paired turns (default: 9)")
    parser.add_argument("--kernels", action="store_true", help="show each kernel's simulated time")
    options = parser.parse_args()
    numba.set_num_threads(1)
    print(cpu_name())
    for path in options.models:
        report(path, options)


if __name__ == "__main__":
    main()
