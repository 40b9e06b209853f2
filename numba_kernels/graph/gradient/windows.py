"""Gradients of convolution, pooling and resizing."""

from functools import partial
from typing import Any

import numpy as np

from numba_kernels.graph.gradient.backward import RULES, differentiates, through
from numba_kernels.graph.numpy.operands import applied, lifted
from numba_kernels.graph.traced import Traced
from numba_kernels.ops.dispatch import OPERATORS
from shapes.layout.reorder import LAYOUTS
from shapes.view import Shape

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _convolved(name: str, x: Any, weight: Any, **window: Any) -> Any:
    axes = weight.ndim - 2
    return OPERATORS[f"{name}{axes}d"]((x, weight, None, None), None, dict(window, layout=LAYOUTS[axes][0]))


def _cropped(image: Any, sizes: Shape) -> Any:
    return image if image.shape[2:] == sizes else image[(..., *(slice(size) for size in sizes))]


def _of_input(g: Any, weight: Any, sizes: Shape, **window: Any) -> Any:
    """The last few inputs, which no window reaches, are the output padding."""
    options = window["stride"], window["dilation"], window["padding"]
    axes: Any = zip(sizes, g.shape[2:], weight.shape[2:], *options, strict=True)
    unreached = [
        size + sum(padding) - (outputs - 1) * stride - (taps - 1) * dilation - 1
        for size, outputs, taps, stride, dilation, padding in axes
    ]
    return _convolved("conv_transpose", g, weight, **window, output_padding=tuple(unreached))


def _of_weight(x: Any, g: Any, weight: Any, **window: Any) -> Any:
    return applied("conv_weight_grad", lifted("grad", x, g.dtype), g, kernel=weight.shape[2:], **window)


def _of_convolution(
    g: Any,
    y: Any,
    x: Any,
    weight: Any,
    bias: Any,
    residual: Any,
    *,
    layout: str,
    padding_mode: str,
    output_padding: Any,
    **options: Any,
) -> Any:
    window = {name: options[name] for name in ("stride", "padding", "dilation", "groups")}
    window["algorithm"] = "direct" if options["algorithm"] == "direct" else "auto"
    is_last, is_alone = layout.endswith("C"), x.ndim < len(layout)

    def standard(image: Any) -> Any:
        batch = image[None] if is_alone else image
        return np.moveaxis(batch, -1, 1) if is_last else batch

    def padded_first(x: Any, weight: Any) -> Any:
        padded = np.pad(x, ((0, 0), (0, 0), *window["padding"]), _NUMPY_MODES[padding_mode])  # type: ignore[call-overload]
        return _convolved("conv", padded, weight, **{**window, "padding": 0})

    x, own = standard(x), standard(g)
    if not x.size or not g.size:
        of_x, of_weight = np.zeros_like(x), None
    elif output_padding is not None:
        of_x, of_weight = (
            _cropped(_convolved("conv", own, weight, **window), x.shape[2:]),
            _of_weight(own, lifted("grad", x, g.dtype), weight, **window),
        )
    elif padding_mode != "zeros":
        of_x, of_weight = through(padded_first, own, lifted("grad", x, g.dtype), weight)
    else:
        of_x, of_weight = _of_input(own, weight, x.shape[2:], **window), _of_weight(x, own, weight, **window)
    of_x = np.moveaxis(of_x, 1, -1) if is_last else of_x
    return of_x[0] if is_alone else of_x, of_weight, own.sum((0, *range(2, own.ndim))), g


@differentiates("conv_weight_grad")
def _of_weight_grad(g: Any, y: Any, x: Any, grad: Any, *, kernel: Shape, **window: Any) -> Any:
    return _of_input(grad, g, x.shape[2:], **window), _cropped(
        _convolved("conv", x, g, **window), grad.shape[2:]
    )


def _of_pool(pooling: str, axes: int, g: Traced, y: Traced, x: Traced, **options: Any) -> Any:
    return applied("pool_grad", x, g, pooling=pooling, axes=axes, **options)


for _axes in LAYOUTS:
    differentiates(f"conv{_axes}d", f"conv_transpose{_axes}d")(_of_convolution)
    RULES[f"max_pool{_axes}d"], RULES[f"avg_pool{_axes}d"] = (
        partial(_of_pool, own, _axes) for own in ("max", "sum")
    )


@differentiates("pool_grad")
def _of_pool_grad(
    g: Any, y: Any, x: Any, grad: Any, *, pooling: str, axes: int, picks: bool = False, **options: Any
) -> Any:
    if pooling == "sum":
        return None, applied(f"avg_pool{axes}d", g, **options)
    return None, applied("pool_grad", x, g, pooling=pooling, axes=axes, picks=not picks, **options)


def _image_sizes(x: Traced, layout: str) -> Shape:
    return x.shape[1 - len(layout) : -1] if layout.endswith("C") else x.shape[2 - len(layout) :]


@differentiates("interpolate")
def _of_interpolate(g: Any, y: Any, x: Any, **options: Any) -> Any:
    return applied("interpolate_grad", g, **{**options, "size": _image_sizes(x, options["layout"])})


@differentiates("interpolate_grad")
def _of_interpolate_grad(g: Any, y: Any, grad: Any, **options: Any) -> Any:
    size = None if options["scale_factor"] else _image_sizes(grad, options["layout"])
    return applied("interpolate", g, **{**options, "size": size})
