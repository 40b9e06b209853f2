"""An epilogue that is any expression of the sums, as a quantised product's corrections and scales need.

It is compiled into the tile, which finds each other array by the offsets that it has for a bias, a residual
or the result: whichever has the same strides is that array's guide.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

from shapes.elementwise.expression import Expression, Number, with_slots
from shapes.operands import Operands
from shapes.view import View


class Guided(NamedTuple):
    dtype: str
    guide: str
    """ "bias", "residual" or "out"; or empty, for a single value."""
    moves: bool
    """From one column to the next."""


@dataclass(frozen=True)
class Ending:
    expression: Expression
    """Source 0 is the sums, and the others are the phase's operands from `first_operand` on."""
    sources: tuple[Guided, ...]
    first_operand: int
    stored: str


@dataclass(frozen=True)
class Ended:
    """An ending, and what a planner hands its tile."""

    ending: Ending
    scalars: tuple[Number, ...]
    sources: tuple[View, ...]
    bias: View | None
    residual: View | None


def ended(
    expression: Expression, sources: Sequence[View], out: View, columns: int, operands: type[Operands]
) -> Ended | None:
    """None if the tile cannot reach all the arrays. `columns` is an axis. The sources follow `operands`."""
    guides, found = {"out": out.broadcast_to(out.shape)}, []
    if not (out.blocked or guides["out"].strides[columns] in (0, 1)):
        return None
    for view in (source.broadcast_to(out.shape) for source in sources):
        if not (view.blocked or view.strides[columns] in (0, 1)):
            return None
        moves, by_row = view.strides[columns] != 0, any(view.strides[:columns] + view.strides[columns + 1 :])
        names = ("out", "residual") if by_row else ("bias",) if moves else ("",)
        held = ((name, guides.setdefault(name, view)) for name in names)
        fitting = (name for name, own in held if (own.strides, own.blocked) == (view.strides, view.blocked))
        if (guide := next(fitting, None)) is None:
            return None
        found.append(Guided(view.dtype, guide, bool(moves)))
    expression, scalars = with_slots(expression, out.dtype)
    ending = Ending(expression, tuple(found), len(fields(operands)), out.dtype)
    return Ended(ending, scalars, tuple(sources), guides.get("bias"), guides.get("residual"))
