"""Convolutions whose weight and bias are fixed."""

from __future__ import annotations

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from numba_kernels.ops import intake
from numba_kernels.ops.annotations import (
    ActivationOption,
    BlockedOut,
    ConvAlgorithm,
    Image,
    Layout,
    Layout1d,
    Layout2d,
    Layout3d,
    Out,
    Padding,
    PaddingMode,
    PerAxis,
)
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.convolution import FORWARD, TRANSPOSED, convolve
from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.layer import Layer, Shown
from numba_kernels.ops.user_activation import traced_activation
from shapes.conv.rules import check_algorithm, may_choose_winograd, read_settings
from shapes.conv.wide import conv_dtype
from shapes.elementwise.activation import as_option
from shapes.lazy import lazy


class _Convolution(Layer):
    _operator: Operator
    stride: Shown[tuple[int, ...]] = Shown()
    padding: Shown[Padding] = Shown()
    dilation: Shown[tuple[int, ...]] = Shown()
    groups: Shown[int] = Shown()
    layout: Shown[Layout] = Shown()
    algorithm: Shown[ConvAlgorithm] = Shown()
    # Pickles of format 1 have none.
    padding_mode: Shown[PaddingMode] = Shown(lambda layer: layer._options.get("padding_mode", "zeros"))

    def _set_up(self, name: str, weight: Any, bias: Any, *, activation: Any, **options: Any) -> None:
        shape, bias_shape = self._hold(weight, bias)
        options.update(self._operator.fixed, activation=traced_activation(name, activation))
        settings = read_settings(name, options.pop("axes"), shape, bias_shape, **options)
        least_dtype = "float32" if self._weight.weak else conv_dtype("float32", intake.dtype_of(self._weight))
        check_algorithm(name, shape, settings, least_dtype)
        self._options = {option: value for option, value in vars(settings).items() if option in options}
        self._options["activation"] = as_option(settings.activation)

    @lazy
    def _call_options(self) -> dict[str, Any]:
        options, weight = self._options, self._weight
        free = options["algorithm"] == "auto" and may_choose_winograd(
            weight.shape, options["stride"], options["groups"]
        )
        return {**options, "counts_or_averages": True} if free and weight.counts_or_averages else options

    @overload
    def __call__(self, x: Blocked, *, residual: Image | None = None, out: BlockedOut = None) -> Blocked: ...
    @overload
    def __call__(self, x: ArrayLike, *, residual: Image | None = None, out: Out = None) -> np.ndarray: ...
    def __call__(self, x: Image, *, residual: Image | None = None, out: Any = None) -> Any:
        return convolve(self._operator, (x, self._weight, self._bias, residual), out, self._call_options)


class Conv2d(_Convolution):
    """`conv2d` with a fixed weight and bias, which are copied, and packed once.

    >>> layer = nk.Conv2d(np.ones((4, 3, 3, 3)), stride=2, padding=1)
    >>> layer(np.ones((1, 3, 8, 8))).shape
    (1, 4, 4, 4)
    """

    __module__ = "numba_kernels"
    _operator = FORWARD[2]

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        padding_mode: PaddingMode = "zeros",
        activation: ActivationOption = None,
        layout: Layout2d = "NCHW",
        algorithm: ConvAlgorithm = "auto",
    ) -> None:
        window = dict(stride=stride, padding=padding, dilation=dilation, padding_mode=padding_mode)
        rest = dict(groups=groups, activation=activation, layout=layout, algorithm=algorithm)
        self._set_up("Conv2d", weight, bias, **window, **rest)


class Conv1d(_Convolution):
    """`conv1d` with a fixed weight and bias, which are copied, and packed once.

    >>> nk.Conv1d(np.ones((4, 3, 5)))(np.ones((1, 3, 8))).shape
    (1, 4, 4)
    """

    __module__ = "numba_kernels"
    _operator = FORWARD[1]

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        padding_mode: PaddingMode = "zeros",
        activation: ActivationOption = None,
        layout: Layout1d = "NCL",
        algorithm: ConvAlgorithm = "auto",
    ) -> None:
        window = dict(stride=stride, padding=padding, dilation=dilation, padding_mode=padding_mode)
        rest = dict(groups=groups, activation=activation, layout=layout, algorithm=algorithm)
        self._set_up("Conv1d", weight, bias, **window, **rest)


class Conv3d(_Convolution):
    """`conv3d` with a fixed weight and bias, which are copied, and packed once.

    >>> nk.Conv3d(np.ones((4, 3, 3, 3, 3)))(np.ones((1, 3, 8, 8, 8))).shape
    (1, 4, 6, 6, 6)
    """

    __module__ = "numba_kernels"
    _operator = FORWARD[3]

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        padding_mode: PaddingMode = "zeros",
        activation: ActivationOption = None,
        layout: Layout3d = "NCDHW",
        algorithm: ConvAlgorithm = "auto",
    ) -> None:
        window = dict(stride=stride, padding=padding, dilation=dilation, padding_mode=padding_mode)
        rest = dict(groups=groups, activation=activation, layout=layout, algorithm=algorithm)
        self._set_up("Conv3d", weight, bias, **window, **rest)


class ConvTranspose2d(_Convolution):
    """`conv_transpose2d` with a fixed weight and bias, which are copied, and packed once.

    >>> nk.ConvTranspose2d(np.ones((3, 4, 2, 2)), stride=2)(np.ones((1, 3, 8, 8))).shape
    (1, 4, 16, 16)
    """

    __module__ = "numba_kernels"
    _operator = TRANSPOSED[2]
    output_padding: Shown[tuple[int, ...]] = Shown()

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        activation: ActivationOption = None,
        layout: Layout2d = "NCHW",
    ) -> None:
        window = dict(stride=stride, padding=padding, output_padding=output_padding, dilation=dilation)
        rest = dict(groups=groups, activation=activation, layout=layout, algorithm="direct")
        self._set_up("ConvTranspose2d", weight, bias, **window, **rest)
