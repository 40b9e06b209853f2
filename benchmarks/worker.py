"""A contender in a process of its own, which times each of its forms of a problem."""

from math import inf
from statistics import median
from typing import NamedTuple

from benchmarks.contenders import CONTENDERS
from benchmarks.operands import random_operands
from benchmarks.problems import Problem
from benchmarks.process import Process, on_threads
from benchmarks.reference import check
from benchmarks.timing import Form, settled

HOPELESS = 2.0  # a form this many times slower than the contender's best gets no more turns


class Timing(NamedTuple):
    seconds: float
    form: str
    turns: tuple[float, ...]
    """Of that form, in order."""


class Worker(Process):
    def __init__(self, name: str, threads: int) -> None:
        super().__init__(on_threads(threads, is_ours=CONTENDERS[name].is_ours))
        self.name, self._threads = name, threads

    def prepare(self, problem: Problem, checked: bool) -> None:
        self.turn(_prepare, self.name, problem, self._threads, checked)

    def measure(self, seconds: float) -> Timing:
        """Give each form a turn, and return the fastest form's timing of this problem so far."""
        return self.turn(_measure, seconds)


# The rest runs in the worker's process.
_forms: dict[str, Form] = {}
_turns: dict[str, list[float]] = {}


def _prepare(name: str, problem: Problem, threads: int, checked: bool) -> None:
    contender = CONTENDERS[name]
    problem = contender.restate(problem)
    operands = random_operands(problem)
    _forms.clear()
    _turns.clear()
    _forms.update(contender.load().forms(problem, operands, threads))
    for form in _forms.values():
        result = form.run()
        if checked:
            check(problem, operands, result)


def _measure(seconds: float) -> Timing:
    cutoff = HOPELESS * min(map(min, _turns.values()), default=inf)
    for name, form in _forms.items():
        if min(own := _turns.setdefault(name, []), default=0) <= cutoff:
            own.append(settled(form.samples(seconds)))
    return min(Timing(median(own), name, tuple(own)) for name, own in _turns.items())
