"""Quantised operators: exact integer products, and the elementwise steps that fuse into them."""

from collections.abc import Callable, Hashable
from functools import partial
from hashlib import sha256
from typing import Any, Literal

import numpy as np

from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import current_tracer
from numba_kernels.onnx.converters.layers import AutoPad, average_pool, kernel_of, window_options
from numba_kernels.onnx.converters.recurrent import Direction, recur
from numba_kernels.onnx.registry import converter_for, converts
from numba_kernels.onnx.values import (
    ELEMENT_TYPES,
    HALF_TYPES,
    Tensor,
    apply,
    as_traced,
    cast,
    elementwise,
    in_graph,
    is_known,
    node_label,
    widened,
)
from numba_kernels.ops import activations, matmul
from numba_kernels.ops.quantised import nibble_blocks
from shapes import ShapeError
from shapes.integers import ceil_div
from shapes.layout.reorder import LAYOUTS
from shapes.options import axis_index
from shapes.tile.kind import NIBBLE_BLOCK

Flag = Literal[0, 1]
_SMALL_BYTE = 64


def note_float32(reason: str) -> None:
    if (note := f"not in integers: {node_label.get()}: {reason}") not in (
        notes := current_tracer().graph.notes
    ):
        notes.append(note)


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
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


def _unless_zero(zero: Tensor) -> Tensor:
    return None if zero is None or (is_known(zero) and not zero.any()) else zero


def _saturated(steps: Tensor, zero: Tensor, dtype: np.dtype) -> Tensor:
    levels, limits = apply("rint", steps), np.iinfo(dtype)
    levels = levels if _unless_zero(zero) is None else levels + cast(zero, levels.dtype)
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
    steps = apply("divide", cast(x, scale.dtype), _spread(scale, x, axis, block_size))
    if (divided_in := ELEMENT_TYPES.get(precision, input_types[1])) in HALF_TYPES:
        steps = widened(cast(steps, divided_in))
    return _saturated(steps, _spread(zero, x, axis, block_size), dtype)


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
        _unless_zero(zero),
    )
    levels = cast(x, dtype)
    levels = levels if zero is None else levels - cast(_spread(zero, x, axis, block_size), dtype)
    return levels * cast(_spread(scale, x, axis, block_size), dtype)


@converts("DynamicQuantizeLinear", outputs=3)
def quantise_by_range(x: Tensor, /) -> Any:
    low, high = (np.minimum(x.min(), 0), np.maximum(x.max(), 0)) if x.size else (np.zeros((), x.dtype),) * 2
    scale = np.where(high == low, np.float32(1), (high - low) / np.float32(255))
    zero = _saturated(-low / scale, None, np.dtype(np.uint8))
    return quantise(x, scale, zero), scale, zero


def _derived(constant: np.ndarray, key: Hashable, make: Callable[[np.ndarray], np.ndarray]) -> Traced:
    """Made once, for all of a model's traces."""
    weights, tracer = as_traced(constant).value.constant, current_tracer()
    assert weights
    return Traced(tracer, tracer.value_of("a constant", weights.derived(key, make)))


def _integer_product(op: str, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor, **options: Any) -> Tensor:
    is_small = (
        is_known(b)
        and b.dtype == np.int8
        and -_SMALL_BYTE <= b.min(initial=0) <= b.max(initial=0) <= _SMALL_BYTE
    )
    a = as_traced(a) if is_known(a) else a
    return apply(op, a, b, _unless_zero(a_zero), _unless_zero(b_zero), is_small=bool(is_small), **options)


def _by_row(parameter: Tensor) -> Tensor:
    return parameter[:, None] if parameter is not None and parameter.ndim == 1 else parameter


@converts("MatMulInteger")
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None, /) -> Tensor:
    return _integer_product("matmul of bytes", a, b, _by_row(a_zero), b_zero)


def _single(parameter: Tensor) -> Tensor:
    return parameter.reshape(()) if parameter.size == 1 else parameter


def _in_floats(sums: Tensor, scale: Tensor, bias: Tensor, unit: Tensor) -> Tensor:
    """A bias of integers is in the steps of the sums. The unit divides the scale, as in onnxruntime."""
    if bias is not None and bias.dtype.kind == "i":
        sums, bias = sums + bias, None
    scale, bias = (
        own if own is None or unit is None else own / _by_row(_single(unit)) for own in (scale, bias)
    )
    return cast(sums, scale.dtype) * scale if bias is None else cast(sums, scale.dtype) * scale + bias


def requantised(
    product: Callable[..., Tensor], scale: Tensor, zero: Tensor, /, *operands: Tensor, **options: Any
) -> Tensor:
    return _saturated(product(*operands, unit=scale, **options), _by_row(_single(zero)), zero.dtype)


def scaled_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    unit: Tensor = None,
) -> Tensor:
    """In floats, of that `unit`."""
    flags = {"transpose_a": bool(transA), "transpose_b": bool(transB)}
    sums = _integer_product("matmul of bytes", a, b, _by_row(a_zero), b_zero, **flags)
    scale, bias = _by_row(_single(a_scale)) * _single(b_scale), bias if beta else None
    return _in_floats(
        sums,
        scale if alpha == 1 else scale * alpha,
        bias if beta in (0, 1) or bias is None else bias * beta,
        unit,
    )


@converts("QLinearMatMul")
def quantised_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    /,
) -> Tensor:
    return requantised(scaled_matmul, scale, zero, a, a_scale, a_zero, b, b_scale, b_zero)


@converts("com.microsoft.QGemm", result_types=lambda types: types[8:9] or [np.dtype(np.float32)])
def quantised_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor = None,
    scale: Tensor = None,
    zero: Tensor = None,
    /,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    product = scaled_matmul(
        a, a_scale, a_zero, b, b_scale, b_zero, bias, alpha=alpha, transA=transA, transB=transB
    )
    return product if scale is None or zero is None else quantise(product, scale, zero)


_gives_floats = partial(converts, result_types=lambda types: [np.dtype(np.float32)])


@_gives_floats("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor = None,
    b_zero: Tensor = None,
    bias: Tensor = None,
    /,
) -> Tensor:
    return scaled_matmul(a, a_scale, a_zero, b, b_scale, b_zero, bias)


@_gives_floats("com.microsoft.DynamicQuantizeMatMul")
def matmul_by_range(
    a: Tensor, b: Tensor, scale: Tensor, zero: Tensor = None, bias: Tensor = None, /
) -> Tensor:
    codes, a_scale, a_zero = quantise_by_range(a)
    return scaled_matmul(codes, a_scale, a_zero, b, scale, zero, bias)


@converts("ConvInteger")
def integer_conv(
    x: Tensor,
    weight: Tensor,
    zero: Tensor = None,
    weight_zero: Tensor = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    options = window_options(x, kernel_of(weight, kernel_shape), auto_pad, pads, strides, dilations)
    layout = LAYOUTS[x.ndim - 2][0]
    return _integer_product(
        "integer_conv", x, weight, zero, weight_zero, groups=group, layout=layout, **options
    )


def scaled_conv(
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    bias: Tensor = None,
    /,
    *,
    unit: Tensor = None,
    **window: Any,
) -> Tensor:
    """As `scaled_matmul`."""
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ShapeError(f"its bias has shape {bias.shape}, but it has {weight.shape[0]} filters.")
    sums = integer_conv(x, weight, zero, weight_zero, **window)
    return _in_floats(sums, _spread(scale.reshape(()) * weight_scale, sums, 1), _spread(bias, sums, 1), unit)


@converts("QLinearConv")
def quantised_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    window = {
        "auto_pad": auto_pad,
        "dilations": dilations,
        "kernel_shape": kernel_shape,
        "pads": pads,
        "strides": strides,
    }
    operands = x, x_scale, x_zero, weight, weight_scale, weight_zero, bias
    return requantised(scaled_conv, scale.reshape(()), zero.reshape(()), *operands, group=group, **window)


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


def _fields(packed: Tensor, bits: int) -> Tensor:
    """Along the last axis, the lowest bits first."""
    shifted = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return (shifted & (2**bits - 1)).reshape(*packed.shape[:-1], -1)


@_like_first("com.microsoft.MatMulNBits")
def few_bit_matmul(
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor = None,
    groups: Tensor = None,
    bias: Tensor = None,
    /,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: Literal[2, 4, 8] = 4,
) -> Tensor:
    """`accuracy_level` is the least that the file accepts. Ours is always at least 16 bits."""
    if groups is not None:
        raise NotImplementedError("g_idx is not supported.")
    if min(K, N) < 1 or block_size < 16 or block_size & (block_size - 1) or codes.dtype != np.uint8:
        raise ValueError(f"it has no weights of uint8 for K={K}, N={N} and block_size={block_size}.")
    count = ceil_div(K, block_size)
    codes.reshape(shape := (N, count, block_size * bits // 8))
    scales = scales.reshape(N, count)
    if zeros is not None:
        zeros = _fields(zeros.reshape(N, -1), bits)[:, :count] if zeros.dtype == np.uint8 else zeros
        zeros = cast(zeros.reshape(N, count), scales.dtype)
    if bits != 4 or block_size < NIBBLE_BLOCK or not is_known(codes, scales, zeros):
        note_float32("only constant 4-bit weights, in blocks of at least 32, stay small")
        steps = cast(_fields(codes.reshape(shape), bits), scales.dtype) - (
            2 ** (bits - 1) if zeros is None else zeros[..., None]
        )
        return matmul.matmul(
            a, (steps * scales[..., None]).reshape(N, -1)[:, :K], transpose_b=True, bias=bias
        )

    def in_blocks(own: np.ndarray) -> np.ndarray:
        floats = (
            np.repeat(part, block_size // NIBBLE_BLOCK, 1) for part in (scales, zeros) if part is not None
        )
        return nibble_blocks(own.reshape(N, -1, NIBBLE_BLOCK // 2), *floats)[:, : ceil_div(K, NIBBLE_BLOCK)]

    key = (
        shape,
        K,
        *(sha256(part.tobytes()).digest() for part in (scales, zeros) if part is not None),
    )
    product = apply("Linear in int4", a, _derived(codes, key, in_blocks), np.zeros((0, K), np.float32))
    return product if bias is None else product + bias
