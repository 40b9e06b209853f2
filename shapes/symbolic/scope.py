"""All the sizes of one trace, or of one run of a planner."""

from collections.abc import Callable, Hashable
from typing import Any

from shapes.symbolic import polynomials
from shapes.symbolic.operations import (
    ADD,
    DIVIDE,
    FLOOR_DIVIDE,
    IF_NEGATIVE,
    INPUT,
    LARGER,
    LIMIT,
    MODULO,
    MULTIPLY,
    SMALLER,
    SUBTRACT,
    VALUES,
    Range,
    range_of,
)
from shapes.symbolic.size import Size, fixed

_NEUTRAL = {SUBTRACT: (0, 0), ADD: (0, 0), MULTIPLY: (1, 1), DIVIDE: (1, 1)}


class Scope:
    """Its inputs are numbered as they are added. Once it is closed, its sizes act as plain numbers."""

    def __init__(self) -> None:
        self.sizes: list[Size] = []
        self.inputs: list[Size] = []
        self.is_open = True
        self.is_exact = True
        """False if a planner has passed over a faster way, because that would have fixed a size."""
        self.on_ufunc: Callable[..., Any] | None = None
        """Takes over NumPy's ufuncs on its floats, which would otherwise fix them."""
        self._known: dict[Hashable, Any] = {}

    def number(self, value: Any, varies: bool = True) -> Any:
        """A new input."""
        limits = (1 - LIMIT, LIMIT - 1) if varies and abs(value) < LIMIT else (value, value)
        if type(value) is float:
            limits = float(limits[0]), float(limits[1])
        self.inputs.append(size := self._new(INPUT, (len(self.inputs),), value, limits, None))
        size.is_guarded = size.low == size.high
        return self.own(size)

    def extent(self, value: int, varies: bool = True) -> Any:
        """A new input that is the length of an axis. Lengths of 0 and 1 are classes of their own."""
        size = self.number(value, varies and value > 1)
        if type(size) is Size:
            size.narrow(2, LIMIT)
        return size

    def own(self, number: Any) -> Any:
        """The plain number, unless it is a size of this scope that can still vary."""
        if type(number) is not Size:
            return number
        if number.scope is self and self.is_open and number.low != number.high:
            return number
        return fixed(number)

    def _new(self, operation: int, operands: tuple[Any, ...], value: Any, limits: Range, terms: Any) -> Size:
        size = Size()
        size.scope, size.number, size.operation, size.operands = self, len(self.sizes), operation, operands
        size.value, (size.low, size.high), size.is_guarded = value, limits, False
        size.terms = None if type(value) is float else terms or {(size.number,): 1}
        if size.terms:
            self._known[frozenset(size.terms.items())] = size
        self.sizes.append(size)
        return size

    def apply(self, operation: int, *given: Any) -> Any:
        operands = tuple(map(self.own, given))
        if Size not in map(type, operands):
            return VALUES[operation](*operands)
        key: Any = operation, *(o.number if type(o) is Size else (o, type(o)) for o in operands)
        if key not in self._known:
            self._known[key] = self._result(operation, operands)
        return self.own(self._known[key])

    def _result(self, operation: int, operands: tuple[Any, ...]) -> Any:
        if operation in (DIVIDE, FLOOR_DIVIDE, MODULO) and type(divisor := operands[1]) is Size:
            # Its range must lie on one side of zero.
            _ = divisor > 0 or divisor < 0
        ranges = [(o.low, o.high) if type(o) is Size else (o, o) for o in operands]
        values = [o.value if type(o) is Size else o for o in operands]
        value = VALUES[operation](*values)
        if operation in (SMALLER, LARGER, IF_NEGATIVE):
            if (sure := _surely_chosen(operation, operands, ranges)) is not None:
                return sure
            value = float(value) if float in map(type, values[-2:]) else value
        if not all(abs(number) < LIMIT for number in (value, *values * (operation not in (SMALLER, LARGER)))):
            return VALUES[operation](*map(fixed, operands))
        terms = None
        if len(operands) == 2 and float not in map(type, (value, *values)):
            a, b = (o.terms if type(o) is Size else polynomials.constant(int(o)) for o in operands)
            terms = polynomials.combined(operation, a or {}, b or {})
            if terms is not None and not any(terms):
                return value
            if terms and (same := self._known.get(frozenset(terms.items()))) is not None:
                return same
        elif type(value) is type(values[0]) and ranges[-1] == _NEUTRAL.get(operation):
            return operands[0]
        return self._new(operation, operands, value, range_of(operation, *ranges), terms)


def _surely_chosen(operation: int, operands: tuple[Any, ...], ranges: list[Range]) -> Any:
    """The operand that a choice gives for all values, if there is one."""
    first, second = operands[-2:]
    if first is second or (ranges[-1] == ranges[-2] and ranges[-1][0] == ranges[-1][1]):
        return first
    if operation == IF_NEGATIVE:
        return first if ranges[0][1] < 0 else second if ranges[0][0] >= 0 else None
    if ranges[0][1] <= ranges[1][0]:
        return first if operation == SMALLER else second
    if ranges[1][1] <= ranges[0][0]:
        return second if operation == SMALLER else first
    return None
