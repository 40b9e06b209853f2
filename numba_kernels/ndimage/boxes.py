"""The mean, the largest and the smallest of each window."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_kernels.ndimage.annotations import Integers, Mode, Modes, Output
from numba_kernels.ndimage.arguments import by_axis, read_axes, read_axis, read_reach
from numba_kernels.ndimage.linear import kernel_reaches
from numba_kernels.ndimage.request import Request, filters
from shapes.filter.sweeps import Operation


def _along(request: Request, operation: Operation, axis: Any, size: Any, origin: Any, mode: Any) -> Request:
    request.slide(operation, read_reach(request.op, read_axis(axis, request.rank), size, origin, mode))
    return request


def _box(request: Request, operation: Operation, axes: Any, size: Any, origin: Any, mode: Any) -> Request:
    op, axes = request.op, read_axes(request.op, axes, request.rank)
    for axis, taps, *rest in by_axis(op, axes, size=size, origin=origin, mode=mode):
        if taps > 1:
            _along(request, operation, axis, int(taps), *rest)
    return request


def _extreme(
    request: Request, operation: Operation, size: Any, footprint: Any, axes: Any, origin: Any, mode: Any
) -> Request:
    op = request.op
    if footprint is None and size is None:
        raise RuntimeError(f"{op}: pass a size or a footprint.")
    if footprint is None:
        return _box(request, operation, axes, size, origin, mode)
    if size is not None:
        warnings.warn(f"{op}: ignoring size because footprint is set.", UserWarning, stacklevel=4)
    footprint = np.asarray(footprint, bool)
    if not footprint.any():
        raise ValueError(f"{op}: the footprint is all zeros, so its windows would hold nothing.")
    if footprint.all():
        return _box(request, operation, axes, footprint.shape, origin, mode)
    request.compare(
        operation, kernel_reaches(request, "footprint", footprint.shape, axes, origin, mode), footprint
    )
    return request


@filters
def uniform_filter(
    input: ArrayLike,
    size: Integers = 3,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Request:
    """The mean of each box of `size`.

    >>> nk.ndimage.uniform_filter([0.0, 0, 4, 0, 0], 2)
    array([0., 0., 2., 2., 0.])
    """
    return _box(Request("uniform_filter", input, output, cval), "sum", axes, size, origin, mode)


@filters
def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: Mode = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Request:
    """The mean of each `size` neighbours along one axis.

    >>> nk.ndimage.uniform_filter1d([0.0, 0, 4, 0, 0], 2)
    array([0., 0., 2., 2., 0.])
    """
    return _along(Request("uniform_filter1d", input, output, cval), "sum", axis, size, origin, mode)


@filters
def maximum_filter(
    input: ArrayLike,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Request:
    """The largest element, or NaN, of each box of `size`, or under each `footprint`.

    >>> nk.ndimage.maximum_filter([1, 5, 2, 3, 0], 3)
    array([5, 5, 5, 3, 3])
    """
    return _extreme(
        Request("maximum_filter", input, output, cval), "max", size, footprint, axes, origin, mode
    )


@filters
def maximum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: Mode = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Request:
    """The largest of each `size` neighbours along one axis.

    >>> nk.ndimage.maximum_filter1d([1, 5, 2, 3, 0], 3)
    array([5, 5, 5, 3, 3])
    """
    return _along(Request("maximum_filter1d", input, output, cval), "max", axis, size, origin, mode)


@filters
def minimum_filter(
    input: ArrayLike,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Request:
    """The smallest element, or NaN, of each box of `size`, or under each `footprint`.

    >>> nk.ndimage.minimum_filter([1, 5, 2, 3, 0], 3)
    array([1, 1, 2, 0, 0])
    """
    return _extreme(
        Request("minimum_filter", input, output, cval), "min", size, footprint, axes, origin, mode
    )


@filters
def minimum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: Mode = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Request:
    """The smallest of each `size` neighbours along one axis.

    >>> nk.ndimage.minimum_filter1d([1, 5, 2, 3, 0], 3)
    array([1, 1, 2, 0, 0])
    """
    return _along(Request("minimum_filter1d", input, output, cval), "min", axis, size, origin, mode)
