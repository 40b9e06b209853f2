"""What becomes of sums before they are stored: an expression, and the form in which the tile takes it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from shapes.elementwise.activation import clamp_bounds
from shapes.elementwise.expression import Call, Expression, Number, Scalar, Source, X, with_slots
from shapes.elementwise.loop import LoopKind
from shapes.plan import Spec
from shapes.target import BLOCK
from shapes.tile.ending import Ended
from shapes.view import View

SUMS, BIAS, RESIDUAL = map(Source, range(3))


@dataclass(frozen=True)
class EpilogueTypes:
    """The epilogue is computed in the type of the sums, and rounded once to that of `out`."""

    sums: str
    bias: str
    residual: str
    out: str


class Parts(NamedTuple):
    affine: Expression
    """`scale * SUMS + BIAS + RESIDUAL`, less what is absent."""
    scale: int | float
    activation: Expression
    """All the rest, with `X` for the affine part."""


@dataclass(frozen=True)
class Epilogue:
    """An expression of SUMS, BIAS and RESIDUAL, and the views of those two."""

    expression: Expression = SUMS
    bias: View | None = None
    residual: View | None = None
    ended: Ended | None = None
    """If the tile has an ending. Then the two views only lend it their strides."""

    @classmethod
    def ending_in(cls, ended: Ended) -> "Epilogue":
        return cls(SUMS, ended.bias, ended.residual, ended)

    @classmethod
    def of(
        cls,
        bias: View | None = None,
        residual: View | None = None,
        *,
        scale: int | float = 1,
        activation: Expression = X,
    ) -> "Epilogue":
        affine: Expression = SUMS if scale == 1 else SUMS * scale
        affine = affine + BIAS if bias else affine
        affine = affine + RESIDUAL if residual else affine
        return cls(activation.substituted(X, affine), bias, residual)

    def __bool__(self) -> bool:
        return self.expression != SUMS

    def with_addends(self, change: Callable[[View], View]) -> "Epilogue":
        bias, residual = (view and change(view) for view in (self.bias, self.residual))
        return replace(self, bias=bias, residual=residual)

    def types(self, sums: str, out: str) -> EpilogueTypes:
        """An absent addend counts as having the result's type, so that it needs no variant of its own."""
        bias, residual = (view.dtype if view else out for view in (self.bias, self.residual))
        return EpilogueTypes(sums, bias, residual, out)

    def parts(self) -> Parts:
        """The affine part is what the tile computes in its registers."""
        everything = list(self.expression.parts())
        affine: Expression = SUMS
        scale: int | float = 1
        for primitive, addend in (("multiply", None), ("add", BIAS), ("add", RESIDUAL)):
            match list({part for part in everything if isinstance(part, Call) and affine in part.arguments}):
                case [Call(name, (first, second)) as user] if (name, first) == (primitive, affine):
                    if addend is None and isinstance(second, Scalar):
                        affine, scale = user, second.value
                    elif second == addend:
                        affine = user
        activation = self.expression.substituted(affine, X)
        assert not {BIAS, RESIDUAL} & set(activation.parts()), "the tile takes only addends"
        return Parts(affine, scale, activation)


@dataclass(frozen=True)
class Columns:
    """Column c of an operand is at `c // 16 * block_stride + c % 16 * moves`."""

    present: bool = False
    moves: int = 0
    block_stride: int = 0
    by_row: bool = True
    """False if every row of a strip has the same values."""

    @classmethod
    def along(cls, view: View | None, axis: int, *, by_row: bool = True) -> "Columns":
        """The axis must be blocked, or have a stride of 0 or 1."""
        if view is None:
            return cls()
        if view.blocked:
            return cls(True, 1, view.strides[axis], by_row)
        return cls(True, view.strides[axis], BLOCK * view.strides[axis], by_row)


ADJACENT = Columns(True, 1, BLOCK)


@dataclass(frozen=True)
class TileEpilogue:
    """An epilogue as the tile reads it, at run time, which keeps the tile's variants few."""

    out: Columns = ADJACENT
    bias: Columns = Columns()
    residual: Columns = Columns()
    scaled: bool = False
    scale: Number = Number()
    clamps: bool = False
    """An activation that is just a clamp, to `low` and perhaps to `high`, runs in registers."""
    clamps_above: bool = False
    low: Number = Number()
    high: Number = Number()
    loop: Spec | None = None
    """Any other activation is an elementwise loop, which is called with `scalars` on spilled sums."""
    scalars: tuple[Number, ...] = ()
    scattered: bool = False
    """The rows of the result lie apart, where the CPU would not fetch them ahead by itself."""

    @property
    def has_simple_addends(self) -> bool:
        """One bias for all rows, and a residual that has a value for each column."""
        return not (self.bias.present and self.bias.by_row) and self.residual.moves >= self.residual.present


def for_tile(
    epilogue: Epilogue, sums: str, *, out: Columns, bias: Columns, residual: Columns
) -> TileEpilogue:
    _, scale, activation = epilogue.parts()
    affine = TileEpilogue(out, bias, residual, scaled=scale != 1, scale=Number.of(scale, sums))
    if epilogue.ended:
        return replace(affine, scalars=epilogue.ended.scalars)
    if bounds := clamp_bounds(activation):
        low, high = (Number.of(bound, sums) for bound in bounds)
        return replace(affine, clamps=True, clamps_above=bounds[1] < math.inf, low=low, high=high)
    if activation == X:
        return affine
    expression, scalars = with_slots(activation, sums)
    return replace(affine, loop=LoopKind(expression, (sums,), (1,), sums).spec, scalars=scalars)
