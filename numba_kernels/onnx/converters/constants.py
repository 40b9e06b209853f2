"""Operators that make a value from attributes or shapes."""

import math
from typing import Any

import numpy as np

from numba_kernels.graph.tracer import current_tracer
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.sizes import items_of, tensor_of
from numba_kernels.onnx.values import (
    ELEMENT_TYPES,
    Tensor,
    along,
    cast,
    integers,
    named_type,
    traced_if_large,
    widened,
)
from numba_kernels.ops import movement
from numba_kernels.ops.intake import TYPE_NAMES
from shapes.axes import Span
from shapes.broadcast import read_shape
from shapes.errors import check_size
from shapes.symbolic.size import fixed, varies

_LONGEST_RANGE = 2**24


def constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Tensor:
    forms = (value, None), (value_float, "f4"), (value_floats, "f4"), (value_int, "i8"), (value_ints, "i8")
    arrays = [np.asarray(given, dtype) for given, dtype in forms if given is not None]
    if len(arrays) != 1:
        raise ValueError(f"it must have one value, but has {len(arrays)}")
    return arrays[0]


converts("Constant", result_type=lambda **attributes: constant(**attributes).dtype)(constant)


def filled(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    check_size("expand", "the result", shape, value.dtype.itemsize)
    return movement.expand(traced_if_large(value, shape), shape)


def _filler(value: Any = None) -> np.ndarray:
    return np.zeros((), np.float32) if value is None else value.reshape(())


@converts("ConstantOfShape", fixed=(0,), result_type=lambda value=None: _filler(value).dtype)
def constant_of_shape(shape: Tensor, /, *, value: Any = None) -> Tensor:
    return filled(widened(_filler(value)), read_shape("ConstantOfShape", integers(shape)))


@converts("Range", fixed=(0, 1, 2))
def arange(start: Tensor, limit: Tensor, delta: Tensor, /, *, stash_type: int = 1) -> Tensor:
    (first,), (stop,), (step,) = map(items_of, (start, limit, delta))
    if not (step := fixed(step)) or not all(-math.inf < bound < math.inf for bound in (first, stop, step)):
        raise ValueError(f"from {first} to {stop} by {step} is not a finite range.")
    if not (stop - first) / step <= _LONGEST_RANGE:
        raise ValueError(f"from {first} to {stop} by {step} is more than {_LONGEST_RANGE} elements.")
    count = (
        Span.between(first, stop, step).count
        if isinstance(step, int)
        else math.ceil(max((stop - first) / step, 0))
    )
    if varies(first) or varies(count):
        return current_tracer().ramp((count,), TYPE_NAMES[start.dtype], first, step)
    return (fixed(first) + step * np.arange(fixed(count))).astype(start.dtype)


@converts("Shape", reads=())
def shape(x: Tensor, /, *, start: int = 0, end: int | None = None) -> Tensor:
    return tensor_of(sizes := x.shape[start:end], (len(sizes),), np.int64)


@converts("Size", reads=())
def size(x: Tensor, /) -> Tensor:
    return tensor_of([math.prod(x.shape)], (), np.int64)


@converts("EyeLike", reads=(), result_type=named_type)
def eye_like(x: Tensor, /, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return cast(
        along(rows, 0, 2) + k == along(columns, 1, 2), x.dtype if dtype is None else ELEMENT_TYPES[dtype]
    )
