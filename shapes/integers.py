"""Integer arithmetic that the planners share. On symbolic sizes it adds no guard, unless it says so."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from shapes.symbolic.operations import IF_NEGATIVE, LARGER, SMALLER
from shapes.symbolic.size import Size, present

T = TypeVar("T")
_FINE_CLASSES_UP_TO, _HALF_OCTAVES_UP_TO = 64, 512


def smaller(a: Any, b: Any) -> Any:
    """`min`, which does not branch on a symbolic size."""
    if type(a) is Size or type(b) is Size:
        return (a if type(a) is Size else b).scope.apply(SMALLER, a, b)
    return b if b < a else a


def larger(a: Any, b: Any) -> Any:
    if type(a) is Size or type(b) is Size:
        return (a if type(a) is Size else b).scope.apply(LARGER, a, b)
    return b if b > a else a


def clamped(value: Any, low: Any, high: Any) -> Any:
    return smaller(larger(value, low), high)


def if_less(a: Any, b: Any, chosen: T, otherwise: T) -> T:
    """`chosen if a < b else otherwise`, for numbers, or for tuples and dataclasses of them."""
    if type(gap := a - b) is not Size:
        return chosen if gap < 0 else otherwise

    def pick(first: Any, second: Any) -> Any:
        if isinstance(first, tuple):
            return tuple(map(pick, first, second))
        if is_dataclass(kind := type(first)):
            return kind(*(pick(getattr(first, f.name), getattr(second, f.name)) for f in fields(kind)))
        return gap.scope.apply(IF_NEGATIVE, gap, first, second)

    return pick(chosen, otherwise)


def cheapest(candidates: Sequence[tuple[float, T]]) -> tuple[float, T]:
    """The first of those that cost least."""
    best, *others = candidates
    for other in others:
        best = if_less(other[0], best[0], other, best)
    return best


def ceil_div(size: int, unit: int) -> int:
    return (size + (unit - 1)) // unit


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def odd_multiple(size: int, unit: int) -> int:
    """The least odd multiple of `unit` that is at least `size`."""
    return (ceil_div(size, unit) // 2 * 2 + 1) * unit


def last_chunk(size: int, chunk: int) -> int:
    """What whole chunks leave of `size`, or else a whole one."""
    return (size - 1) % chunk + 1


def even_chunk(size: int, limit: int, unit: int = 1) -> int:
    """The chunk, a multiple of `unit`, that cuts `size` into the fewest near-equal parts within `limit`."""
    parts = ceil_div(size, larger(limit // unit, 1) * unit)
    return larger(round_up(ceil_div(size, larger(parts, 1)), unit), unit)


def typical(size: int) -> int:
    """The top of its class, to which a symbolic size is then confined.

    Sizes up to 8 are classes of their own. There are then four classes to an octave, then two, and then one.
    """
    value = present(size)
    bits = 3 if value <= _FINE_CLASSES_UP_TO else 2 if value <= _HALF_OCTAVES_UP_TO else 1
    step = 1 << max((value - 1).bit_length() - bits, 0)
    top = round_up(value, step)
    if type(size) is Size:
        size.narrow(top - step + 1, top)
    return top
