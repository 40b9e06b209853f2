"""Which traced values would share memory in the undecorated function.

A graph has no writes. A write gives a memory a new value, from which its views are then taken again. The one
doubt is a reshape, which is a view or a copy by a memory order that a trace may not know.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from numba_kernels.graph.ir import Move, Value
from numba_kernels.graph.planning import moved
from shapes.view import Shape, View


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
    """A reason why the graph could differ from the function."""

    message: str
    only_if_strided: bool
    """It does not arise while all the arguments are C-contiguous."""


@dataclass(frozen=True, eq=False)
class _Reshape:
    before: Shape
    after: Shape

    @property
    def is_sure(self) -> bool:
        """Adding or dropping axes of size 1 always gives a view."""
        return [n for n in self.before if n != 1] == [n for n in self.after if n != 1]


class _Write(NamedTuple):
    symbol: str
    line: str
    doubts: tuple[_Reshape, ...]


@dataclass(eq=False)
class Memory:
    value: Value
    order: Order
    writes: list[_Write] = field(default_factory=list)
    """The list is shared with the reshapes of it that may or may not be copies."""


def _users_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("numba_kernels.", "numpy.")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


@dataclass(frozen=True)
class Place:
    """The elements of a memory that a value covers, one byte for each, as if that memory were in C order."""

    memory: Memory
    view: View
    moves: tuple[Move, ...] = ()
    """They lead from the memory's value to this one."""
    read_only: bool = False
    doubts: tuple[_Reshape, ...] = ()
    writes_seen: int = 0

    @classmethod
    def new(cls, value: Value, order: Order = Order.C) -> "Place":
        return cls(Memory(value, order), View.dense(value.shape, "uint8"))

    def doubted(self, shape: Shape = (0, 0)) -> "Place":
        """As a reshape gives it, or by default one of which nothing is sure."""
        if self.memory.order is Order.C:
            return self
        seen = self.writes_seen if self.hazards("") else len(self.memory.writes)
        return replace(self, doubts=(*self.doubts, _Reshape(self.view.shape, shape)), writes_seen=seen)

    def viewed(self, move: Move) -> "Place | None":
        """None if NumPy would copy."""
        if not (view := moved(self.view, move)):
            return None
        own = self.doubted(move[1]) if move[0] == "reshape" else self
        return replace(
            own, view=view, moves=(*self.moves, move), read_only=self.read_only or move[0] == "expand"
        )

    def copied(self, value: Value) -> "Place":
        """The result of a reshape that is not `viewed`."""
        if self.memory.order is Order.C:
            return Place.new(value)
        memory, doubts = replace(self.memory, value=value), (*self.doubts, _Reshape((0,), ()))
        return Place(memory, View.dense(value.shape, "uint8"), doubts=doubts, writes_seen=len(memory.writes))

    def note_write(self, symbol: str) -> None:
        if self.memory.order is not Order.C:
            self.memory.writes.append(_Write(symbol, _users_line(), self.doubts))

    def hazards(self, op: str) -> list[Hazard]:
        """Of reading it: a write that may or may not have reached it."""
        for write in self.memory.writes[self.writes_seen :]:
            if not all(reshape.is_sure for reshape in set(write.doubts) ^ set(self.doubts)):
                message = (
                    f"{op}: {write.symbol} at {write.line} wrote to an array or to a reshape of it. That "
                    "is a view or a copy by its memory order, which a graph does not follow. "
                    "Reshape a .copy()."
                )
                return [Hazard(message, self.memory.order is Order.C_IF_ARGUMENTS_ARE)]
        return []
