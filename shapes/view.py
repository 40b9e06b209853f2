"""A strided array without its data: what the planners take in and pass around."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from operator import mul

from shapes.dtypes import ITEM_BYTES
from shapes.integers import (
    ceil_div,
)
from shapes.symbolic.size import all_fixed
from shapes.target import BLOCK

Shape = tuple[int, ...]


def contiguous_strides(shape: Shape) -> Shape:
    return tuple(accumulate(shape[:0:-1], mul, initial=1))[: len(shape)][::-1]


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def storage_shape(shape: Shape) -> Shape:
    """The NCHW16c shape that stores a logical one, which has any number of axes after its channels."""
    images, channels, *pixels = shape
    return images, ceil_div(channels, BLOCK), *pixels, BLOCK


@dataclass(frozen=True)
class View:
    """Strides count elements. In a blocked view the channel stride leads from one block to the next."""

    shape: Shape
    strides: Shape
    dtype: str
    blocked: bool = False
    constant: bool = False
    """The data is the same in every call, so what is derived from it can be kept."""
    buffer: int = 0
    offset_bytes: int = 0

    @classmethod
    def dense(cls, shape: Shape, dtype: str = "float32", *, blocked: bool = False) -> "View":
        strides = contiguous_strides(storage_shape(shape))[:-1] if blocked else contiguous_strides(shape)
        return cls(shape, strides, dtype, blocked)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def is_contiguous(self) -> bool:
        dense = contiguous_strides(self.shape)
        moves = zip(self.shape, self.strides, dense, strict=True)
        return not self.blocked and all(size == 1 or ours == theirs for size, ours, theirs in moves)

    def placed(self, buffer: int, offset_bytes: int = 0) -> "View":
        return View(self.shape, self.strides, self.dtype, self.blocked, self.constant, buffer, offset_bytes)

    def fixed(self) -> "View":
        """With its sizes and strides as plain numbers, which they must then always be."""
        return replace(self, shape=all_fixed(self.shape), strides=all_fixed(self.strides))

    def storage(self) -> "View":
        """The plain view of all that is stored, spare lanes included."""
        if not self.blocked:
            return self
        return replace(self, shape=storage_shape(self.shape), strides=(*self.strides, 1), blocked=False)

    def extent_bytes(self) -> tuple[int, int]:
        """The half-open range of bytes that holds the elements, from the first element."""
        stored = self.storage()
        if not stored.size:
            return 0, 0
        reaches = [(size - 1) * stride for size, stride in zip(stored.shape, stored.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return low * self.item_bytes, (high + 1) * self.item_bytes

    def restrided(self, shape: Shape, strides: Shape, skip: int = 0) -> "View":
        """Another plain view of the same buffer, starting `skip` elements on."""
        offset_bytes = self.offset_bytes + skip * self.item_bytes
        return View(shape, strides, self.dtype, False, self.constant, self.buffer, offset_bytes)

    def permuted(self, axes: Iterable[int]) -> "View":
        axes = tuple(axes)
        return self.restrided(tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes))

    def swapped(self) -> "View":
        """With the last two axes exchanged."""
        return self.permuted((*range(self.rank - 2), self.rank - 1, self.rank - 2))

    def with_axis(self, axis: int, count: int = 1) -> "View":
        """With `count` new axes of size 1 before `axis`."""
        shape = self.shape[:axis] + (1,) * count + self.shape[axis:]
        return self.restrided(shape, self.strides[:axis] + (0,) * count + self.strides[axis:])

    def with_rank(self, rank: int) -> "View":
        return self if rank == self.rank else self.with_axis(0, rank - self.rank)

    def broadcast_to(self, shape: Shape) -> "View":
        """The shapes must be known to fit. Axes of size 1 get a stride of 0."""
        own = self.with_rank(len(shape))
        strides = tuple(
            0 if size == 1 else stride for size, stride in zip(own.shape, own.strides, strict=True)
        )
        blocked = own.blocked and own.shape[1] > 1
        return View(shape, strides, own.dtype, blocked, own.constant, own.buffer, own.offset_bytes)

    def without_repeats(self) -> "View":
        """With size 1 along each axis of stride 0, so that a copy expands nothing."""
        sizes = zip(self.shape, self.strides, strict=True)
        return replace(self, shape=tuple(size if stride else min(size, 1) for size, stride in sizes))


def memory_order(view: View) -> list[int]:
    """Its axes, from the outermost in memory. Those that do not move come first."""
    if view.is_contiguous:
        return list(range(view.rank))
    moving = [axis for axis in long_axes(view.shape) if view.strides[axis] != 0]
    still = [axis for axis in range(view.rank) if axis not in moving]
    return still + sorted(moving, key=lambda axis: -abs(view.strides[axis]))
