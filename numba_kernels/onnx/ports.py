"""A model's inputs and outputs, and the check of an array against one."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx

from numba_kernels.onnx.values import ELEMENT_TYPES
from numba_kernels.ops import intake
from shapes import ShapeError, dtypes


class Port(NamedTuple):
    """An input or output. An axis is a size, a symbol's name or None. A shape of open rank is None."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: np.dtype | None


def read_port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    sizes = (
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
        for d in tensor.shape.dim
    )
    return Port(
        value.name, tuple(sizes) if tensor.HasField("shape") else None, ELEMENT_TYPES.get(tensor.elem_type)
    )


@lru_cache(maxsize=256)
def _admits(declared: tuple[int | str | None, ...] | None, shape: tuple[int, ...]) -> bool:
    return declared is None or (
        len(declared) == len(shape)
        and all(want == got for want, got in zip(declared, shape, strict=True) if isinstance(want, int))
    )


def checked(port: Port, value: Any) -> np.ndarray:
    """As the type that the model declares, if the values mean the same in it."""
    if type(value) is np.ndarray and value.dtype is port.dtype and _admits(port.shape, value.shape):
        return value
    name = f"input {port.name!r}"
    array = intake.as_array("model", name, value)
    if not _admits(port.shape, array.shape):
        raise ShapeError(f"model: {name} has shape {array.shape}, but the model takes {port.shape}.")
    if port.dtype is None or port.dtype == array.dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(port.dtype)
        if intake.TYPE_NAMES[port.dtype] in dtypes.FLOATS:
            # A float may be rounded, but not to infinity.
            fits = not np.isinf(cast).any() or np.array_equal(np.isinf(cast), np.isinf(array))
        else:
            fits = np.array_equal(cast, array)
    if not fits:
        raise ValueError(f"model: {name} holds {array.dtype} values that its type, {port.dtype}, cannot.")
    return cast
