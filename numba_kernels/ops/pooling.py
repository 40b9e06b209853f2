"""Pooling and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from numba_kernels.ops.annotations import (
    AnyOut,
    Image,
    Layout,
    Layout1d,
    Layout2d,
    Layout3d,
    Padding,
    PerAxis,
    keeps_form,
)
from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.intake import arrays
from numba_kernels.ops.traits import Trait
from shapes.conv.pooling import plan_pool
from shapes.movement.resample import plan_interpolate

_MAX_POOLS, _AVG_POOLS = (
    {
        axes: Operator(
            f"{name}_pool{axes}d",
            plan_pool,
            arrays,
            {"pooling": pooling, "axes": axes},
            traits=Trait.WINDOW | Trait.BFLOAT16,
        )
        for axes in (1, 2, 3)
    }
    for name, pooling in (("max", "max"), ("avg", "sum"))
)
_INTERPOLATE = Operator("interpolate", plan_interpolate, arrays, traits=Trait.RESIZES | Trait.BFLOAT16)


@keeps_form
def max_pool2d(
    x: Image,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    layout: Layout2d = "NCHW",
    out: AnyOut = None,
) -> Any:
    """The largest element, or NaN, of each window. Padding never wins; `stride` defaults to `kernel_size`.

    >>> nk.max_pool2d([[[1.0, 5], [3, 2]]], 2)
    array([[[5.]]])
    """
    options = dict(kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode)
    return _MAX_POOLS[2]((x,), out, dict(options, dilation=dilation, layout=layout))


@keeps_form
def max_pool1d(
    x: Image,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    layout: Layout1d = "NCL",
    out: AnyOut = None,
) -> Any:
    """`max_pool2d` along one axis.

    >>> nk.max_pool1d([[1.0, 5, 3, 2]], 2)
    array([[5., 3.]])
    """
    options = dict(kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode)
    return _MAX_POOLS[1]((x,), out, dict(options, dilation=dilation, layout=layout))


@keeps_form
def max_pool3d(
    x: Image,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    layout: Layout3d = "NCDHW",
    out: AnyOut = None,
) -> Any:
    """`max_pool2d` along three axes.

    >>> nk.max_pool3d(np.ones((1, 3, 8, 8, 8)), 2).shape
    (1, 3, 4, 4, 4)
    """
    options = dict(kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode)
    return _MAX_POOLS[3]((x,), out, dict(options, dilation=dilation, layout=layout))


@keeps_form
def avg_pool2d(
    x: Image,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: Layout2d = "NCHW",
    out: AnyOut = None,
) -> Any:
    """The mean of each window. What `ceil_mode` lets a window overhang is not padding, and never counts.

    >>> nk.avg_pool2d([[[1.0, 5], [3, 2]]], 2)
    array([[[2.75]]])
    """
    options = dict(kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode)
    return _AVG_POOLS[2]((x,), out, dict(options, count_include_pad=count_include_pad, layout=layout))


@keeps_form
def avg_pool1d(
    x: Image,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: Layout1d = "NCL",
    out: AnyOut = None,
) -> Any:
    """`avg_pool2d` along one axis.

    >>> nk.avg_pool1d([[1.0, 5, 3, 2]], 2)
    array([[3. , 2.5]])
    """
    options = dict(kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode)
    return _AVG_POOLS[1]((x,), out, dict(options, count_include_pad=count_include_pad, layout=layout))


@keeps_form
def avg_pool3d(
    x: Image,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: Layout3d = "NCDHW",
    out: AnyOut = None,
) -> Any:
    """`avg_pool2d` along three axes.

    >>> nk.avg_pool3d(np.ones((1, 3, 8, 8, 8)), (1, 2, 4)).shape
    (1, 3, 8, 4, 2)
    """
    options = dict(kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode)
    return _AVG_POOLS[3]((x,), out, dict(options, count_include_pad=count_include_pad, layout=layout))


@keeps_form
def interpolate(
    x: Image,
    size: PerAxis | None = None,
    *,
    scale_factor: float | Sequence[float] | None = None,
    mode: Literal[
        "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"
    ] = "nearest",
    align_corners: bool | None = None,
    layout: Layout = "NCHW",
    out: AnyOut = None,
) -> Any:
    """Signals, images or volumes resized to `size`, or by `scale_factor`, as PyTorch resizes them.

    The nearest modes keep the type of x. The others give floats.

    >>> nk.interpolate([[[0.0, 4]]], 5, mode="linear", align_corners=True)
    array([[[0., 1., 2., 3., 4.]]])
    """
    options = dict(
        size=size, scale_factor=scale_factor, mode=mode, align_corners=align_corners, layout=layout
    )
    return _INTERPOLATE((x,), out, options)
