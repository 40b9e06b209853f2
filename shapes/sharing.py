"""How work is cut up for many cores.

Kernels, blocking and the order of sums are chosen for two cores on every machine. More cores only make the
tasks finer: each part is cut into slices, one for each task. A body joins the neighbouring slices that it is
given, so fine tasks cost nothing when few threads run them.
"""

from math import floor
from typing import NamedTuple

from shapes.integers import (
    ceil_div,
    cheapest,
    clamped,
    larger,
    round_up,
    smaller,
)
from shapes.symbolic.size import varies
from shapes.target import Target

BLOCKING_CORES = 2
_LONGEST_TASK_CYCLES = 2**25
"""Ctrl-C waits for the tasks that are running."""
_TASKS_PER_CORE = 32
_MOST_SLICES_PER_CORE = 4
_SLACK = 0.25
"""The part of a task by which the last core is late, as cores are never quite alike."""


def task_count(cycles: float, target: Target) -> int:
    """Up to 32 tasks a core, so that a fast core can take over from a slow one. Each repays claiming it."""
    most = _TASKS_PER_CORE * max(target.cores, BLOCKING_CORES)
    wanted = clamped(floor(cycles / target.costs.shortest_task), 1, most)
    return larger(wanted, floor(cycles / _LONGEST_TASK_CYCLES))


def part_counts(fewest: int, cores: int = BLOCKING_CORES) -> list[int]:
    """Those worth trying: the fewest that fit the cache, and the fewest that the cores share evenly."""
    even = round_up(fewest, cores)
    return [fewest, even] if varies(even - fewest) or even != fewest else [fewest]


class Slicing(NamedTuple):
    cycles: float
    """Until the last core is done."""
    slices: int


def best_slicing(
    target: Target, cycles: float, parts: int, units: int, *, shared_bytes: float, own_bytes: float = 0
) -> Slicing:
    """For `parts` that take `cycles` in all, and that can each be cut into up to `units` slices.

    Each slice reads the part's `shared_bytes`, such as its weights, and its share of the `own_bytes`.
    """
    cores, costs = target.cores, target.costs
    divided = cycles / parts + own_bytes / costs.l3_bytes_per_cycle
    repeated = costs.slice_start + shared_bytes / costs.l3_bytes_per_cycle

    def slicing(slices: int) -> Slicing:
        mean, longest = divided / slices + repeated, divided * ceil_div(units, slices) / units + repeated
        return Slicing((ceil_div(parts * slices, cores) - 1 + _SLACK) * mean + longest, slices)

    counts = [fewest := smaller(floor(cycles / parts / _LONGEST_TASK_CYCLES) + 1, units)]
    if cores > BLOCKING_CORES:
        most = clamped(floor(cycles / parts / costs.shortest_slice), 1, units)
        for tasks in range(cores, _MOST_SLICES_PER_CORE * cores + 1, cores):
            counts += [
                larger(smaller(count, most), fewest) for count in (tasks // parts, ceil_div(tasks, parts))
            ]
    return Slicing(*cheapest([slicing(count) for count in counts]))
