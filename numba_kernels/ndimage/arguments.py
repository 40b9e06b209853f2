"""Reads arguments by SciPy's conventions, and refuses them with its types of exception."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from numba_kernels.ops import intake
from numba_kernels.ops.dispatch import Deferred
from shapes.borders import CONSTANT, MIRROR, NEAREST, REFLECT, WRAP
from shapes.errors import ShapeError
from shapes.filter.sweeps import Reach

MOST_TAPS = 2**24
_BORDERS = {"reflect": REFLECT, "constant": CONSTANT, "nearest": NEAREST, "mirror": MIRROR, "wrap": WRAP}
_BORDERS |= {"grid-mirror": REFLECT, "grid-constant": CONSTANT, "grid-wrap": WRAP}


def is_sequence(value: Any) -> bool:
    return type(value) not in (int, float) and not isinstance(value, str) and np.iterable(value)


def read_array(op: str, name: str, value: Any) -> Any:
    return value if isinstance(value, Deferred) else intake.as_ndarray(op, name, value)


def read_axis(axis: Any, rank: int) -> int:
    return np.lib.array_utils.normalize_axis_index(axis, rank)


def read_axes(op: str, axes: Any, rank: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(rank))
    listed: Any = [axes] if np.isscalar(axes) else axes
    if not isinstance(listed, Iterable):
        raise ValueError(f"{op}: axes must be an integer, several, or None, not {axes!r}.")
    given = tuple(map(operator.index, listed))
    if not all(-rank <= axis < rank for axis in given):
        raise ValueError(f"{op}: one of the axes {given} is out of range for an input with {rank}.")
    if len(own := tuple(axis % rank for axis in given)) > len(set(own)):
        raise ValueError(f"{op}: axes must be unique, but are {given}.")
    return own


def by_axis(op: str, axes: Iterable[int], **options: Any) -> list[tuple[Any, ...]]:
    """Each axis, with its value of each option."""
    axes, columns = tuple(axes), []
    for name, value in options.items():
        columns.append(own := list(value) if is_sequence(value) else [value] * len(axes))
        if len(own) != len(axes):
            raise RuntimeError(
                f"{op}: a sequence argument must have length equal to input rank, or to that of `axes`. "
                f"That is {len(axes)}, but {name} has {len(own)} values."
            )
    return list(zip(axes, *columns, strict=True))


def check_taps(op: str, taps: int) -> None:
    if taps > MOST_TAPS:
        raise ShapeError(f"{op}: a window of {taps} is past the limit of 2**24.")


def read_reach(op: str, axis: int, taps: Any, origin: Any, mode: Any) -> Reach:
    check_taps(op, taps := operator.index(taps))
    if taps < 1:
        raise RuntimeError(f"{op}: a window must have a size of at least 1, not {taps}.")
    if not 0 <= (before := taps // 2 + operator.index(origin)) < taps:
        raise ValueError(
            f"{op}: invalid origin for {taps} taps: it must be from {-(taps // 2)} to {(taps - 1) // 2}."
        )
    if not isinstance(mode, str) or mode not in _BORDERS:
        raise RuntimeError(f"{op}: mode must be one of {', '.join(map(repr, _BORDERS))}, not {mode!r}.")
    return Reach(axis, taps, before, _BORDERS[mode])


def read_output(op: str, output: Any, x: Any) -> tuple[np.dtype, Any]:
    """The result's type, and the array that it goes into, if one is given."""
    if output is None:
        return x.dtype.newbyteorder("="), None
    if isinstance(output, type | np.dtype | str):
        if isinstance(output, str) and not np.issubdtype(output, np.number):
            raise RuntimeError(f"{op}: output must be a type of number, not {output!r}.")
        return np.dtype(output), None
    out = output if isinstance(output, np.ndarray | Deferred) else np.asarray(output)
    if out.shape != x.shape:  # type: ignore[union-attr]
        raise RuntimeError(f"{op}: output has shape {np.shape(out)}, but the input has shape {x.shape}.")  # type: ignore[arg-type]
    return out.dtype, out  # type: ignore[union-attr]
