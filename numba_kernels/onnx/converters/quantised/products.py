"""Exact products and convolutions of bytes, and the scaling that fuses into them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numba_kernels.onnx.converters.annotations import Flag
from numba_kernels.onnx.converters.layers import AutoPad, kernel_of, window_options
from numba_kernels.onnx.converters.quantised.scales import (
    quantise,
    quantise_by_range,
    saturated,
    spread,
    unless_zero,
)
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import (
    Tensor,
    apply,
    as_traced,
    cast,
    is_known,
)
from shapes import ShapeError
from shapes.layout.reorder import LAYOUTS

_SMALL_BYTE = 64


def _integer_product(op: str, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor, **options: Any) -> Tensor:
    is_small = (
        is_known(b)
        and b.dtype == np.int8
        and -_SMALL_BYTE <= b.min(initial=0) <= b.max(initial=0) <= _SMALL_BYTE
    )
    a = as_traced(a) if is_known(a) else a
    return apply(op, a, b, unless_zero(a_zero), unless_zero(b_zero), is_small=bool(is_small), **options)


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
    return saturated(product(*operands, unit=scale, **options), _by_row(_single(zero)), zero.dtype)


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
    return _in_floats(sums, spread(scale.reshape(()) * weight_scale, sums, 1), spread(bias, sums, 1), unit)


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
