"""A step: a program bound to machine code, run in one compiled call."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from numba_kernels.kernels.encoding import Encoded
from numba_kernels.kernels.program import Extent, Launch, Place, StepRecord
from numba_kernels.kernels.registry import code_for, parallel_kernel_for
from numba_kernels.runtime import memory, threads
from shapes.plan import RESULT, Phase, Program, spec

NO_SCRATCH = np.empty(0, np.uint8)
# A CFUNCTYPE call releases the GIL. The caller's tuple keeps the arrays alive.
_Entry = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_void_p, ctypes.py_object, ctypes.c_ssize_t)


@cache
def _entry() -> Callable[[int, tuple[Any, ...], int], int]:
    return _Entry(code_for(spec("run_program")))


def _launch(phase: Phase, threaded: bool) -> Launch:
    kernel = parallel_kernel_for(phase.family) if threaded and phase.parallel else 0
    places = tuple(Place(view.buffer, view.offset_bytes) if view else Place() for view in phase.operands)
    job: Any = phase.job
    return Launch(phase.body, job, phase.tasks, kernel, phase.worker_bytes, places)


class Step:
    """It checks nothing but overlap: the arrays must be those that the program was planned for."""

    def __init__(self, program: Program, result: Extent | None = None, inputs: Sequence[Extent] = ()) -> None:
        self._program = program
        self._extents = result or Extent(RESULT, 0, 0), tuple(inputs)
        self._parallel = any(phase.parallel for phase in program.phases)
        self._worker_bytes = max((phase.worker_bytes for phase in program.phases), default=0)
        self._records: dict[bool, Encoded] = {}
        self.entry = _entry()
        self.address = self._address(threaded=False)
        self.is_light = not (self._parallel or self._worker_bytes or program.scratch_bytes)
        """If so, `entry(address, (NO_SCRATCH, *arrays), 1)` is all that `run` does."""

    def _address(self, threaded: bool) -> int:
        if threaded not in self._records:
            launches = tuple(_launch(phase, threaded) for phase in self._program.phases)
            record = StepRecord(launches, self._program.scratch_bytes, *self._extents)
            self._records.setdefault(threaded, Encoded(record))
        return self._records[threaded].address

    def _run(self, arrays: tuple[Any, ...], workers: int, kept: np.ndarray | None) -> int:
        address = self._address(workers > 1)
        if kept is not None:
            return self.entry(address, (kept, *arrays), workers)
        scratch = memory.borrow_scratch(self._program.scratch_bytes + workers * self._worker_bytes)
        status = self.entry(address, (scratch, *arrays), workers)
        memory.give_back(scratch)
        return status

    def run(self, arrays: tuple[Any, ...], kept: np.ndarray | None = None) -> int:
        """Take the result, the inputs and the packed constants. Nonzero: they overlap, and nothing ran."""
        workers = threads.available_workers() if self._parallel else 1
        if workers > 1 and threads.pool_lock.acquire(False):
            try:
                return self._run(arrays, workers, kept)
            finally:
                threads.pool_lock.release()
        return self._run(arrays, 1, kept)


def run_packing(program: Program, source: np.ndarray) -> np.ndarray:
    """The packed form of a constant, which is the scratch of its program."""
    assert not any(phase.worker_bytes for phase in program.phases)
    packed = memory.aligned_bytes(program.scratch_bytes)
    Step(program).run((None, source), packed)
    return packed
