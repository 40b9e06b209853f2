"""Spares a first call the compilation of Winograd's fallback, which only data that is not finite needs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numba_kernels.kernels.launch.step import Faults, Step
from shapes.conv.winograd import WinogradJob
from shapes.plan import Fault, Plan


class _FallbackNeededError(Exception):
    pass


def without_fallback(plan: Plan) -> Plan | None:
    """None if it has none."""
    fault = Fault(_FallbackNeededError, plan.op, "")
    phases = tuple(
        replace(phase, job=replace(phase.job, redo=None), fault=fault)
        if isinstance(phase.job, WinogradJob)
        else phase
        for phase in plan.program.phases
    )
    has_one = any(phase.fault is fault for phase in phases)
    return replace(plan, program=replace(plan.program, phases=phases)) if has_one else None


class HopefulStep(Step):
    """Runs such a plan until that fails. Winograd overwrites no input, so the call can start again."""

    __slots__ = ("_complete", "_make_complete")

    def __init__(self, words: np.ndarray, faults: Faults, make_complete: Callable[[], Step]) -> None:
        super().__init__(words, faults)
        self._complete: Step | None = None
        self._make_complete = make_complete

    def run(self, arrays: Sequence[Any]) -> int:
        if self._complete is None:
            try:
                return super().run(arrays)
            except _FallbackNeededError:
                self._complete = self._make_complete()
        return self._complete.run(arrays)
