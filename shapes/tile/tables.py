"""The entries of the two tables that tell the tile where its operands lie. Kernels fill them at run time."""

from dataclasses import dataclass
from typing import Annotated, TypeAlias

from shapes.view import View


@dataclass
class Row:
    """The offsets of one output pixel, or of one row of a matrix, in each operand."""

    a: int
    bias: int
    residual: int
    out: int


@dataclass
class Offsets:
    """Where a stretch of the depth starts, in each row of a and in b."""

    a: int
    b: int


RowTable: TypeAlias = Annotated[View, Row]
DepthTable: TypeAlias = Annotated[View, Offsets]
