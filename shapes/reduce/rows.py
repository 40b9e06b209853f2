"""What softmax and the norms share. They reduce over some axes, and then revisit them."""

from dataclasses import dataclass
from math import prod

from shapes import dtypes
from shapes.axes import Split
from shapes.elementwise.expression import X, Y, call
from shapes.elementwise.map import emit_map
from shapes.integers import clamped, even_chunk
from shapes.plan import Draft
from shapes.reduce.totals import emit_totals
from shapes.view import View

MOST_ROWS = 64
_TASK_ELEMENTS = 2048


@dataclass(frozen=True)
class RowsJob:
    """Contiguous rows of `length`. A task is a chunk of them."""

    rows: Split
    length: int
    columns: int = 1
    """If above 1, a row is a matrix of `length` by `columns`, and a task is a vector of its columns."""
    epsilon: float = 0.0


def task_rows(count: int, length: int, unit: int = 1) -> Split:
    return Split(count, even_chunk(count, clamped(_TASK_ELEMENTS // length, 4, MOST_ROWS), unit))


def has_more_digits_than_float32(x: View) -> bool:
    return x.dtype not in dtypes.FLOATS and x.item_bytes >= 4


def less_maximum(draft: Draft, x: View, axes: range, dtype: str) -> View:
    """Integers less their maximum over `axes`, as floats. The subtraction comes first, and so is exact."""
    peak = x
    if prod(x.shape[axis] for axis in axes) > 1:
        peak = draft.temporary(tuple(1 if i in axes else size for i, size in enumerate(x.shape)), x.dtype)
        emit_totals(draft, "max", x, peak)
    # The gap between any two integers of one type fits a uint64.
    gap, shifted = (X - Y).typed("uint64"), draft.temporary(x.shape, dtype)
    emit_map(draft, call("negative", gap), [peak, x], shifted)
    draft.note("wide integers: their maximum is subtracted before they become floats")
    return shifted
