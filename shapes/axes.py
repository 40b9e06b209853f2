"""Loop axes: a size, and how far each operand of a phase moves in one turn."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod

from shapes.integers import ceil_div, even_chunk, round_up
from shapes.sharing import BLOCKING_CORES
from shapes.view import Shape, View

ROLES = ("x", "y", "bias", "residual", "out")
"""The operands that a phase can have."""


@dataclass(frozen=True)
class Axis:
    size: int = 1
    x: int = 0
    y: int = 0
    bias: int = 0
    residual: int = 0
    out: int = 0

    @property
    def steps(self) -> Shape:
        return self.x, self.y, self.bias, self.residual, self.out

    def chunked(self, chunk: int) -> "Axis":
        """The axis whose turns are `chunk` turns of this one."""
        return Axis(ceil_div(self.size, chunk), *(step * chunk for step in self.steps))


@dataclass(frozen=True)
class Split:
    """`size` cut into parts of `chunk`; the last part may be shorter."""

    size: int
    chunk: int

    @property
    def parts(self) -> int:
        return ceil_div(self.size, self.chunk)

    def finer(self, tasks: int, others: int, unit: int, shortest: int = 0) -> "Split":
        """Cut further, to make about `tasks` together with `others` parts along the other axes."""
        chunk = max(even_chunk(self.size, self.size * others // tasks, unit), round_up(shortest, unit))
        return Split(self.size, min(chunk, self.chunk))


def axes_of(shape: Shape, **views: View | None) -> list[Axis]:
    """One axis for each of `shape`, with the views broadcast to it."""
    strides = {role: view.broadcast_to(shape).strides for role, view in views.items() if view is not None}
    return [Axis(size, **{role: own[i] for role, own in strides.items()}) for i, size in enumerate(shape)]


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """Drop axes of size 1, and join neighbours along which every operand moves alike."""
    result: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if result and result[-1].steps == tuple(step * axis.size for step in axis.steps):
            result[-1] = replace(axis, size=result[-1].size * axis.size)
        else:
            result.append(axis)
    return result


def turns(axes: Iterable[Axis]) -> int:
    return prod(axis.size for axis in axes)


def imbalance(splits: list[Split], cores: int = BLOCKING_CORES) -> float:
    """The busiest core's work over an even share, when each takes a contiguous range of the tasks."""
    tasks = prod(split.parts for split in splits)

    def work_before(task: int) -> int:
        done, scale, below = 0, 1, tasks
        for i, split in enumerate(splits):
            below //= split.parts
            part, task = divmod(task, below)
            done += scale * min(part * split.chunk, split.size) * prod(s.size for s in splits[i + 1 :])
            scale *= max(min(split.chunk, split.size - part * split.chunk), 0)
        return done

    marks = [work_before(tasks * core // cores) for core in range(cores + 1)]
    return max(b - a for a, b in pairwise(marks)) * cores / marks[-1]
