"""Turns what users pass into arrays that a kernel can read. All input comes through here."""

import sys
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.weights import Weights
from shapes import dtypes
from shapes.errors import MAX_RANK, check_size
from shapes.view import View

Operand: TypeAlias = np.ndarray | Blocked | Weights
TYPE_NAMES = {np.dtype(name): name for name in dtypes.ITEM_BYTES if name != "bfloat16"}
"""bfloat16 joins when it is first met, since importing ml_dtypes can take a second."""


@cache
def numpy_type(name: str) -> np.dtype:
    dtype = np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)
    TYPE_NAMES[dtype] = name
    return dtype


def type_name(op: str, name: str, dtype: np.dtype) -> str:
    if dtype not in TYPE_NAMES and dtype.name == "bfloat16":
        numpy_type("bfloat16")
    known = TYPE_NAMES.get(dtype if dtype.isnative else dtype.newbyteorder("="))
    if known is None:
        raise TypeError(
            f"{op}: {name} has type {dtype}, but only bools, integers and floats up to 64 bits work."
        )
    return known


def _holds_mask(value: Any, masked: type, depth: int = MAX_RANK) -> bool:
    if not isinstance(value, list | tuple):
        return isinstance(value, masked)
    nested = any(issubclass(kind, list | tuple | masked) for kind in set(map(type, value)))
    return nested and depth > 0 and any(_holds_mask(part, masked, depth - 1) for part in value)


def _refuse_masks(op: str, name: str, value: Any) -> None:
    # NumPy imports the module only on demand, and without it there are no masks.
    if (module := sys.modules.get("numpy.ma")) and _holds_mask(value, module.MaskedArray):
        raise TypeError(
            f"{op}: {name} is a masked array, whose mask would be ignored. Pass {name}.filled(...)."
        )


def as_ndarray(op: str, name: str, value: Any) -> np.ndarray:
    """In whatever byte order and strides it has."""
    if type(value) is not np.ndarray:
        if value is None:
            raise TypeError(f"{op}: {name} must be an array, not None.")
        _refuse_masks(op, name, value)
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{op}: {name} cannot be read as an array: {error}") from None
    type_name(op, name, value.dtype)
    return value


def has_whole_strides(array: np.ndarray) -> bool:
    """False for a field of a packed record array."""
    return not any(stride % array.itemsize for stride in array.strides)


def _converted(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy that does not expand what the caller has broadcast."""
    own = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    with np.errstate(over="ignore"):
        return np.broadcast_to(own.astype(dtype, order="C"), array.shape)


def as_array(op: str, name: str, value: Any) -> np.ndarray:
    array = as_ndarray(op, name, value)
    if array.dtype.isnative and has_whole_strides(array):
        return array
    return _converted(array, numpy_type(type_name(op, name, array.dtype)))


def as_operand(op: str, name: str, value: Any) -> Operand:
    return value if type(value) in (Blocked, Weights) else as_array(op, name, value)


def dtype_of(operand: Operand) -> str:
    return TYPE_NAMES.get(operand.dtype) or type_name("intake", "an operand", operand.dtype)


def is_python_scalar(value: Any) -> bool:
    return type(value) in (bool, int, float)


def is_weak_weight(value: Any) -> bool:
    return value.weak if type(value) is Weights else isinstance(value, list | tuple)


def is_stand_in(operand: Operand) -> bool:
    """Whether it may be the one broadcast zero that a trace passes for an array whose values are unknown."""
    array = operand._data if isinstance(operand, Blocked) else operand
    return isinstance(array, np.ndarray) and not any(array.strides) and not array.flat[:1].any()


def as_side_operand(op: str, name: str, value: Any, dtype: str) -> Operand | None:
    """An operand that takes the result's type, and never widens it."""
    if value is None:
        return None
    goal = numpy_type(dtype)
    if type(value) is Weights:
        if value.dtype == goal and not value.weak:
            return value
        return value.derived(dtype, lambda array: _cast(op, name, array, dtype))
    operand = as_operand(op, name, value)
    if operand.dtype == goal:
        return operand
    if isinstance(operand, Blocked):
        return Blocked._wrap(np.ascontiguousarray(_cast(op, name, operand._data, dtype)), operand.shape[1])
    return _cast(op, name, np.asarray(operand), dtype)


def _cast(op: str, name: str, array: np.ndarray, dtype: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        cast = _converted(array, numpy_type(dtype))
    if dtype not in dtypes.FLOATS and not np.array_equal(cast, array):
        raise TypeError(
            f"{op}: {name} holds a fraction or other value that cannot be added in type {dtype}. "
            "Convert an operand to a wider type."
        )
    return cast


def view_of(op: str, operand: Operand | None) -> View | None:
    if operand is None:
        return None
    if isinstance(operand, Blocked):
        return View.dense(operand.shape, dtype_of(operand), blocked=True)
    array = operand.array if isinstance(operand, Weights) else operand
    check_size(op, "an operand", array.shape, array.itemsize)
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return View(array.shape, strides, dtype_of(operand), constant=isinstance(operand, Weights))


def arrays(op: str, *operands: Any) -> tuple[Operand, ...]:
    """The intake of operators that have no side operand."""
    return tuple(as_operand(op, "x", operand) for operand in operands)
