"""A step: a program bound to machine code, run in one compiled call."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np

from numba_kernels.kernels.launch.encoding import Encoded
from numba_kernels.kernels.launch.record import FAULT, Extent, StepRecord
from numba_kernels.kernels.launch.share import Launch, Place
from numba_kernels.kernels.launch.status import Status
from numba_kernels.kernels.registry import code_for, parallel_loop_for
from numba_kernels.runtime import memory, threads
from numba_kernels.runtime.system import SYSTEM, address_in
from shapes.operands import LINE_BYTES
from shapes.plan import RESULT, Phase, Program, spec

NO_SCRATCH = np.empty(0, np.uint8)
_METH_VARARGS = 1


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_bind_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    address_in(ctypes.pythonapi, "PyCFunction_NewEx")
)


@cache
def _method() -> int:
    """The entry as a builtin method, which costs a tenth of a ctypes call. Its definition is never freed."""
    definition = _MethodDef(b"step", code_for(spec("launch.entry")), _METH_VARARGS, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    return ctypes.addressof(definition)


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


class Step:
    """`entry(scratch, result, *inputs, *packed)` returns OVERLAPS, having run nothing, if the result does.

    It checks nothing else: the arrays must be those that the program was planned for, the scratch must have
    `scratch_bytes`, and the caller must hold the step itself until the call returns.

    A step runs each phase on its family's parallel loop, or else `joins_phases` in one parallel loop.
    """

    def __init__(
        self,
        program: Program,
        result: Extent | None = None,
        inputs: Sequence[Extent] = (),
        *,
        joins_phases: bool = False,
    ) -> None:
        pool = threads.pool() if any(phase.parallel for phase in program.phases) else threads.Pool()
        family = "graph" if joins_phases else program.family
        self._faults = {number: phase.fault for number, phase in enumerate(program.phases) if phase.fault}
        self._status_at = program.scratch_bytes
        self.shared_bytes = shared_bytes = program.scratch_bytes + LINE_BYTES * bool(self._faults)
        self.serial_scratch_bytes = shared_bytes + max((p.worker_bytes for p in program.phases), default=0)
        self.scratch_bytes = shared_bytes + max(
            (p.worker_bytes * min(p.most_workers, pool.most_workers) for p in program.phases), default=0
        )
        record = StepRecord(
            launches=tuple(launch_of(number, phase) for number, phase in enumerate(program.phases)),
            shared_bytes=shared_bytes,
            reports=bool(self._faults),
            result=result or Extent(RESULT, 0, 0),
            inputs=tuple(inputs),
            pool=pool,
            system=SYSTEM,
            parallel_loop=parallel_loop_for(family) if pool.most_workers > 1 else 0,
            joins_phases=joins_phases,
            cycles=sum(phase.cycles for phase in program.phases),
        )
        self._record = Encoded(record)
        self.entry: Callable[..., int] = _bind_method(_method(), self._record.words, None)
        self.record_address: int = self._record.words.ctypes.data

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
        status = Status(*np.frombuffer(scratch, np.int64, len(fields(Status)), self._status_at).tolist())
        fault = self._faults[status.phase]
        return fault.error(f"{fault.before}{status.value}{fault.after}")


def run_packing(program: Program, source: np.ndarray) -> np.ndarray:
    """The packed form of a constant, which is the scratch of its program."""
    step = Step(program, joins_phases=True)
    packed = memory.aligned_bytes(step.scratch_bytes)
    step.entry(packed, None, source)
    return packed
