"""Runs tasks as many workers might, on any number of threads."""

import random
from dataclasses import replace
from itertools import pairwise

from numba_kernels.kernels.launch import record, step
from shapes.costs import ZEN3


def _in_runs(launch, rng):
    cuts = rng.sample(range(1, launch.tasks), min(launch.tasks - 1, rng.choice((2, 15, 63))))
    edges = pairwise(sorted([0, *cuts, launch.tasks]))
    runs = [replace(launch, first_task=start, tasks=stop - start, most_workers=1) for start, stop in edges]
    rng.shuffle(runs)
    return runs


def scatter_tasks(monkeypatch):
    """Run each phase as random runs of tasks, in a random order."""
    rng = random.Random(0)

    def scattered(launches, **rest):
        return record.StepRecord(tuple(run for launch in launches for run in _in_runs(launch, rng)), **rest)

    monkeypatch.setattr(step, "StepRecord", scattered)


def slice_any_block(monkeypatch):
    monkeypatch.setitem(vars(ZEN3), "shortest_slice", 1)
    monkeypatch.setitem(vars(ZEN3), "slice_start", 0)
