"""Operators that pick, place and sort by arrays of indices. Some have a size that depends on the data."""

from math import prod
from typing import Any, Literal

import numpy as np

from numba_kernels.onnx.converters.annotations import Flag
from numba_kernels.onnx.converters.constants import filled
from numba_kernels.onnx.converters.movement import gather
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import (
    Tensor,
    along,
    apply,
    beside,
    cast,
    check_within,
    integers,
    is_known,
    like,
    node_label,
    positions,
)
from shapes import ShapeError
from shapes.options import axis_index
from shapes.symbolic.size import fixed

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


def _flat_places(shape: Any, indices: list[Tensor]) -> Tensor:
    """In the first few axes of a shape. Each index is checked against its own axis, and may be negative."""
    flat: Tensor = np.array(0)
    for size, own in zip(shape, indices, strict=False):
        flat = beside(flat, size) * size + gather(positions(size, "int64"), cast(own, np.int64))
    return flat


def _as_rows(x: Tensor, axes: int) -> Tensor:
    return x.reshape(prod(x.shape[:axes]), *x.shape[axes:])


def _element_places(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = axis_index("the indices", axis, x.shape)
    if indices.ndim != x.ndim:
        raise ShapeError(f"the indices have shape {indices.shape}, but the data has {x.ndim} axes.")
    return _flat_places(
        x.shape, [indices if i == axis else along(n, i, x.ndim) for i, n in enumerate(indices.shape)]
    )


def _listed_places(x: Tensor, indices: Tensor, batch_axes: int = 0) -> tuple[Tensor, int]:
    """For indices whose last axis lists a position. With them comes how many axes of x they pick along."""
    fits = batch_axes < indices.ndim and indices.shape[:batch_axes] == x.shape[:batch_axes]
    if not fits or batch_axes + indices.shape[-1] > x.ndim:
        raise ShapeError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}.")
    batch = [along(indices.shape[i], i, indices.ndim - 1) for i in range(batch_axes)]
    listed = [*batch, *(indices[..., i] for i in range(fixed(indices.shape[-1])))]
    return filled(_flat_places(x.shape, listed), indices.shape[:-1]), len(listed)


def scattered(x: Tensor, places: Tensor, axes: int, updates: Tensor, reduction: str = "none") -> Tensor:
    """`places` are in the first `axes` of x."""
    if updates.shape != places.shape + x.shape[axes:]:
        raise ShapeError(f"the updates have shape {updates.shape}, not {places.shape + x.shape[axes:]}.")
    if reduction == "mean":
        wide = np.float64 if x.dtype.kind == "f" else np.uint64 if x.dtype.kind == "u" else np.int64
        totals, counts = (
            scattered(cast(first, wide), places, axes, cast(later, wide), "add")
            for first, later in ((x, updates), [filled(np.array(1), own.shape) for own in (x, updates)])
        )
        return cast(totals / counts if wide is np.float64 else totals // counts, x.dtype)
    rows = _as_rows(x, axes), _as_rows(places, places.ndim), _as_rows(updates, places.ndim)
    return apply("scatter", *rows, reduction=reduction, label=node_label.get()).reshape(x.shape)


@converts("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, /, *, axis: int = 0) -> Tensor:
    return gather(_as_rows(x, x.ndim), _element_places(x, indices, axis))


@converts("GatherND")
def gather_listed(x: Tensor, indices: Tensor, /, *, batch_dims: int = 0) -> Tensor:
    places, axes = _listed_places(x, indices, batch_dims)
    return gather(_as_rows(x, axes), places)


@converts("Scatter")
@converts("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, /, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    return scattered(x, _element_places(x, indices, axis), x.ndim, updates, reduction)


@converts("ScatterND")
def scatter_listed(
    x: Tensor, indices: Tensor, updates: Tensor, /, *, reduction: Reduction = "none"
) -> Tensor:
    return scattered(x, *_listed_places(x, indices), updates, reduction)


@converts("TensorScatter")
def write_to_cache(
    cache: Tensor,
    update: Tensor,
    starts: Tensor = None,
    /,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    rank = axis_index("TensorScatter", axis, cache.shape) + 1
    *grids, steps = (along(size, i, rank) for i, size in enumerate(update.shape[:rank]))
    steps = steps if starts is None else steps + starts.reshape(-1, *[1] * (rank - 1))
    places = _flat_places(
        cache.shape, [*grids, steps % cache.shape[rank - 1] if mode == "circular" else steps]
    )
    return scattered(cache, places, rank, update)


def true_places(mask: Tensor) -> Tensor:
    """In the flattened mask. Their number is read, which cuts the graph."""
    if is_known(mask):
        return np.flatnonzero(mask)
    mask = mask.reshape(-1) != 0
    total = mask.sum().item()
    slots = np.where(mask, np.cumsum(mask) - 1, total)
    return scattered(filled(np.array(0), (total + 1,)), slots, 1, positions(mask.size, "int64"))[:total]


def unravelled(places: Tensor, shape: Any) -> list[Tensor]:
    return [places // max(prod(shape[axis + 1 :]), 1) % max(size, 1) for axis, size in enumerate(shape)]


@converts("NonZero")
def nonzero(x: Tensor, /) -> Tensor:
    places = true_places(x)
    return np.stack(unravelled(places, x.shape)) if x.ndim else places[None][:0]


@converts("Compress")
def compress(x: Tensor, condition: Tensor, /, *, axis: int | None = None) -> Tensor:
    return gather(_as_rows(x, x.ndim) if axis is None else x, true_places(condition), axis=axis or 0)


@converts("TopK", since=10, outputs=2, fixed=(1,))
def top(x: Tensor, k: Any, /, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1) -> Any:
    (count,), lines = integers(k), np.moveaxis(x, axis, -1)
    order = np.moveaxis(apply("order", lines[..., None], count=count, descending=bool(largest)), -1, axis)
    return gather_elements(x, order, axis=axis), order


@converts("TopK", outputs=2)
def top_by_attribute(x: Tensor, /, *, k: int, axis: int = -1) -> Any:
    return top(x, k, axis=axis)


@converts("Unique", outputs=4)
def unique(x: Tensor, /, *, axis: int | None = None, sorted: Flag = 1) -> Any:
    x = _as_rows(x, x.ndim) if axis is None else x
    rows = np.moveaxis(x, axis or 0, 0)
    count = rows.shape[0]
    rows, numbers = rows.reshape(count, prod(rows.shape[1:])), positions(count, "int64")
    order = apply("order", rows, count=count, descending=False)
    ordered = gather(rows, order)
    before = gather(ordered, np.maximum(numbers - 1, 0))
    is_first = ((ordered != before) & ((ordered == ordered) | (before == before))).any(1) | (numbers == 0)
    starts = true_places(is_first)
    firsts, counts = (
        gather(order, starts),
        np.concatenate([starts[1:], beside(like(starts, [0])[: starts.shape[0] > 0], count) + count])
        - starts,
    )
    inverse = scattered(numbers, order, 1, np.cumsum(is_first) - 1)
    if not sorted:
        arrival = apply("order", firsts[:, None], count=firsts.shape[0], descending=False)
        ranks = scattered(arrival, arrival, 1, positions(arrival.shape[0], "int64"))
        firsts, counts, inverse = gather(firsts, arrival), gather(counts, arrival), gather(ranks, inverse)
    return gather(x, firsts, axis=axis or 0), firsts, inverse, counts


@converts("OneHot", fixed=(1,))
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, /, *, axis: int = -1) -> Tensor:
    (size,), axis = integers(depth), axis_index("OneHot", axis, indices.shape, new_axes=1)
    places = np.expand_dims(cast(indices, np.int64), axis)
    return np.where(
        np.where(places < 0, places + size, places) == along(size, axis, places.ndim), values[1], values[0]
    )


@converts("Trilu")
def triangle(x: Tensor, k: Tensor = None, /, *, upper: Flag = 1) -> Tensor:
    above = along(x.shape[-1], 1, 2) - along(x.shape[-2], 0, 2) - (0 if k is None else k.reshape(()))
    return np.where(above >= 0 if upper else above <= 0, x, like(x, 0))


@converts("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, /, *, batch_axis: Flag = 1, time_axis: Flag = 0) -> Tensor:
    if batch_axis == time_axis:
        raise ValueError("its batch_axis and time_axis are the same.")
    check_within("the lengths", lengths, x.shape[time_axis])
    steps, ends = along(x.shape[time_axis], time_axis, 2), np.expand_dims(lengths, time_axis)
    sources = [along(x.shape[batch_axis], batch_axis, 2), np.where(steps < ends, ends - 1 - steps, steps)]
    return gather(_as_rows(x, 2), _flat_places(x.shape, sources[:: 1 if time_axis else -1]))


@converts("MaxUnpool", fixed=(2,))
def max_unpool(
    x: Tensor,
    indices: Tensor,
    shape: Tensor = None,
    /,
    *,
    kernel_shape: Any,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    axes = len(kernel_shape)
    pads, strides = pads or [0] * 2 * axes, strides or [1] * axes
    sizes = (
        (x.shape[2 + i] - 1) * strides[i] + kernel_shape[i] - pads[i] - pads[axes + i] for i in range(axes)
    )
    spread = tuple(integers(shape)) or (*x.shape[:2], *sizes)
    return scattered(filled(like(x, 0), spread), indices, len(spread), x)


@converts("Col2Im", fixed=(1, 2))
def columns_to_image(
    x: Tensor,
    image: Tensor,
    block: Tensor,
    /,
    *,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    sizes, kernel = integers(image), integers(block)
    axes, places = len(sizes), np.array(0)
    dilations, strides, pads = dilations or [1] * axes, strides or [1] * axes, pads or [0] * 2 * axes
    padded = [size + pads[i] + pads[axes + i] for i, size in enumerate(sizes)]
    for i, size in enumerate(padded):
        count = (size - (kernel[i] - 1) * dilations[i] - 1) // strides[i] + 1
        places = (
            beside(places, size) * size
            + along(kernel[i], i, 2 * axes) * dilations[i]
            + along(count, axes + i, 2 * axes) * strides[i]
        )
    planes = x.shape[0] * x.shape[1] // prod(kernel)
    columns = np.moveaxis(x.reshape(planes, prod(places.shape)), 0, 1)
    totals = scattered(filled(like(x, 0), (prod(padded), planes)), places.reshape(-1), 1, columns, "add")
    whole = np.moveaxis(totals, 1, 0).reshape(x.shape[0], -1, *padded)
    return whole[(..., *(slice(pads[i], pads[i] + size) for i, size in enumerate(sizes)))]
