"""Loop axes: a size, and how far each operand of a phase moves in one turn."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from math import prod
from typing import Self, TypeVar

from shapes.integers import (
    ceil_div,
    clamped,
    even_chunk,
    larger,
    round_up,
    smaller,
)
from shapes.sharing import BLOCKING_CORES
from shapes.view import Shape, View


@dataclass(frozen=True)
class Axis:
    """A subclass adds a field for the stride of each operand that its kernels have."""

    size: int = 1

    @property
    def strides(self) -> Shape:
        return tuple(vars(self).values())[1:]

    @classmethod
    def of(cls, size: int, strides: Iterable[int]) -> Self:
        return cls(size, *strides)

    @classmethod
    def over(cls, shape: Shape, **views: View | None) -> list[Self]:
        """One axis for each of `shape`, with the views broadcast to it."""
        strides = {
            name: v.broadcast_to(shape).strides if v else (0,) * len(shape) for name, v in views.items()
        }
        return [cls(size, **{name: own[i] for name, own in strides.items()}) for i, size in enumerate(shape)]

    def chunked(self, chunk: int) -> Self:
        """The axis whose turns are `chunk` turns of this one."""
        return self.of(ceil_div(self.size, chunk), (stride * chunk for stride in self.strides))


@dataclass(frozen=True)
class CopyAxis(Axis):
    x: int = 0
    out: int = 0


_Axis = TypeVar("_Axis", bound=Axis)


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
        chunk = larger(even_chunk(self.size, self.size * others // tasks, unit), round_up(shortest, unit))
        return Split(self.size, smaller(chunk, self.chunk))


@dataclass(frozen=True)
class Span:
    """A `range` whose start and count may be symbolic."""

    start: int
    count: int
    step: int = 1

    @classmethod
    def between(cls, start: int, stop: int, step: int = 1) -> "Span":
        return cls(
            start, max(ceil_div(stop - start, step) if step > 0 else ceil_div(start - stop, -step), 0), step
        )

    @property
    def stop(self) -> int:
        return self.start + self.count * self.step

    def __repr__(self) -> str:
        return f"{self.start}:{self.stop}" + f":{self.step}" * (self.step != 1)


def merged(axes: Iterable[_Axis]) -> list[_Axis]:
    """Drop axes of size 1, and join neighbours along which every operand moves alike."""
    result: list[_Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if result and result[-1].strides == tuple(stride * axis.size for stride in axis.strides):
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
            done += scale * smaller(part * split.chunk, split.size) * prod(s.size for s in splits[i + 1 :])
            scale *= clamped(split.size - part * split.chunk, 0, split.chunk)
        return done

    inner = (work_before(tasks * core // cores) for core in range(1, cores))
    marks = 0, *inner, prod(split.size for split in splits)
    return reduce(larger, (b - a for a, b in pairwise(marks))) * cores / marks[-1]
