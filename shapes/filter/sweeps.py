"""What a filter is asked to do: chains of sweeps, each of which slides one window over the array."""

from math import prod
from typing import Literal, NamedTuple

from shapes.view import Shape

Operation = Literal["sum", "max", "min"]
_TAPS_A_SWEEP = 4
"""What it costs to store a sweep's result, and to load it again."""


class Reach(NamedTuple):
    """A window along one axis, which starts `before` inputs before its output."""

    axis: int
    taps: int
    before: int
    border: int


class Sweep(NamedTuple):
    """No two sweeps of a chain reach along the same axis, and one that reaches along several is alone."""

    operation: Operation
    reaches: tuple[Reach, ...]
    weights: int | None = None
    """Where its weights, or its footprint, start in the call's array of them. None stands for all ones."""
    skips_zeros: bool = False
    divisor: float = 1
    is_factor: bool = False
    """It and the next make one kernel, so its result is not cast."""

    @property
    def taps(self) -> int:
        return prod(reach.taps for reach in self.reaches)

    def along(self, axis: int) -> Reach | None:
        return next((reach for reach in self.reaches if reach.axis == axis), None)


Chain = tuple[Sweep, ...]


def is_worth_separating(kernel: Shape) -> bool:
    return len(kernel) > 1 and sum(taps + _TAPS_A_SWEEP for taps in kernel) < prod(kernel)
