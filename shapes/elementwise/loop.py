"""The variants of the loop that evaluates an expression along rows. Maps and the tile's epilogue call it."""

from dataclasses import dataclass, replace

from shapes import dtypes
from shapes.elementwise.expression import Expression, X
from shapes.plan import Spec, spec


@dataclass(frozen=True)
class LoopKind:
    expression: Expression
    """Typed, and with slots for its scalars."""
    sources: tuple[str, ...]
    """The type of each."""
    moves: tuple[int, ...]
    """For each source, 1 if it is contiguous along a row, and 0 if a row is one value."""
    stored: str
    """The type of the result, to which the expression's value is rounded once."""
    bypasses_caches: bool = False
    """For a result so large that it would only flush them."""

    @property
    def spec(self) -> Spec:
        if self.expression == X and self.sources == (self.stored,):
            bits = dtypes.bit_pattern(self.stored)
            return spec("elementwise.loop", replace(self, sources=(bits,), stored=bits))
        return spec("elementwise.loop", self)
