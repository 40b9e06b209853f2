"""A step: a program bound to machine code, run in one compiled call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import reduce
from types import MethodType
from typing import Any

import numpy as np

from numba_kernels.kernels.launch.encoding import Encoded, word_of
from numba_kernels.kernels.launch.methods import builtin
from numba_kernels.kernels.launch.record import FAULT, Extent, StepRecord
from numba_kernels.kernels.launch.share import Launch, Place
from numba_kernels.kernels.launch.status import Status
from numba_kernels.kernels.registry import parallel_loop_for
from numba_kernels.runtime import memory, threads
from numba_kernels.runtime.system import SYSTEM
from shapes.integers import larger, smaller
from shapes.operands import LINE_BYTES
from shapes.plan import RESULT, Fault, Phase, Program
from shapes.view import Shape

NO_SCRATCH = np.empty(0, np.uint8)
SCRATCH_BYTES, SHARED_BYTES = (word_of(StepRecord, name) for name in ("scratch_bytes", "shared_bytes"))
Faults = Mapping[int, Fault]
"""By the number of the launch that may report it."""


def launch_of(number: int, phase: Phase) -> Launch:
    job: Any = phase.job
    return Launch(
        number=number,
        body=phase.body,
        job=job,
        places=tuple(Place(v.buffer, v.offset_bytes, v.item_bytes) if v else Place() for v in phase.operands),
        tasks=phase.tasks,
        cycles=phase.cycles,
        worker_bytes=phase.worker_bytes,
        most_workers=phase.most_workers,
        balances=phase.balances,
    )


def faults_of(program: Program) -> Faults:
    return {number: phase.fault for number, phase in enumerate(program.phases) if phase.fault}


def step_record(
    program: Program,
    result: Extent = Extent(RESULT, 0, 0),
    inputs: Sequence[Extent] = (),
    shape: Shape = (),
    *,
    joins_phases: bool = False,
    parallel: bool = False,
) -> StepRecord:
    """It runs each phase on its family's parallel loop, or else `joins_phases` in one parallel loop.

    With `parallel` it gets the threads though none of these phases needs them.
    """
    phases, reports = program.phases, bool(faults_of(program))
    pool = threads.pool() if parallel or any(phase.parallel for phase in phases) else threads.Pool()
    shared_bytes = program.scratch_bytes + LINE_BYTES * reports
    own_bytes = (phase.worker_bytes * smaller(phase.most_workers, pool.most_workers) for phase in phases)
    family = "graph" if joins_phases else program.family
    return StepRecord(
        launches=tuple(launch_of(number, phase) for number, phase in enumerate(phases)),
        shared_bytes=shared_bytes,
        scratch_bytes=shared_bytes + reduce(larger, own_bytes, 0),
        serial_scratch_bytes=shared_bytes + reduce(larger, (phase.worker_bytes for phase in phases), 0),
        reports=reports,
        result=result,
        shape=shape,
        inputs=tuple(inputs),
        pool=pool,
        system=SYSTEM,
        parallel_loop=parallel_loop_for(family) if pool.most_workers > 1 else 0,
        joins_phases=joins_phases,
        cycles=sum(phase.cycles for phase in phases),
    )


class Step:
    """`entry(scratch, result, *inputs, *packed)` returns OVERLAPS, having run nothing, if the result does.

    It checks nothing else: the arrays must be those that the program was planned for, and the scratch must
    have `scratch_bytes`.
    """

    __slots__ = ("_faults", "entry", "scratch_bytes", "words")

    def __init__(self, words: np.ndarray, faults: Faults) -> None:
        """The words start with a `StepRecord`."""
        self.words, self._faults = words, faults
        self.scratch_bytes: int = words.item(SCRATCH_BYTES)
        self.entry: Callable[..., int] = MethodType(builtin("launch.entry"), words)

    def run(self, arrays: Sequence[Any]) -> int:
        """The same, with scratch borrowed for the call. It raises what a phase has reported."""
        if not self.scratch_bytes:
            return self.entry(NO_SCRATCH, *arrays)
        scratch = memory.borrow_scratch(self.scratch_bytes)
        outcome = self.entry(scratch, *arrays)
        if outcome == FAULT:
            raise self._reported(scratch)
        memory.give_back(scratch)
        return outcome

    def _reported(self, scratch: np.ndarray) -> Exception:
        at = self.words.item(SHARED_BYTES) - LINE_BYTES
        status = Status(*np.frombuffer(scratch, np.int64, len(fields(Status)), at).tolist())
        fault = self._faults[status.phase]
        return fault.error(f"{fault.label}: {fault.text.format(value=status.value, limit=status.limit)}")


def run_packing(program: Program, source: np.ndarray) -> np.ndarray:
    """The packed form of a constant, which is the scratch of its program."""
    step = Step(Encoded(step_record(program, joins_phases=True)).placed(), {})
    packed = memory.aligned_bytes(step.scratch_bytes)
    step.entry(packed, None, source)
    return packed
