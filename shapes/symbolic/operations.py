"""The operations that a tape can hold: the value of each, and its range given those of its operands."""

import operator
from collections.abc import Callable
from math import floor, inf
from struct import pack, unpack
from typing import Any

LIMIT = 2**52
"""A tape computes in float64, which is exact for integers below this. Past it, sizes are fixed."""
INPUT, ADD, SUBTRACT, MULTIPLY, DIVIDE, FLOOR_DIVIDE, MODULO, SMALLER, LARGER, IF_NEGATIVE, SINGLE, POWER = (
    range(12)
)
Range = tuple[Any, Any]
_WIDEST = 2.0**200


def _floor_divide(a: Any, b: Any) -> int:
    return floor(a / b) if type(a) is float or type(b) is float else a // b


def _to_single(value: float) -> float:
    return unpack("f", pack("f", value))[0] if abs(value) < LIMIT else value


VALUES: dict[int, Callable[..., Any]] = {
    ADD: operator.add,
    SUBTRACT: operator.sub,
    MULTIPLY: operator.mul,
    DIVIDE: operator.truediv,
    FLOOR_DIVIDE: _floor_divide,
    MODULO: operator.mod,
    SMALLER: min,
    LARGER: max,
    IF_NEGATIVE: lambda test, chosen, otherwise: chosen if test < 0 else otherwise,
    SINGLE: _to_single,
    POWER: operator.pow,
}


def range_of(operation: int, a: Range, b: Range = (0, 0), c: Range = (0, 0)) -> Range:
    """A divisor's range must not hold 0, and a base must be positive."""
    if operation == POWER:
        return 0.0, inf
    if operation == SUBTRACT:
        return a[0] - b[1], a[1] - b[0]
    if operation == MODULO:
        return (0, b[1] - 1) if b[0] > 0 else (b[0] + 1, 0)
    if operation == IF_NEGATIVE:
        return min(b[0], c[0]), max(b[1], c[1])
    compute = VALUES[operation]
    if operation == SINGLE:
        return compute(a[0]), compute(a[1])
    if operation in (ADD, SMALLER, LARGER):
        return compute(a[0], b[0]), compute(a[1], b[1])
    if max(-a[0], a[1], -b[0], b[1]) > _WIDEST or (operation != MULTIPLY and min(map(abs, b)) < 1 / _WIDEST):
        return -inf, inf
    corners = compute(a[0], b[0]), compute(a[0], b[1]), compute(a[1], b[0]), compute(a[1], b[1])
    return min(corners), max(corners)
