"""Between floats and integers, by a scale and a zero point."""

from functools import partial
from typing import Any

import numpy as np

from numba_kernels.graph.tracer import current_tracer
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import (
    ELEMENT_TYPES,
    HALF_TYPES,
    Tensor,
    apply,
    cast,
    is_known,
    node_label,
    widened,
)
from numba_kernels.ops import activations
from shapes import ShapeError
from shapes.integers import ceil_div
from shapes.options import axis_index


def note_float32(reason: str) -> None:
    if (note := f"not in integers: {node_label.get()}: {reason}") not in (
        notes := current_tracer().graph.notes
    ):
        notes.append(note)


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, shaped to broadcast to x."""
    if parameter is None or (not block_size and parameter.ndim <= 1 and parameter.size == 1):
        return parameter if parameter is None else parameter.reshape(())
    axis = axis_index("the scale", axis, x.shape)
    shape = (
        (*x.shape[:axis], ceil_div(x.shape[axis], block_size), *x.shape[axis + 1 :])
        if block_size
        else x.shape[axis : axis + 1]
    )
    if parameter.shape != shape:
        raise ShapeError(
            f"x of shape {x.shape} needs scales and zero points of shape {shape}, not {parameter.shape}."
        )
    if block_size:
        return np.repeat(parameter, min(block_size, x.shape[axis]), axis)[
            (slice(None),) * axis + (slice(x.shape[axis]),)
        ]
    return parameter.reshape(shape + (1,) * (x.ndim - 1 - axis))


def unless_zero(zero: Tensor) -> Tensor:
    return None if zero is None or (is_known(zero) and not zero.any()) else zero


def saturated(steps: Tensor, zero: Tensor, dtype: np.dtype) -> Tensor:
    levels, limits = apply("rint", steps), np.iinfo(dtype)
    levels = levels if unless_zero(zero) is None else levels + cast(zero, levels.dtype)
    return cast(activations.clip(levels, limits.min, limits.max), dtype)


def _named_or(position: int, otherwise: Any, types: Any, output_dtype: int = 0) -> list[Any]:
    return [ELEMENT_TYPES[output_dtype] if output_dtype else (*types, otherwise)[position]]


@converts("QuantizeLinear", result_types=partial(_named_or, 2, np.dtype(np.uint8)))
def quantise(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    input_types: Any = (None, None),
) -> Tensor:
    dtype = ELEMENT_TYPES.get(output_dtype, np.dtype(np.uint8)) if zero is None else zero.dtype
    if scale is None:
        raise ValueError("its result's scale is missing.")
    steps = apply("divide", cast(x, scale.dtype), spread(scale, x, axis, block_size))
    if (divided_in := ELEMENT_TYPES.get(precision, input_types[1])) in HALF_TYPES:
        steps = widened(cast(steps, divided_in))
    return saturated(steps, spread(zero, x, axis, block_size), dtype)


@converts("DequantizeLinear", result_types=partial(_named_or, 1, None))
def dequantise(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    if x is None or scale is None:
        raise ValueError("an operand or its scale is missing.")
    dtype, zero = (
        np.float64 if ELEMENT_TYPES.get(output_dtype) == np.float64 else scale.dtype,
        unless_zero(zero),
    )
    levels = cast(x, dtype)
    levels = levels if zero is None else levels - cast(spread(zero, x, axis, block_size), dtype)
    return levels * cast(spread(scale, x, axis, block_size), dtype)


@converts("DynamicQuantizeLinear", outputs=3)
def quantise_by_range(x: Tensor, /) -> Any:
    low, high = (np.minimum(x.min(), 0), np.maximum(x.max(), 0)) if x.size else (np.zeros((), x.dtype),) * 2
    scale = np.where(high == low, np.float32(1), (high - low) / np.float32(255))
    zero = saturated(-low / scale, None, np.dtype(np.uint8))
    return quantise(x, scale, zero), scale, zero
