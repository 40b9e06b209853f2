"""Movements as changes of strides, so that a graph can run them without touching the data."""

from dataclasses import replace
from math import prod
from typing import Any

from shapes import options
from shapes.axes import CopyAxis, merged
from shapes.target import BLOCK
from shapes.view import Shape, View


def reshaped(view: View, shape: Shape) -> View | None:
    """None if the elements would have to be copied."""
    if not view.size:
        return view.restrided(shape, (0,) * len(shape))
    runs = merged(CopyAxis(size, x=stride) for size, stride in zip(view.shape, view.strides, strict=True))
    strides: list[int] = []
    left, stride = 1, 0
    for size in reversed(shape):
        if left == 1 and size > 1:
            run = runs.pop()
            left, stride = run.size, run.x
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return view.restrided(shape, tuple(reversed(strides)))


def sliced(view: View, ranges: tuple[range, ...]) -> View | None:
    """None for channels of a blocked view that do not start on a block, or would have live spare lanes."""
    shape = tuple(map(len, ranges))
    starts = [part.start if part else 0 for part in ranges]
    if view.blocked:
        channels = ranges[1]
        if channels.start % BLOCK or (channels.stop % BLOCK and channels.stop != view.shape[1]):
            return None
        starts[1] //= BLOCK
    strides = tuple(
        stride * part.step if len(part) > 1 else stride
        for stride, part in zip(view.strides, ranges, strict=True)
    )
    skip = sum(start * stride for start, stride in zip(starts, view.strides, strict=True))
    return replace(view.restrided(shape, strides, skip), blocked=view.blocked)


def piece_ranges(shape: Shape, axis: int, sizes: Shape) -> list[tuple[range, ...]]:
    pieces, start = [], 0
    for size in sizes:
        pieces.append(
            tuple(range(start, start + size) if i == axis else range(n) for i, n in enumerate(shape))
        )
        start += size
    return pieces


def read_index(shape: Shape, index: Any) -> tuple[tuple[range, ...], Shape]:
    """NumPy's basic indexing, as a range for each axis and the shape to give the selection."""
    items = list(index) if isinstance(index, tuple) else [index]
    used = sum(item is not None and item is not ... for item in items)
    ellipses = [i for i, item in enumerate(items) if item is ...]
    if used > len(shape) or len(ellipses) > 1:
        raise IndexError(f"index {index!r} has too many parts for shape {shape}.")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (len(shape) - used)
    ranges: list[range] = []
    result = []
    for item in items:
        if item is None:
            result.append(1)
        elif isinstance(item, slice):
            ranges.append(range(shape[len(ranges)])[item])
            result.append(len(ranges[-1]))
        else:
            size = shape[len(ranges)]
            position = options.integer("indexing", "an index that is not a slice, None or ...", item)
            if not -size <= position < size:
                raise IndexError(f"index {position} is out of range for axis {len(ranges)} of shape {shape}.")
            ranges.append(range(position % size, position % size + 1))
    assert prod(result) == prod(map(len, ranges))
    return tuple(ranges), tuple(result)
