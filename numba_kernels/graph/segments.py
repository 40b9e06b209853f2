"""The traces of a function. Each is a chain of segments, cut wherever the function reads its data."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from numba_kernels.graph.boundary import Ending
from numba_kernels.graph.executor import Executable, Linked
from numba_kernels.ops.prepared import remember
from shapes.symbolic.operations import LIMIT

_MOST_SEGMENTS = 32
_MOST_LINKED = 32
_clock = count()
Numbers = tuple[Any, ...]


def fits_a_tape(number: Any) -> bool:
    """A tape could not tell the two zeros of a float apart."""
    return -LIMIT < number < LIMIT and (type(number) is not float or number != 0)


def sorted_out(values: Iterable[Any]) -> tuple[Hashable, Numbers]:
    """The values that are fixed for a trace, as a key, and all of them as numbers for its tape."""
    values = list(values)
    key = tuple((i, repr(value)) for i, value in enumerate(values) if not fits_a_tape(value))
    return key, tuple(value if fits_a_tape(value) else 0 for value in values)


class Handover(NamedTuple):
    """What a segment adds for the next."""

    key: Hashable
    numbers: Numbers
    carried: list[Any]
    made: list[np.ndarray]
    """By the host."""
    values: list[Any]
    """Those that were read, or the sizes of what was made."""


def handed_over(ending: Ending, outputs: list[Any]) -> Handover:
    if host := ending.host:
        made = [np.asarray(own, order="C") for own in host.function(*outputs[: host.operands])]
        sizes = [size for own in made for size in own.shape]
        return Handover(
            tuple((own.ndim, own.dtype) for own in made), tuple(sizes), outputs[host.operands :], made, sizes
        )
    read, *carried = outputs
    values = (read.astype("int64") if read.dtype == bool else read).ravel().tolist()
    return Handover(*sorted_out(values), carried, [], values)


@dataclass(eq=False)
class Segment:
    """Unless it is the last, its results are handed over to what follows."""

    key: Hashable
    executable: Executable
    ending: Ending
    following: "Stage" = field(default_factory=lambda: Stage())
    last_use: int = 0


class Stage:
    """The segments that can come at one point of a function. Each has its own key, or its own guards."""

    def __init__(self) -> None:
        self.segments: tuple[Segment, ...] = ()
        self._recent: OrderedDict[Hashable, tuple[Segment, Linked]] = OrderedDict()

    def find(self, key: Hashable, numbers: Numbers) -> tuple[Segment, Linked] | None:
        found = self._recent.get((key, numbers)) or self._link(key, numbers)
        if found:
            found[0].last_use = next(_clock)
        return found

    def _link(self, key: Hashable, numbers: Numbers) -> tuple[Segment, Linked] | None:
        for segment in self.segments:
            if segment.key == key and (linked := segment.executable.linked(numbers)):
                return remember(self._recent, (key, numbers), (segment, linked), _MOST_LINKED)
        return None

    def add(self, segment: Segment) -> None:
        """The caller holds the function's lock. Readers need none."""
        others: Sequence[Segment] = sorted(self.segments, key=lambda known: -known.last_use)
        self.segments = segment, *others[: _MOST_SEGMENTS - 1]
        self._recent = OrderedDict()
