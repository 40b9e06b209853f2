"""Operators that move data."""

from math import inf, prod
from typing import Any, Literal

import numpy as np

from numba_kernels.graph.numpy.movement import padded_positions
from numba_kernels.onnx.converters.constants import filled
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import (
    Tensor,
    apply,
    cast,
    check_table_length,
    integers,
    is_known,
    like,
    node_label,
    traced_if_large,
)
from numba_kernels.ops import movement
from shapes import ShapeError
from shapes.broadcast import broadcast, read_shape
from shapes.errors import MAX_BYTES, check_size
from shapes.integers import ceil_div
from shapes.options import axis_index, axis_indices


def _given(as_input: Tensor, as_attribute: Any) -> list[int] | None:
    """Newer opsets take as an input what older ones took as an attribute."""
    value = as_attribute if as_input is None else as_input
    return None if value is None else integers(value)


def distinct_axes(op: str, axes: list[int], x: Tensor) -> tuple[int, ...]:
    """Naming an axis twice means the same as naming it once."""
    return axis_indices(op, sorted({axis_index(op, axis, x.shape) for axis in axes}), x.shape)


@converts("Identity")
def identity(x: Tensor, /) -> Tensor:
    return x


@converts("Reshape", fixed=(1,))
def reshape(x: Tensor, shape: Tensor, /, *, allowzero: Literal[0, 1] = 0) -> Tensor:
    if not allowzero and 0 in integers(shape)[x.ndim :]:
        raise ShapeError(f"a 0 in {integers(shape)} copies an axis that shape {x.shape} lacks.")
    sizes = [size or (0 if allowzero else x.shape[axis]) for axis, size in enumerate(integers(shape))]
    return movement.reshape(x, sizes)


@converts("Flatten")
def flatten(x: Tensor, /, *, axis: int = 1) -> Tensor:
    if not -x.ndim <= axis <= x.ndim:
        raise ShapeError(f"axis {axis} is out of range for shape {x.shape}.")
    return movement.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@converts("Squeeze", fixed=(1,))
def squeeze(x: Tensor, axes_input: Tensor = None, /, *, axes: Any = None) -> Tensor:
    given = _given(axes_input, axes)
    return movement.squeeze(x, given and distinct_axes("Squeeze", given, x))


@converts("Unsqueeze", fixed=(1,))
def unsqueeze(x: Tensor, axes_input: Tensor = None, /, *, axes: Any = None) -> Tensor:
    given, sizes = _given(axes_input, axes), iter(x.shape)
    if given is None:
        raise ValueError("it names no axes.")
    rank = x.ndim + len(given)
    new = axis_indices("Unsqueeze", given, (1,) * rank)
    return movement.reshape(x, [1 if axis in new else next(sizes) for axis in range(rank)])


@converts("Transpose")
def transpose(x: Tensor, /, *, perm: Any = None) -> Tensor:
    return movement.transpose(x, perm)


@converts("Expand", fixed=(1,))
def expand(x: Tensor, shape: Tensor, /) -> Tensor:
    return filled(x, broadcast("Expand", x.shape, read_shape("Expand", integers(shape))))


@converts("Tile", fixed=(1,))
def tile(x: Tensor, repeats: Tensor, /) -> Tensor:
    pairs = list(zip(read_shape("Tile", integers(repeats)), x.shape, strict=True))
    spaced = movement.reshape(x, [size for _, own in pairs for size in (1, own)])
    repeated = filled(spaced, tuple(size for pair in pairs for size in pair))
    return movement.reshape(repeated, [count * size for count, size in pairs])


@converts("Concat")
def concatenate(*parts: Tensor, axis: int) -> Tensor:
    first, *others = parts
    return movement.concatenate(
        [traced_if_large(first, (sum(prod(part.shape) for part in parts),)), *others], axis
    )


@converts("Split", outputs=inf, fixed=(1,))
def split(
    x: Tensor,
    sizes_input: Tensor = None,
    /,
    *,
    axis: int = 0,
    split: Any = None,
    num_outputs: int = 0,
    outputs: int,
) -> Any:
    sizes = _given(sizes_input, split)
    if not sizes:
        if num_outputs not in (0, outputs):
            raise ValueError(f"it has {outputs} outputs, but num_outputs={num_outputs}.")
        count, length = outputs, x.shape[axis_index("Split", axis, x.shape)]
        chunk = ceil_div(length, count)
        sizes = [min(chunk, max(length - chunk * i, 0)) for i in range(count)]
    if len(sizes) != outputs:
        raise ShapeError(f"it has {outputs} outputs, but the sizes {sizes}.")
    return movement.split(x, axis=axis, sizes=sizes)


def _clamped(start: int, end: int, step: int, size: int) -> slice:
    """Unlike Python, ONNX starts a backward slice at 0 rather than before it."""
    # Exporters write the least int64 for "before the start". Adding a symbolic size to that would fix it.
    start, end = (-1 if n < -MAX_BYTES else n + size if n < 0 else n for n in (start, end))
    if step > 0:
        return slice(max(start, 0), max(end, 0), step)
    return slice(max(start, 0), end if end >= 0 else None, step)


@converts("Slice", since=10, fixed=(1, 2, 3, 4))
def take_slice(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor = None, steps: Tensor = None, /
) -> Tensor:
    index, count = [slice(None)] * x.ndim, len(integers(starts))
    chosen = axis_indices("Slice", integers(axes) or list(range(count)), x.shape)
    for axis, *bounds in zip(
        chosen, integers(starts), integers(ends), integers(steps) or [1] * count, strict=True
    ):
        index[axis] = _clamped(bounds[0], bounds[1], bounds[2], x.shape[axis])
    return x[tuple(index)]


@converts("Slice")
def slice_by_attributes(x: Tensor, /, *, starts: Any, ends: Any, axes: Any = None) -> Tensor:
    return take_slice(x, starts, ends, axes)


@converts("Gather")
def gather(x: Tensor, indices: Tensor, /, *, axis: int = 0) -> Tensor:
    axis = axis_index("Gather", axis, x.shape)
    size = x.shape[axis]
    if not is_known(indices):
        return apply("gather", x, indices, axis=axis, label=node_label.get())
    if indices.size and not -size <= indices.min().item() <= indices.max().item() < size:
        outside = indices[(indices < -size) | (indices >= size)].tolist()
        raise ValueError(f"index {outside[0]} is out of range for an axis of size {size}.")
    if not indices.ndim:
        return x[(slice(None),) * axis + (indices.item(), ...)]
    x = traced_if_large(x, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    return np.take(x, indices, axis) if is_known(x) else apply("gather", x, indices, axis=axis)


Mode = Literal["constant", "reflect", "edge", "wrap"]


@converts("Pad", since=11, fixed=(1, 3))
def pad(
    x: Tensor, pads: Tensor, value: Tensor = None, axes: Tensor = None, /, *, mode: Mode = "constant"
) -> Tensor:
    amounts = integers(pads)
    chosen = range(x.ndim) if axes is None else axis_indices("Pad", integers(axes), x.shape)
    given = dict(zip(chosen, zip(amounts[: len(chosen)], amounts[len(chosen) :], strict=True), strict=True))
    sides = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    shape = read_shape("Pad", [size + sum(pair) for size, pair in zip(x.shape, sides, strict=True)])
    check_size("Pad", "the result", shape, 8)
    if min(amounts, default=0) < 0:
        x = x[
            tuple(
                slice(max(-a, 0), max(size + min(b, 0), 0))
                for size, (a, b) in zip(x.shape, sides, strict=True)
            )
        ]
    widths = tuple((max(before, 0), max(after, 0)) for before, after in sides)
    if not any(map(any, widths)):
        return x
    if mode == "constant":
        filler = like(x, 0) if value is None or not prod(value.shape) else cast(value, x.dtype)
        padded = apply("pad", traced_if_large(x, shape), filler, pads=widths)
        # A crop of more than x has takes the rest from the padding.
        return padded[tuple(map(slice, shape))] if padded.shape != shape else padded
    for axis, width in enumerate(widths):
        if any(width):
            check_table_length(x.shape[axis] + sum(width))
            x = gather(x, padded_positions(x.shape[axis], *width, mode), axis=axis)
    return x


@converts("Pad")
def pad_by_attributes(x: Tensor, /, *, pads: Any, value: float = 0.0, mode: Mode = "constant") -> Tensor:
    return pad(x, pads, like(x, value), mode=mode)


def _shuffled(x: Tensor, split: list[int], order: tuple[int, ...], shape: list[int]) -> Tensor:
    return movement.reshape(movement.transpose(movement.reshape(x, split), order), shape)


@converts("DepthToSpace")
def depth_to_space(x: Tensor, /, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (images, channels, height, width), block = x.shape, [blocksize] * 2
    own = channels // blocksize**2
    depth, order = (
        ([*block, own], (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ([own, *block], (0, 1, 4, 2, 5, 3))
    )
    return _shuffled(
        x, [images, *depth, height, width], order, [images, own, height * blocksize, width * blocksize]
    )


@converts("SpaceToDepth")
def space_to_depth(x: Tensor, /, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (images, channels), height, width = x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return _shuffled(
        x,
        [images, channels, height, blocksize, width, blocksize],
        order,
        [images, channels * blocksize**2, height, width],
    )
