"""Which traced values would share memory in the undecorated function.

A graph has no writes. A write gives a memory a new value, from which its views are then taken again. The one
doubt is a reshape, which is a view or a copy by a memory order that a trace may not know.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import count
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
    is_view: bool = False
    """It is surely a view in NumPy, and a copy here."""

    @property
    def is_sure(self) -> bool:
        """Adding or dropping axes of size 1 always gives a view."""
        return [n for n in self.before if n != 1] == [n for n in self.after if n != 1]


class _Write(NamedTuple):
    number: int
    symbol: str
    line: str


_clock = count(1)


@dataclass(eq=False)
class Memory:
    value: Value
    order: Order
    writes: dict[frozenset[_Reshape], _Write] = field(default_factory=dict)
    """The latest behind each set of doubts. It is shared with the copies that NumPy may have made views."""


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
        seen = self.writes_seen if self.hazards("") else next(_clock)
        return replace(self, doubts=(*self.doubts, _Reshape(self.view.shape, shape)), writes_seen=seen)

    def viewed(self, move: Move) -> "Place | None":
        """None if NumPy would copy."""
        if not (view := moved(self.view, move)):
            return None
        own = self.doubted(move[1]) if move[0] == "reshape" else self
        return replace(
            own, view=view, moves=(*self.moves, move), read_only=self.read_only or move[0] == "expand"
        )

    def copied(self, value: Value, *, is_view: bool = False) -> "Place":
        """The result of a reshape that is not `viewed`, or of something that NumPy surely gives as a view."""
        if self.memory.order is Order.C and not is_view:
            return Place.new(value)
        memory = Memory(value, Order.UNKNOWN if is_view else self.memory.order, self.memory.writes)
        doubts = *self.doubts, _Reshape((0,), (), is_view)
        return Place(memory, View.dense(value.shape, "uint8"), doubts=doubts, writes_seen=next(_clock))

    def _real_doubts(self) -> frozenset[_Reshape]:
        return frozenset(reshape for reshape in self.doubts if not reshape.is_sure)

    def note_write(self, symbol: str) -> None:
        self.memory.writes[self._real_doubts()] = _Write(next(_clock), symbol, _users_line())

    def hazards(self, op: str) -> list[Hazard]:
        """Of reading it: a write that may or may not have reached it."""
        found = []
        for doubts, write in self.memory.writes.items():
            if write.number > self.writes_seen and (between := doubts ^ self._real_doubts()):
                is_view = any(reshape.is_view for reshape in between)
                what = (
                    "a diagonal or an einsum" if is_view else "a reshape, which may copy by its memory order,"
                )
                message = f"{op}: {write.symbol} at {write.line} wrote to an array or to {what} of it."
                advice = " A graph cannot pass that on to the other, so take a .copy() first."
                found.append(
                    Hazard(message + advice, self.memory.order is Order.C_IF_ARGUMENTS_ARE and not is_view)
                )
        return found
