"""A step: a program bound to machine code, run in one compiled call."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from numba_kernels.kernels.encoding import Encoded
from numba_kernels.kernels.launch import Launch, Place
from numba_kernels.kernels.program import Extent, StepRecord
from numba_kernels.kernels.registry import code_for, parallel_kernel_for
from numba_kernels.runtime import memory, threads
from numba_kernels.runtime.system import SYSTEM, address_in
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
    definition = _MethodDef(b"step", code_for(spec("run_program")), _METH_VARARGS, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    return ctypes.addressof(definition)


def launch_of(phase: Phase) -> Launch:
    places = tuple(Place(view.buffer, view.offset_bytes) if view else Place() for view in phase.operands)
    job: Any = phase.job
    return Launch(
        phase.body,
        job,
        phase.tasks,
        phase.most_workers,
        phase.balances,
        phase.worker_bytes,
        places,
        phase.cycles,
    )


class Step:
    """`entry(scratch, result, *inputs, *packed)` returns nonzero, having run nothing, if the result overlaps.

    It checks nothing else: the arrays must be those that the program was planned for, the scratch must have
    `scratch_bytes`, and the caller must hold the step itself until the call returns.

    A step runs each phase on its family's parallel kernel, or else `joins_phases` in one parallel loop.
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
        kernel = 0
        if pool.most_workers > 1:
            kernel = parallel_kernel_for("phases" if joins_phases else program.phases[0].family)
        self.serial_scratch_bytes = program.scratch_bytes + max(
            (p.worker_bytes for p in program.phases), default=0
        )
        self.scratch_bytes = program.scratch_bytes + max(
            (p.worker_bytes * min(p.most_workers, pool.most_workers) for p in program.phases), default=0
        )
        record = StepRecord(
            launches=tuple(map(launch_of, program.phases)),
            shared_bytes=program.scratch_bytes,
            result=result or Extent(RESULT, 0, 0),
            inputs=tuple(inputs),
            pool=pool,
            system=SYSTEM,
            kernel=kernel,
            joins_phases=joins_phases,
            cycles=sum(phase.cycles for phase in program.phases),
        )
        self._record = Encoded(record)
        self.entry: Callable[..., int] = _bind_method(_method(), self._record.words, None)
        self.record_address: int = self._record.words.ctypes.data

    def run(self, arrays: Sequence[Any]) -> int:
        """The same, with scratch borrowed for the call."""
        if not self.scratch_bytes:
            return self.entry(NO_SCRATCH, *arrays)
        scratch = memory.borrow_scratch(self.scratch_bytes)
        status = self.entry(scratch, *arrays)
        memory.give_back(scratch)
        return status


def run_packing(program: Program, source: np.ndarray) -> np.ndarray:
    """The packed form of a constant, which is the scratch of its program."""
    step = Step(program, joins_phases=True)
    packed = memory.aligned_bytes(step.scratch_bytes)
    step.entry(packed, None, source)
    return packed
