"""What a quantised operator makes of its sums: the zero points' corrections, and then its expression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from shapes import dtypes
from shapes.elementwise.expression import Block, Call, Expression, Scalar, Source, Step, X, append_steps, call
from shapes.elementwise.map import emit_copy, emit_map, emit_zeros
from shapes.elementwise.rules import emit_over_any_layout
from shapes.integers import round_up
from shapes.operands import Operands
from shapes.plan import Draft
from shapes.reduce.totals import emit_totals
from shapes.tile.ending import Ended, ended
from shapes.view import Shape, View

BYTES = ("uint8", "int8")


@dataclass
class Formula:
    """`product` starts as the tile's sums, and ends as the value that the operator's expression knows."""

    sums: str
    product: Expression = X
    sources: list[View] = field(default_factory=list)

    def of(self, view: View) -> Source:
        self.sources.append(view)
        return Source(len(self.sources))

    def zero_point(self, zero: View | None, shift: int) -> Expression | None:
        """Of an operand to which `shift` has been added."""
        if zero is None:
            return Scalar(shift) if shift else None
        return self.of(zero) + shift if shift else self.of(zero)

    def correct(
        self,
        a_zero: Expression | None,
        b_zero: Expression | None,
        depth: int,
        a_totals: Callable[[], View],
        b_totals: Callable[[], View],
    ) -> None:
        """The sum of (a - a_zero)(b - b_zero), from that of ab. What wraps on the way wraps back."""
        if a_zero is not None:
            self.product -= a_zero * self.of(b_totals())
        if b_zero is not None:
            totals: Expression = self.of(a_totals())
            self.product -= b_zero * (totals if a_zero is None else totals - a_zero * depth)
        self.product = self.product.typed("int32")

    def whole(self, expression: Expression, inputs: Sequence[View | None]) -> Block:
        """In `expression`, source 0 is the product, and any other is the input at that position."""
        steps, used = [self.product], set(expression.parts())
        others = [self.of(own) if i and own and Source(i) in used else X for i, own in enumerate(inputs)]
        append_steps(steps, expression, [Step(0), *others[1:]])
        return Block(tuple(steps))

    def emit(
        self,
        draft: Draft,
        whole: Expression,
        out: View,
        columns: int,
        operands: type[Operands],
        emit_sums: Callable[[View, Ended], None],
    ) -> None:
        """In the tile if that can reach all the arrays, and else as a map after it."""
        if fused := ended(whole, self.sources, out, columns, operands):
            return emit_sums(out, fused)
        sums = draft.temporary(out.shape, self.sums, blocked=columns < out.rank - 1)
        bare = ended(X, (), sums, columns, operands)
        assert bare
        emit_sums(sums, bare)
        emit_over_any_layout(draft, whole, [sums, *self.sources], out)
        draft.note("the epilogue is a pass of its own, since its arrays do not lie alike")


def check_bytes(op: str, **operands: View) -> None:
    for name, view in operands.items():
        if view.dtype not in BYTES:
            raise TypeError(f"{op}: {name} must be of type uint8 or int8, not {view.dtype}.")


def shift_to(view: View, dtype: str) -> int:
    """What must be added to bytes for them to be of that type."""
    return dtypes.integer_range(dtype)[0] - dtypes.integer_range(view.dtype)[0]


def emit_shifted(draft: Draft, view: View, destination: View) -> None:
    if not shift_to(view, destination.dtype):
        emit_copy(draft, view, destination)
    else:
        emit_map(draft, Call("bitwise_xor", (X, Scalar(128)), "uint8"), [view], destination)


def padded_bytes(draft: Draft, view: View, dtype: str, axis: int, unit: int) -> View:
    """A contiguous copy, shifted to that type, with zeros up to whole units along an axis."""
    shape = (*view.shape[:axis], round_up(view.shape[axis], unit), *view.shape[axis + 1 :])
    copy = draft.temporary(shape, dtype)
    if shape != view.shape:
        emit_zeros(draft, copy)
    emit_shifted(draft, view, copy.restrided(view.shape, copy.strides))
    return copy


def totals_of(draft: Draft, view: View, shape: Shape, shift: int = 0) -> View:
    """Of its bytes plus the shift, over the axes on which `shape` has size 1."""
    totals = draft.temporary(shape, "int32")
    emit_totals(draft, "sum", view, totals)
    if shift:
        emit_map(draft, call("add", X, shift * (view.size // totals.size)), [totals], totals)
    return totals
