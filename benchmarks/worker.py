"""A contender in a process of its own, which is suspended except during its turn."""

import os
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from math import inf
from multiprocessing import get_context
from typing import Any, NamedTuple
from unittest.mock import patch

from benchmarks.contenders import CONTENDERS
from benchmarks.operands import random_operands
from benchmarks.problems import Problem
from benchmarks.reference import check
from benchmarks.timing import Form, settled

HOPELESS = 2.0  # a form this many times slower than the contender's best gets no more turns


class Timing(NamedTuple):
    seconds: float
    form: str


class Worker:
    """Thread pools spin after a call, and would take cores from the next contender if left running."""

    def __init__(self, name: str, threads: int) -> None:
        self.name, self._threads = name, threads
        environment = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        # In our process BLAS only computes the reference, and must leave no thread spinning.
        environment["OPENBLAS_NUM_THREADS"] = "1" if CONTENDERS[name].is_ours else str(threads)
        self._pool = ProcessPoolExecutor(1, get_context("spawn"))
        with patch.dict(os.environ, environment):
            self._pid = self._pool.submit(os.getpid).result()

    def prepare(self, problem: Problem, checked: bool) -> None:
        self._turn(_prepare, self.name, problem, self._threads, checked)

    def measure(self, seconds: float) -> Timing:
        """Give each form a turn, and return the best timing of this problem so far."""
        return self._turn(_measure, seconds)

    def close(self) -> None:
        self._signal(signal.SIGCONT)
        self._pool.shutdown(cancel_futures=True)

    def _turn(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._signal(signal.SIGCONT)
        try:
            return self._pool.submit(function, *arguments).result()
        finally:
            self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):  # the pool reports a crash
            os.kill(self._pid, number)


# The rest runs in the worker's process.
_forms: dict[str, Form] = {}
_best_seconds: dict[str, float] = {}


def _prepare(name: str, problem: Problem, threads: int, checked: bool) -> None:
    contender = CONTENDERS[name]
    problem = contender.restate(problem)
    operands = random_operands(problem)
    _forms.clear()
    _best_seconds.clear()
    _forms.update(contender.load().forms(problem, operands, threads))
    for form in _forms.values():
        result = form.run()
        if checked:
            check(problem, operands, result)


def _measure(seconds: float) -> Timing:
    cutoff = HOPELESS * min(_best_seconds.values(), default=inf)
    for name, form in _forms.items():
        if name not in _best_seconds or _best_seconds[name] <= cutoff:
            _best_seconds[name] = min(settled(form.samples(seconds)), _best_seconds.get(name, inf))
    return min(Timing(best, name) for name, best in _best_seconds.items())
