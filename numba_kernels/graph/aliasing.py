"""Which traced values would share memory in the undecorated function, and which writes each has missed.

A graph has no writes: `y += b` gives `y` a new value. That is right unless something else looks at the same
elements afterwards, which this module finds out.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from numba_kernels.graph.ir import Move
from numba_kernels.graph.planning import moved
from shapes.view import Shape, View

_MOST_OVERLAP_WORK = 100_000


class Order(IntEnum):
    """What is known of an array's memory order, which decides whether a reshape copies. Larger is less."""

    C = 0
    C_IF_ARGUMENTS_ARE = 1
    UNKNOWN = 2


def order_after(order: Order, shape: Shape, strides: Sequence[int]) -> Order:
    """That of the result of a NumPy operator, which follows the strides of its operand."""
    steps = [abs(step) for size, step in zip(shape, strides, strict=True) if size > 1 and step]
    return order if steps == sorted(steps, reverse=True) else Order.UNKNOWN


class Hazard(NamedTuple):
    """A reason why the graph would differ from the function."""

    message: str
    only_if_strided: bool
    """It does not arise while all the arguments are C-contiguous."""


class _Write(NamedTuple):
    symbol: str
    line: str
    view: View
    copy: object


@dataclass(eq=False)
class _Memory:
    order: Order
    is_argument: bool
    writes: list[_Write] = field(default_factory=list)


def _users_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("numba_kernels."):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _overlap(first: View, second: View) -> bool:
    if not (first.size and second.size):
        return False
    (start, stop), (other_start, other_stop) = (
        [view.offset_bytes + end for end in view.extent_bytes()] for view in (first, second)
    )
    if stop <= other_start or other_stop <= start:
        return False
    if first is second:
        return True
    # Only addresses are compared, so these pages are never touched.
    span = np.empty(max(stop, other_stop), np.uint8)
    a, b = (np.ndarray(v.shape, np.uint8, span, v.offset_bytes, v.strides) for v in (first, second))
    try:
        return np.shares_memory(a, b, max_work=_MOST_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


@dataclass(frozen=True)
class Place:
    """The elements of a memory that a value covers, one byte for each, as if that memory were in C order."""

    memory: _Memory
    view: View
    writes_seen: int = 0
    read_only: bool = False
    copy: object = None
    """Stands for a reshape that copies in C order. In another order it may be a view."""

    @classmethod
    def new(cls, shape: Shape, order: Order = Order.C, *, is_argument: bool = False) -> "Place":
        return cls(_Memory(order, is_argument), View.dense(shape, "uint8"))

    def viewed(self, move: Move) -> "Place | None":
        """None if NumPy would copy."""
        view = moved(self.view, move)
        return replace(self, view=view, read_only=self.read_only or move[0] == "expand") if view else None

    def copied(self, shape: Shape) -> "Place":
        """The result of a reshape that is not `viewed`."""
        if self.memory.order is Order.C:
            return Place.new(shape)
        return Place(self.memory, View.dense(shape, "uint8"), len(self.memory.writes), copy=object())

    def written(self, symbol: str) -> "Place":
        self.memory.writes.append(_Write(symbol, _users_line(), self.view, self.copy))
        return replace(self, writes_seen=len(self.memory.writes))

    def _hazard(self, message: str, other_copy: object) -> Hazard:
        if other_copy is self.copy:
            return Hazard(message, False)
        doubt = " (A reshape is a view or a copy by the memory order of its array.)"
        return Hazard(message + doubt, self.memory.order is Order.C_IF_ARGUMENTS_ARE)

    def hazards_of_reading(self, op: str) -> list[Hazard]:
        return [
            self._hazard(
                f"{op}: a value shares memory with one that `{write.symbol}=` has changed, at {write.line}, "
                "and a graph cannot pass a write on to a view or its base. Write "
                f"`a = a {write.symbol} b`, and build the whole from its parts with nk.concatenate.",
                write.copy,
            )
            for write in self.memory.writes[self.writes_seen :]
            if write.copy is not self.copy or _overlap(write.view, self.view)
        ]

    def hazards_of_writing(self, symbol: str) -> list[Hazard]:
        mend = f"Write `a = a {symbol} b`."
        if self.read_only:
            return [Hazard(f"`{symbol}=` cannot write to the read-only result of nk.expand. {mend}", False)]
        if self.memory.is_argument and self.view.size:
            fault = f"`{symbol}=` would change an argument, but a graph only reads its arguments."
            return [self._hazard(f"{fault} {mend}", None)]
        return []
