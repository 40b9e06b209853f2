"""The arrays that a phase reads and writes.

Each kernel declares its own as a subclass of `Operands`. A planner fills the fields with views, and the
kernel's body reads the same fields as pointers, each of which counts elements of its own view's type.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Annotated, Self, TypeAlias

from shapes.integers import round_up
from shapes.view import View

LINE_BYTES = 64
MOST_OPERANDS = 32
WORKER = -1
"""The buffer that stands for each worker's own scratch."""

Input: TypeAlias = Annotated[View | None, "input"]
Inputs: TypeAlias = Annotated[tuple[View, ...], "input"]
"""Any number of them. It must be the last field."""
Result: TypeAlias = Annotated[View | None, "result"]
Scratch: TypeAlias = Annotated[View | None, "scratch"]
"""For a table of records, write `Annotated[View, TheRecord]` instead."""


@dataclass(frozen=True)
class Operands:
    """An operand that is None is a null pointer in the body."""

    def __iter__(self) -> Iterator[View | None]:
        for held in vars(self).values():
            yield from held if isinstance(held, tuple) else [held]

    @property
    def results(self) -> list[View]:
        named = (getattr(self, field.name) for field in fields(self) if field.type == Result)
        return [view for view in named if view]

    def mapped(self, change: Callable[[View], View]) -> Self:
        """With each view changed, but for those in a worker's scratch."""

        def changed(view: View | None) -> View | None:
            return change(view) if view and view.buffer != WORKER else view

        held = vars(self).values()
        return type(self)(*(tuple(map(changed, h)) if isinstance(h, tuple) else changed(h) for h in held))


@dataclass(frozen=True)
class CopyOperands(Operands):
    """Of any kernel that makes one array from one other."""

    x: Input
    out: Result


class WorkerScratch:
    """Lays out the memory that each worker of a phase has to itself."""

    def __init__(self) -> None:
        self._used_bytes = 0

    def array(self, count: int, dtype: str) -> View:
        view = replace(View.dense((count,), dtype), buffer=WORKER, offset_bytes=self._used_bytes)
        self._used_bytes += round_up(count * view.item_bytes, LINE_BYTES)
        return view

    def table(self, count: int, record: type) -> View:
        """For a dataclass whose fields are all integers."""
        return self.array(count * len(fields(record)), "int64")
