"""How work is cut up for many cores.

Kernels, blocking and the order of sums are chosen for two cores on every machine. More cores only make the
tasks finer: each block is cut into slices, one for each task. A body joins the neighbouring slices that it is
given, so fine tasks cost nothing when few threads run them.
"""

from typing import NamedTuple

from shapes.integers import ceil_div

BLOCKING_CORES = 2
# Zen 3 and Skylake, in cycles.
_SHORTEST_TASK_CYCLES = 10_000
_SHORTEST_SLICE_CYCLES = 3_000
_SLICE_CYCLES = 600
"""What a slice costs beyond its share of the work."""
_L3_BYTES_PER_CYCLE = 12
_LONGEST_TASK_CYCLES = 2**25
"""Ctrl-C waits for the tasks that are running."""
_TASKS_PER_CORE = 32
_MOST_SLICES_PER_CORE = 4
_SLACK = 0.25
"""The part of a task by which the last core is late, as cores are never quite alike."""


def task_count(cycles: float, cores: int) -> int:
    """Up to 32 tasks a core, so that a fast core can take over from a slow one. Each repays claiming it."""
    wanted = min(cycles // _SHORTEST_TASK_CYCLES, _TASKS_PER_CORE * max(cores, BLOCKING_CORES))
    return int(max(wanted, cycles // _LONGEST_TASK_CYCLES, 1))


class Slicing(NamedTuple):
    cycles: float
    """Until the last core is done."""
    slices: int


def best_slicing(
    cores: int, cycles: float, blocks: int, units: int, *, shared_bytes: float, own_bytes: float = 0
) -> Slicing:
    """For `blocks` that take `cycles` in all, and that can each be cut into up to `units` slices.

    Each slice reads the block's `shared_bytes`, such as its weights, and its part of the `own_bytes`.
    """
    divided = cycles / blocks + own_bytes / _L3_BYTES_PER_CYCLE
    repeated = _SLICE_CYCLES + shared_bytes / _L3_BYTES_PER_CYCLE

    def slicing(slices: int) -> Slicing:
        mean, longest = divided / slices + repeated, divided * ceil_div(units, slices) / units + repeated
        return Slicing((ceil_div(blocks * slices, cores) - 1 + _SLACK) * mean + longest, slices)

    fewest = min(int(cycles / blocks // _LONGEST_TASK_CYCLES) + 1, units)
    counts = {fewest}
    if cores > BLOCKING_CORES:
        most = min(units, max(int(cycles / blocks // _SHORTEST_SLICE_CYCLES), 1))
        for tasks in range(cores, _MOST_SLICES_PER_CORE * cores + 1, cores):
            counts |= {max(min(count, most), fewest) for count in (tasks // blocks, ceil_div(tasks, blocks))}
    return min(map(slicing, counts))
