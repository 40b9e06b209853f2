"""The Gaussian, and its derivatives."""

from __future__ import annotations

from functools import lru_cache
from math import isfinite
from numbers import Integral
from operator import index
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermeval
from numpy.typing import ArrayLike

from numba_kernels.ndimage.annotations import Integers, Mode, Modes, Output, Sigmas
from numba_kernels.ndimage.arguments import by_axis, read_axes, read_axis, read_reach
from numba_kernels.ndimage.request import Request, filters

_NO_SIGMA = 1e-15
_MOST_KEPT_RADIUS = 4096


@lru_cache(maxsize=64)
def _weights(sigma: float, order: int, radius: int) -> np.ndarray:
    """A derivative of the bell is a Hermite polynomial times the bell."""
    distances = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * distances**2)
    return bell / bell.sum() * hermeval(distances, [0] * order + [sigma**-order])


def _blur(
    request: Request, axis: int, sigma: Any, order: Any, mode: Any, radius: Any, truncate: float
) -> None:
    op, sigma = request.op, float(sigma)
    if not (isfinite(sigma) and sigma):
        raise ValueError(f"{op}: sigma must be finite and not zero, but is {sigma}.")
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    if not isinstance(radius, Integral) or radius < 0:
        raise ValueError(f"{op}: the radius must be an integer of at least 0, not {radius!r}.")
    if index(order) < 0:
        raise ValueError(f"{op}: order must be at least 0, not {order}.")
    reach = read_reach(op, axis, 2 * int(radius) + 1, 0, mode)
    make = _weights if reach.before <= _MOST_KEPT_RADIUS else _weights.__wrapped__
    request.weigh_along(reach, make(sigma, index(order), reach.before))


def _blur_all(
    request: Request, axes: Any, sigma: Any, order: Any, mode: Any, truncate: float = 4.0, radius: Any = None
) -> None:
    options = dict(sigma=sigma, order=order, mode=mode, radius=radius)
    for axis, own_sigma, own_order, own_mode, own_radius in by_axis(request.op, axes, **options):
        if own_sigma > _NO_SIGMA:
            _blur(request, axis, own_sigma, own_order, own_mode, own_radius, truncate)


@filters
def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: Mode = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Request:
    """`gaussian_filter` along one axis.

    >>> nk.ndimage.gaussian_filter1d([0.0, 0, 4, 0, 0], 1).round(2)
    array([0.23, 0.97, 1.6 , 0.97, 0.23])
    """
    request = Request("gaussian_filter1d", input, output, cval)
    _blur(request, read_axis(axis, request.rank), sigma, order, mode, radius, truncate)
    return request


@filters
def gaussian_filter(
    input: ArrayLike,
    sigma: Sigmas,
    order: Integers = 0,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: Integers | None = None,
    axes: Integers | None = None,
) -> Request:
    """A blur by a Gaussian, or by its derivative of that `order`, cut at `radius` or `truncate` sigmas.

    >>> nk.ndimage.gaussian_filter([0.0, 0, 4, 0, 0], 1).round(2)
    array([0.23, 0.97, 1.6 , 0.97, 0.23])
    """
    request = Request("gaussian_filter", input, output, cval)
    _blur_all(request, read_axes(request.op, axes, request.rank), sigma, order, mode, truncate, radius)
    return request


def _derivatives(
    request: Request, axes: tuple[int, ...], sigma: Any, order: int, mode: Any, cut: dict[str, Any]
) -> Request:
    """One for each of `axes`. As in SciPy, that axis's mode serves for all the axes of its blur."""
    every_axis = range(request.rank)
    for number, (axis, own) in enumerate(by_axis(request.op, axes, mode=mode)):
        request.start_chain(number)
        _blur_all(request, every_axis, sigma, [order * (other == axis) for other in every_axis], own, **cut)
    return request


@filters
def gaussian_laplace(
    input: ArrayLike,
    sigma: Sigmas,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Integers | None = None,
    **kwargs: Any,
) -> Request:
    """The sum of the Gaussian's second derivatives along `axes`. It takes `truncate` and `radius` too.

    >>> nk.ndimage.gaussian_laplace([0.0, 0, 4, 0, 0], 1).round(2)
    array([ 0.79,  0.01, -1.6 ,  0.01,  0.79])
    """
    request = Request(op := "gaussian_laplace", input, output, cval)
    axes = read_axes(op, axes, request.rank)
    # SciPy takes the sigmas in the order of `axes`, unless those are all the axes.
    sigmas = dict(by_axis(op, axes if len(axes) < request.rank else sorted(axes), sigma=sigma))
    return _derivatives(request, axes, [sigmas.get(axis, 0) for axis in range(request.rank)], 2, mode, kwargs)


@filters
def gaussian_gradient_magnitude(
    input: ArrayLike,
    sigma: Sigmas,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Integers | None = None,
    **kwargs: Any,
) -> Request:
    """The norm of the Gaussian's first derivatives along `axes`. It takes `truncate` and `radius` too.

    As in SciPy, `sigma` is for every axis of the input, whatever `axes` says.

    >>> nk.ndimage.gaussian_gradient_magnitude([0.0, 0, 4, 0, 0], 1).round(2)
    array([0.38, 0.97, 0.  , 0.97, 0.38])
    """
    request = Request(op := "gaussian_gradient_magnitude", input, output, cval)
    axes = read_axes(op, axes, request.rank)
    request.joining = "norm" if axes else "sum"
    return _derivatives(request, axes, sigma, 1, mode, kwargs)
