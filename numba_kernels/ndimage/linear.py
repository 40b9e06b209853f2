"""Filters with given weights, and those that find edges."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_kernels.ndimage.annotations import Integers, Mode, Modes, Output
from numba_kernels.ndimage.arguments import (
    by_axis,
    check_taps,
    is_sequence,
    read_array,
    read_axes,
    read_axis,
    read_reach,
)
from numba_kernels.ndimage.request import Request, filters
from shapes.filter.sweeps import Reach

_DIFFERENCE, _SECOND_DIFFERENCE = np.array([-1, 0, 1]), np.array([1, -2, 1])
_MOST_CROSS_AXES = 3


def kernel_reaches(
    request: Request, name: str, shape: tuple[int, ...], axes: Any, origin: Any, mode: Any
) -> list[Reach]:
    """As in SciPy, a kernel's axes are in the input's order, but its origins in the order of `axes`."""
    op, axes = request.op, read_axes(request.op, axes, request.rank)
    if len(shape) != len(axes) or 0 in shape:
        raise RuntimeError(
            f"{op}: {name}.ndim ({len(shape)}) must match len(axes) ({len(axes)}), with no axis empty."
        )
    if is_sequence(mode):
        raise RuntimeError(
            f"{op}: there must be one mode for a kernel that is not a box, but there are {mode}."
        )
    check_taps(op, int(np.prod(shape)))
    origins = sorted(by_axis(op, axes, origin=origin))
    return [read_reach(op, axis, taps, own, mode) for (axis, own), taps in zip(origins, shape, strict=True)]


def _flipped(reach: Reach) -> Reach:
    return reach._replace(before=reach.taps - 1 - reach.before)


def _weighted(request: Request, weights: Any, axes: Any, origin: Any, mode: Any, *, flips: bool) -> Request:
    kernel = read_array(request.op, "weights", weights)
    reaches = kernel_reaches(request, "weights", kernel.shape, axes, origin, mode)
    request.weigh(*((list(map(_flipped, reaches)), np.flip(kernel)) if flips else (reaches, kernel)))
    return request


def _weighted_along(
    request: Request, weights: Any, axis: Any, origin: Any, mode: Any, *, flips: bool
) -> Request:
    op, kernel = request.op, read_array(request.op, "weights", weights)
    if len(kernel.shape) != 1 or not kernel.size:
        raise RuntimeError(
            f"{op}: weights must be a vector that is not empty, but have shape {kernel.shape}."
        )
    reach = read_reach(op, read_axis(axis, request.rank), kernel.size, origin, mode)
    request.weigh_along(*((_flipped(reach), kernel[::-1]) if flips else (reach, kernel)))
    return request


@filters
def correlate(
    input: ArrayLike,
    weights: ArrayLike,
    output: Output = None,
    mode: Mode = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Request:
    """The sum of each window times `weights`, which has an axis for each of `axes`.

    >>> nk.ndimage.correlate([0.0, 0, 4, 0, 0], [1, 2, 3])
    array([ 0., 12.,  8.,  4.,  0.])
    """
    return _weighted(Request("correlate", input, output, cval), weights, axes, origin, mode, flips=False)


@filters
def convolve(
    input: ArrayLike,
    weights: ArrayLike,
    output: Output = None,
    mode: Mode = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Request:
    """`correlate` with the weights flipped.

    >>> nk.ndimage.convolve([0.0, 0, 4, 0, 0], [1, 2, 3])
    array([ 0.,  4.,  8., 12.,  0.])
    """
    return _weighted(Request("convolve", input, output, cval), weights, axes, origin, mode, flips=True)


@filters
def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: Mode = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Request:
    """The sum of each window along one axis times `weights`.

    >>> nk.ndimage.correlate1d([0.0, 0, 4, 0, 0], [1, 2, 3])
    array([ 0., 12.,  8.,  4.,  0.])
    """
    return _weighted_along(
        Request("correlate1d", input, output, cval), weights, axis, origin, mode, flips=False
    )


@filters
def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: Mode = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Request:
    """`correlate1d` with the weights flipped.

    >>> nk.ndimage.convolve1d([0.0, 0, 4, 0, 0], [1, 2, 3])
    array([ 0.,  4.,  8., 12.,  0.])
    """
    return _weighted_along(
        Request("convolve1d", input, output, cval), weights, axis, origin, mode, flips=True
    )


def _edges(request: Request, axis: Any, mode: Any, smoothing: np.ndarray) -> Request:
    axis, modes = read_axis(axis, request.rank), by_axis(request.op, range(request.rank), mode=mode)
    for other, own in sorted(modes, key=lambda pair: pair[0] != axis):
        request.weigh_along(
            read_reach(request.op, other, 3, 0, own), _DIFFERENCE if other == axis else smoothing
        )
    return request


@filters
def sobel(
    input: ArrayLike, axis: int = -1, output: Output = None, mode: Modes = "reflect", cval: float = 0.0
) -> Request:
    """The weights (-1, 0, 1) along `axis`, and (1, 2, 1) along every other.

    >>> nk.ndimage.sobel([0.0, 0, 4, 0, 0])
    array([ 0.,  4.,  0., -4.,  0.])
    """
    return _edges(Request("sobel", input, output, cval), axis, mode, np.array([1, 2, 1]))


@filters
def prewitt(
    input: ArrayLike, axis: int = -1, output: Output = None, mode: Modes = "reflect", cval: float = 0.0
) -> Request:
    """The weights (-1, 0, 1) along `axis`, and (1, 1, 1) along every other.

    >>> nk.ndimage.prewitt([0.0, 0, 4, 0, 0])
    array([ 0.,  4.,  0., -4.,  0.])
    """
    return _edges(Request("prewitt", input, output, cval), axis, mode, np.array([1, 1, 1]))


@filters
def laplace(
    input: ArrayLike,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Integers | None = None,
) -> Request:
    """The sum of the second differences, (1, -2, 1), along each of `axes`.

    >>> nk.ndimage.laplace([0.0, 0, 4, 0, 0])
    array([ 0.,  4., -8.,  4.,  0.])
    """
    request = Request(op := "laplace", input, output, cval)
    modes = by_axis(op, read_axes(op, axes, request.rank), mode=mode)
    reaches = [read_reach(op, axis, 3, 0, own) for axis, own in modes]
    if 1 < len(reaches) <= _MOST_CROSS_AXES and request.adds_as_it_sums:
        steps = abs(np.indices((3,) * len(reaches)) - 1).sum(0)
        request.weigh(reaches, (steps == 1) - 2 * len(reaches) * (steps == 0))
        return request
    for number, reach in enumerate(reaches):
        request.start_chain(number)
        request.weigh_along(reach, _SECOND_DIFFERENCE)
    return request
