"""Readers for the options of a call. Each returns a clean value or says what is wrong."""

import operator
from collections.abc import Iterable
from typing import Any

from shapes.errors import ShapeError
from shapes.symbolic.size import Size, fixed
from shapes.view import Shape


def _item(value: Any) -> Any:
    """NumPy's scalars and 0-D arrays, as Python's."""
    return value.item() if getattr(value, "shape", None) == () else value


def is_sequence(value: Any) -> bool:
    return isinstance(_item(value), Iterable) and not isinstance(value, str | bytes | set | frozenset | dict)


def items(value: Any) -> list[Any]:
    """Those of a sequence, or else the value alone."""
    return list(value) if is_sequence(value) else [value]


def integer(op: str, name: str, value: object) -> int:
    value = _item(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{op}: {name} must be an integer, not {value!r}.")
    return value.scope.own(value) if type(value) is Size else operator.index(value)


def integers(op: str, name: str, value: object) -> Shape:
    """One integer or a sequence of them."""
    return tuple(integer(op, name, item) for item in items(value))


def number(op: str, name: str, value: object) -> int | float:
    """A symbolic float stays so."""
    value = _item(value)
    value = value.scope.own(value) if type(value) is Size and isinstance(value, float) else fixed(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{op}: {name} must be a real number, not {value!r}.")
    if isinstance(value, int) and value.bit_length() > 1023:
        raise ValueError(f"{op}: {name} is too large for a float.")
    return float(value) if type(value) is not Size and isinstance(value, float) else value


def flag(op: str, name: str, value: object) -> bool:
    value = _item(value)
    if not isinstance(value, int) or value not in (0, 1):
        raise TypeError(f"{op}: {name} must be True or False, not {value!r}.")
    return bool(value)


def choice(op: str, name: str, value: object, allowed: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{op}: {name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def axis_index(op: str, axis: object, shape: Shape, new_axes: int = 0) -> int:
    """An axis counted from the front. This is the one rule for 0-D: it takes axes 0 and -1."""
    axis = fixed(integer(op, "axis", axis))
    rank = max(len(shape) + new_axes, 1)
    if not -rank <= axis < rank:
        raise ShapeError(f"{op}: axis {axis} is out of range for shape {shape}; use {-rank} to {rank - 1}.")
    return axis % rank


def axis_indices(op: str, axes: object, shape: Shape) -> Shape:
    """Distinct axes counted from the front, less the one that a 0-D array only pretends to have."""
    indices = tuple(axis_index(op, axis, shape) for axis in integers(op, "axis", axes))
    if len(set(indices)) < len(indices):
        raise ShapeError(f"{op}: an axis of shape {shape} is repeated in {axes}.")
    return indices if shape else ()
