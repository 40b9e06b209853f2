"""Convolution, pooling and products."""

from math import prod
from typing import Any, Literal

import numpy as np

from numba_kernels.onnx.converters.annotations import Flag
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import (
    Tensor,
    apply,
    cast,
    elementwise,
    is_known,
    like,
    positions,
    traced_if_large,
)
from numba_kernels.ops import convolution, matmul
from numba_kernels.ops.explain import explain
from shapes import ShapeError
from shapes.conv.geometry import Padding, make_windows, per_axis
from shapes.layout.reorder import LAYOUTS
from shapes.symbolic.size import fixed

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
_MOST_POOL_BORDERS = 2**18


def window_options(
    x: Tensor, kernel: Any, auto_pad: str, pads: Any, strides: Any, dilations: Any
) -> dict[str, Any]:
    axes = len(kernel)
    if axes not in LAYOUTS:
        raise NotImplementedError(f"{axes} spatial axes are not supported.")
    if x.ndim != axes + 2:
        raise ShapeError(f"x of shape {x.shape} does not have the {axes} spatial axes of the kernel.")
    stride, dilation = (
        per_axis("window", "strides", strides or 1, axes),
        per_axis("window", "dilations", dilations or 1, axes),
    )
    if auto_pad != "NOTSET" and any(pads or ()):
        raise ValueError(f"it has both pads and auto_pad={auto_pad!r}.")
    padding: Padding = ((0, 0),) * axes
    if auto_pad.startswith("SAME"):
        windows = make_windows(
            "window", x.shape[2:], tuple(kernel), stride=stride, dilation=dilation, padding="same"
        )
        padding = tuple(
            (w.before, w.after) if auto_pad == "SAME_UPPER" else (w.after, w.before) for w in windows
        )
    elif pads:
        padding = tuple(zip(pads[:axes], pads[axes:], strict=True))
    return {"stride": stride, "dilation": dilation, "padding": padding}


def kernel_of(weight: Tensor, kernel_shape: Any) -> tuple[int, ...]:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ShapeError(f"kernel_shape {kernel_shape} does not match the weight, of shape {weight.shape}.")
    return weight.shape[2:]


@converts("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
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
    options = window_options(x, kernel_of(weight, kernel_shape), auto_pad, pads, strides, dilations)
    function: Any = getattr(convolution, f"conv{x.ndim - 2}d")
    return function(x, weight, bias, groups=group, **options)


@converts("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    kernel, axes = kernel_of(weight, kernel_shape), weight.ndim - 2
    window = window_options(x, kernel, "NOTSET", pads, strides, dilations)
    extra = list(per_axis("window", "output_padding", output_padding or 0, axes, least=0))
    if output_shape or auto_pad.startswith("SAME"):
        window["padding"] = []
        for i, (size, stride, dilation) in enumerate(
            zip(x.shape[2:], window["stride"], window["dilation"], strict=True)
        ):
            full = (size - 1) * stride + (kernel[i] - 1) * dilation + 1 + extra[i]
            surplus = fixed(full - (output_shape[i - axes] if output_shape else size * stride))
            cut, extra[i] = max(surplus, 0), extra[i] - min(surplus, 0)
            window["padding"].append((cut // 2, cut - cut // 2)[:: 1 if auto_pad == "SAME_UPPER" else -1])
    function = getattr(convolution, f"conv_transpose{axes}d")
    return function(x, weight, bias, groups=group, output_padding=extra, **window)


def _pool(op: str, x: Tensor, kernel: Any, window: dict[str, Any], **options: Any) -> Tensor:
    # A plan has a region for each way in which a window can overhang, and no weight limits a pool's size.
    if prod(before + after + 1 for before, after in window["padding"]) > _MOST_POOL_BORDERS:
        raise ValueError(
            f"a kernel of {kernel} with padding {window['padding']} is past the limit, which is that of a "
            "512 x 512 kernel that keeps the image's size."
        )
    options.update(layout=LAYOUTS[len(kernel)][0], any_padding=True)
    return apply(f"{op}{len(kernel)}d", x, kernel_size=tuple(kernel), **window, **options)


@converts("MaxPool", outputs=2)
def max_pool(
    x: Tensor,
    /,
    *,
    kernel_shape: Any,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: Flag = 0,
    strides: Any = None,
    outputs: int,
) -> Any:
    window = window_options(x, kernel_shape, auto_pad, pads, strides, dilations)
    window["ceil_mode"] = ceil_mode and auto_pad == "NOTSET"
    peaks = _pool("max_pool", x, kernel_shape, window)
    if outputs == 1:
        return peaks
    order = (0, 1, *range(x.ndim - 1, 1, -1)) if storage_order else range(x.ndim)
    places = positions(prod(x.shape), "float64").reshape([x.shape[axis] for axis in order]).transpose(order)
    window |= {"pooling": "max", "axes": x.ndim - 2, "layout": LAYOUTS[x.ndim - 2][0], "any_padding": True}
    return peaks, cast(
        apply("pool_grad", x, places, picks=True, kernel_size=kernel_shape, **window), np.int64
    )


@converts("LpPool")
def lp_pool(
    x: Tensor,
    /,
    *,
    kernel_shape: Any,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Any = None,
    p: int = 2,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    window = window_options(x, kernel_shape, auto_pad, pads, strides, dilations)
    # What `ceil_mode` overhangs becomes padding, so that every window has the same divisor.
    windows = make_windows(
        "LpPool",
        x.shape[2:],
        tuple(kernel_shape),
        **window,
        ceil_mode=bool(ceil_mode) and auto_pad == "NOTSET",
    )
    window["padding"] = tuple((w.before, max(w.reach(w.outputs) - w.before - w.size, 0)) for w in windows)
    return (
        _pool("avg_pool", abs(x) ** p, kernel_shape, window, count_include_pad=True) * prod(kernel_shape)
    ) ** (1 / p)


@converts("AveragePool")
def average_pool(
    x: Tensor,
    /,
    *,
    kernel_shape: Any,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    window = window_options(x, kernel_shape, auto_pad, pads, strides, dilations)
    ceil = ceil_mode and auto_pad == "NOTSET"
    return _pool("avg_pool", x, kernel_shape, window, ceil_mode=ceil, count_include_pad=count_include_pad)


def _unless_product_is_absurd(a: Tensor, b: Tensor, **flags: bool) -> Tensor:
    return traced_if_large(a, explain(matmul.matmul, a, b, **flags).out_shape) if is_known(a, b) else a


@converts("MatMul")
def mat_mul(a: Tensor, b: Tensor, /) -> Tensor:
    return matmul.matmul(_unless_product_is_absurd(a, b), b)


@converts("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if c is not None and beta != 1:
        if c.dtype.kind in "iu" and beta != int(beta):
            raise NotImplementedError(f"beta={beta} on integers is not supported.")
        c = elementwise("multiply", c, like(c, beta)) if beta else None
    flags: dict[str, Any] = {"transpose_a": bool(transA), "transpose_b": bool(transB)}
    return matmul.matmul(_unless_product_is_absurd(a, b, **flags), b, alpha=alpha, bias=c, **flags)


@converts("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return np.einsum(equation, *operands)


@converts("Det")
def determinant(x: Tensor, /) -> Tensor:
    """By elimination, with the largest pivot of each column."""
    total = like(x, 1)
    for size in range(fixed(x.shape[-1]), 0, -1):
        rows, best = (
            positions(size, "int64")[:, None],
            apply("argmax", abs(x[..., :1]), axis=-2, keepdims=True),
        )
        pivot = np.take_along_axis(x, best, -2)
        x = np.where(rows == best, x[..., :1, :], x)[..., 1:, :]
        first = pivot[..., :1]
        total = total * np.where(best == 0, first, -first)[..., 0, 0]
        x = x[..., 1:] - x[..., :1] / np.where(first == 0, 1, first) * pivot[..., 1:]
    return total
