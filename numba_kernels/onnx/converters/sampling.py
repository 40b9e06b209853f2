"""Operators that read an image between its pixels, at positions that are data."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from math import prod
from operator import add
from typing import Any, Literal

import numpy as np

from numba_kernels.onnx.converters.movement import gather
from numba_kernels.onnx.converters.resize import cubic_weight
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import (
    Tensor,
    along,
    beside,
    cast,
    check_table_length,
    check_within,
    integers,
)

_Taps = list[tuple[Tensor, Tensor]]
"""Along one axis: each tap's pixel, which is inside the image, and its weight, which is 0 if it was not."""


def _taps(at: Tensor, size: int, mode: str, moved: Callable[[Tensor], Tensor] = lambda own: own) -> _Taps:
    below = np.rint(at) if mode == "nearest" else np.floor(at)
    taps = []
    for shift in {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]:
        pixel, distance = moved(below + shift), abs(at - (below + shift))
        weight = (
            1 if mode == "nearest" else 1 - distance if mode == "linear" else cubic_weight(distance, -0.75)
        )
        inside = (pixel >= 0) & (pixel <= size - 1)
        taps.append((cast(np.where(inside, pixel, 0), np.int64), cast(np.where(inside, weight, 0), at.dtype)))
    return taps


def _weighted(x: Tensor, images: Tensor, axes: list[_Taps]) -> list[Tensor]:
    """What each tap adds, with the channels last. `images` and the taps broadcast together."""
    rows, terms = np.moveaxis(x, 1, -1).reshape(x.shape[0] * prod(x.shape[2:]), x.shape[1]), []
    for taps in product(*axes):
        place = images
        for size, (pixel, _) in zip(x.shape[2:], taps, strict=True):
            place = beside(place, size) * size + pixel
        weight: Any = prod(own for _, own in taps)
        terms.append(np.where(weight[..., None] == 0, 0, gather(rows, place) * weight[..., None]))
    return terms


def _kept_inside(mode: str, low: float, high: float, size: int, at: Tensor) -> Tensor:
    if mode == "reflection" and high > low:
        at = high - abs((at - low) % (2 * (high - low)) - (high - low))
    return at if mode == "zeros" else np.clip(at, 0, size - 1)


@converts("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    /,
    *,
    align_corners: Literal[0, 1] = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    if (grid.ndim, grid.shape[0], grid.shape[-1]) != (x.ndim, x.shape[0], x.ndim - 2):
        raise ValueError(f"a grid of shape {grid.shape} does not fit x of shape {x.shape}.")
    kind, axes = mode.removeprefix("bi"), []
    for axis, size in enumerate(x.shape[2:]):
        low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
        at = (cast(grid[..., -1 - axis], x.dtype) + 1) / 2 * (high - low) + low
        inside = partial(_kept_inside, padding_mode, low, high, size)
        axes.append(_taps(at, size, kind, inside) if kind == "cubic" else _taps(inside(at), size, kind))
    return np.moveaxis(reduce(add, _weighted(x, along(x.shape[0], 0, x.ndim - 1), axes)), -1, 1)


@converts("AffineGrid", fixed=(1,))
def affine_grid(theta: Tensor, shape: Tensor, /, *, align_corners: Literal[0, 1] = 0) -> Tensor:
    """ONNX's own function for it fails on a batch of one."""
    images, _, *sizes = integers(shape)
    if theta.shape != (images, axes := len(sizes), axes + 1):
        raise ValueError(f"theta of shape {theta.shape} does not fit a size of {integers(shape)}.")
    columns = np.moveaxis(theta, -1, 0).reshape(axes + 1, images, *[1] * axes, axes)
    grid = columns[axes]
    for axis, size in enumerate(sizes):
        at = along(size, 1 + axis, axes + 2, theta.dtype.name) * 2 - (size - 1)
        at = at / (size - align_corners) if size > align_corners else at - 1
        grid = grid + at * columns[axes - 1 - axis]
    return grid


@converts("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    /,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Samples are (box, row, column, sample's row, sample's column). Each box has as many as the largest."""
    is_centred, axes, live = coordinate_transformation_mode == "half_pixel", [], np.array(True)
    corners = (boxes * spatial_scale - 0.5 * is_centred).reshape(-1, 1, 1, 1, 1, 4)
    for axis, outputs in enumerate((output_height, output_width)):
        start, size = corners[..., 1 - axis], x.shape[2 + axis]
        length = corners[..., 3 - axis] - start
        cell = (length if is_centred else np.maximum(length, 1)) / outputs
        count = np.ceil(cell) if sampling_ratio <= 0 else cell * 0 + sampling_ratio
        most = (
            sampling_ratio
            if sampling_ratio > 0
            else cast(np.maximum(count, 1).max(), np.int64).item()
            if boxes.shape[0]
            else 1
        )
        check_table_length(most)
        samples = along(most, 3 + axis, 5, x.dtype.name)
        at = (
            start
            + along(outputs, 1 + axis, 5, x.dtype.name) * cell
            + (samples + 0.5) * cell / np.maximum(count, 1)
        )
        is_near, live = (at >= -1) & (at <= size), live & (samples < count)
        axes.append(_taps(np.where(is_near, np.clip(at, 0, size - 1), -2), size, "linear"))
    check_within("the batch indices", images, x.shape[0] - 1)
    terms, live = _weighted(x, images.reshape(-1, 1, 1, 1, 1), axes), live[..., None]
    if mode == "max":
        peaks = np.where(live, np.stack(terms).max(0), -np.inf).max((3, 4))
        return np.moveaxis(np.where(live.any((3, 4)), peaks, 0), -1, 1)
    totals = np.where(live, reduce(add, terms), 0).sum((3, 4))
    return np.moveaxis(totals / cast(np.maximum(live.sum((3, 4)), 1), x.dtype), -1, 1)


converts("RoiAlign")(partial(roi_align, coordinate_transformation_mode="output_half_pixel"))


@converts("DeformConv")
def deformed_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor = None,
    mask: Tensor = None,
    /,
    *,
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    offset_group: int = 1,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    (images, channels, *sizes), kernel, outputs = x.shape, weight.shape[2:], offsets.shape[2:]
    rank, batch, axes = 2 * len(sizes) + 1, images * offset_group, []
    dilations, strides, pads = (
        dilations or [1] * len(sizes),
        strides or [1] * len(sizes),
        pads or [0] * len(sizes),
    )
    shifts = offsets.reshape(batch, *kernel, len(sizes), *outputs)
    for i, size in enumerate(sizes):
        at = (
            along(kernel[i], 1 + i, rank) * dilations[i]
            + along(outputs[i], 1 + len(sizes) + i, rank) * strides[i]
            - pads[i]
        )
        axes.append(
            _taps(shifts[(slice(None),) * (1 + len(sizes)) + (i,)] + cast(at, x.dtype), size, "linear")
        )
    terms = _weighted(x.reshape(batch, -1, *sizes), along(batch, 0, rank), axes)
    met = reduce(add, terms) * (1 if mask is None else mask.reshape(batch, *kernel, *outputs, 1))
    columns = np.moveaxis(met, -1, 1).reshape(images, group, channels // group * prod(kernel), prod(outputs))
    sums = (weight.reshape(group, -1, columns.shape[2]) @ columns).reshape(images, weight.shape[0], *outputs)
    return sums if bias is None else sums + bias.reshape(-1, *[1] * len(sizes))
