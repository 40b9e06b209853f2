"""onnxruntime's quantised operators that have no integer kernel, and so dequantise their operands."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from numba_kernels.onnx.converters.annotations import Flag
from numba_kernels.onnx.converters.layers import AutoPad, average_pool
from numba_kernels.onnx.converters.quantised.scales import dequantise, note_float32, quantise
from numba_kernels.onnx.converters.recurrent import Direction, recur
from numba_kernels.onnx.registry import converter_for, converts
from numba_kernels.onnx.values import (
    Tensor,
    cast,
    elementwise,
    in_graph,
)
from numba_kernels.ops import activations


def _between_pairs(function: Callable[..., Tensor], operands: int, *inputs: Tensor) -> Tensor:
    """Each operand is followed by its scale and zero point, and the result's come last."""
    if len(inputs) - 3 * operands not in (1, 2):
        raise ValueError(f"it has {len(inputs)} inputs, but takes {3 * operands + 2}.")
    floats = (dequantise(*inputs[3 * i : 3 * i + 3]) for i in range(operands))
    scale, zero, *_ = *inputs[3 * operands :], None
    return quantise(
        function(*in_graph(*floats)), scale, np.zeros((), inputs[0].dtype) if zero is None else zero
    )


_like_first = partial(converts, result_types=lambda types: types[:1])
for _name, _function, _operands in (
    ("Add", np.add, 2),
    ("Mul", np.multiply, 2),
    ("Sigmoid", activations.sigmoid, 1),
):
    _like_first(f"com.microsoft.QLinear{_name}")(partial(_between_pairs, _function, _operands))


@_like_first("com.microsoft.QLinearLeakyRelu")
def quantised_leaky_relu(*inputs: Tensor, alpha: float = 0.01) -> Tensor:
    return _between_pairs(lambda x: activations.leaky_relu(x, alpha), 1, *inputs)


@_like_first("com.microsoft.QLinearSoftmax")
def quantised_softmax(*inputs: Tensor, opset: int, axis: int = -1) -> Tensor:
    return _between_pairs(partial(converter_for("Softmax", max(opset, 1)).function, axis=axis), 1, *inputs)  # type: ignore[union-attr]


@_like_first("com.microsoft.QLinearGlobalAveragePool")
def quantised_global_average(*inputs: Tensor, channels_last: Flag = 0) -> Tensor:
    return _between_pairs(
        lambda x: x.mean(tuple(range(2 - channels_last, x.ndim - channels_last)), keepdims=True), 1, *inputs
    )


@_like_first("com.microsoft.QLinearAveragePool")
def quantised_average_pool(
    *inputs: Tensor,
    kernel_shape: Any,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    channels_last: Literal[0] = 0,
    count_include_pad: Flag = 0,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    window = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    return _between_pairs(
        partial(average_pool, **window, ceil_mode=ceil_mode, count_include_pad=count_include_pad), 1, *inputs
    )


@converts("com.microsoft.QLinearConcat", result_types=lambda types: types[1:2])
def quantised_concat(scale: Tensor, zero: Tensor, /, *inputs: Tensor, axis: int) -> Tensor:
    if not inputs or len(inputs) % 3:
        raise ValueError("each of its operands must have a scale and a zero point.")
    parts = (quantise(dequantise(*inputs[i : i + 3]), scale, zero) for i in range(0, len(inputs), 3))
    return np.concatenate(list(parts), axis)


@converts("com.microsoft.QLinearWhere", result_types=lambda types: types[1:2])
def quantised_where(condition: Tensor, /, *inputs: Tensor) -> Tensor:
    return _between_pairs(partial(elementwise, "where", condition), 2, *inputs)


def _quantised_lstm(*inputs: Tensor, **options: Any) -> Any:
    """Its last inputs are the scales and zero points of its two weights, which are transposed."""
    x, weight, recurrence, *others, weight_scale, weight_zero, scale, zero = inputs
    note_float32("a recurrent layer has no integer kernel")
    weights = (
        (cast(codes, np.float32) - cast(own_zero, np.float32).reshape(len(codes), 1, -1))
        * own_scale.reshape(len(codes), 1, -1)
        for codes, own_scale, own_zero in ((weight, weight_scale, weight_zero), (recurrence, scale, zero))
    )
    return recur("lstm", x, *(np.swapaxes(own, 1, 2) for own in weights), *others, **options)


@converts("com.microsoft.DynamicQuantizeLSTM", outputs=3, result_types=lambda types: types[:1] * 3)
def quantised_lstm(
    *inputs: Tensor,
    activation_alpha: Any = None,
    activation_beta: Any = None,
    activations: Any = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Flag = 0,
) -> Any:
    if len(inputs) != 12:
        raise ValueError(f"it has {len(inputs)} inputs, but takes 12.")
    functions = {
        "activations": activations,
        "activation_alpha": activation_alpha,
        "activation_beta": activation_beta,
    }
    return _quantised_lstm(
        *inputs,
        **functions,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )
