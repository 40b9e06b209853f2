"""Cuts a result into boxes of images x pixels x filters, and those into slices, one for each task."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from shapes.axes import Split, imbalance
from shapes.integers import (
    ceil_div,
    even_chunk,
    round_up,
    smaller,
)
from shapes.sharing import best_slicing, part_counts
from shapes.target import Target
from shapes.view import Shape, View

MOST_PIXEL_AXES = 4
"""Counting the images."""
_FEW_PARTS = 8


def _fitted(split: Split, size: int, unit: int) -> Split:
    """A few parts were chosen to suit the cores, so their number is kept. Many were to suit the cache."""
    if split.parts == 1:
        return Split(size, size)
    few = split.parts <= _FEW_PARTS
    chunk = round_up(ceil_div(size, split.parts), unit) if few else even_chunk(size, split.chunk, unit)
    return Split(size, smaller(chunk, size))


@dataclass(frozen=True)
class Boxes:
    """Slices vary fastest, and then filters, so that a worker's next task usually reads the same input."""

    splits: tuple[Split, ...]
    """Of the images, and then of each axis of an image."""
    filters: Split
    slices: int = 1
    sliced_axis: int = 0
    """Its place in `splits`. The axes before it have one unit in a box."""
    slice_unit: int = 1
    """Slices start at multiples of this."""

    @property
    def chunks(self) -> Shape:
        return tuple(split.chunk for split in self.splits)

    @property
    def pixels(self) -> int:
        return prod(self.chunks)

    @property
    def places(self) -> int:
        """The number of boxes, of one chunk of the filters."""
        return prod(split.parts for split in self.splits)

    @property
    def count(self) -> int:
        return self.places * self.filters.parts * self.slices

    def fitted(self, shape: Shape, units: Shape = ()) -> "Boxes":
        """For a result that is no larger. `units` are those of the last axes' chunks."""
        images, _, *pixels = shape
        units = (1,) * (len(self.splits) - len(units)) + units
        return replace(self, splits=tuple(map(_fitted, self.splits, (images, *pixels), units)))

    def __str__(self) -> str:
        pixels = " x ".join(map(str, self.chunks))
        sliced = f", {self.slices} to a box" if self.slices > 1 else ""
        return f"{self.count} tasks{sliced} of {pixels} pixels and {self.filters.chunk} filters"


def _pixel_chunks(shape: Shape, most_pixels: int, unit: int) -> Iterator[Shape]:
    images, *outer, width = shape
    seen = set()
    for share in (1.0, 0.8, 0.6, 0.45, 0.3, 0.15):
        budget = max(int(min(most_pixels, prod(shape)) * share), unit * unit)
        # Whole rows if a few fit; else a flat box, which reads less halo than a single row.
        for columns in {even_chunk(width, budget // lines, unit) for lines in (unit, max(4, unit))}:
            chunks: Shape = (min(columns, width),)
            for size in reversed(outer):
                chunks = min(even_chunk(size, budget // prod(chunks), unit), size), *chunks
            chunks = even_chunk(images, budget // prod(chunks)), *chunks
            if chunks not in seen:
                seen.add(chunks)
                yield chunks


def best_boxes(
    shape: Shape,
    cycles: Callable[[Boxes], float],
    *,
    most_pixels: int,
    most_filters: int,
    filter_unit: int,
    pixel_unit: int = 1,
) -> tuple[Boxes, float]:
    """The boxes for a result of this shape that keep the busiest core least busy, and their cycles."""
    images, filters, *pixels = shape
    candidates: list[tuple[float, int, Boxes, float]] = []
    for chunks in _pixel_chunks((images, *pixels), most_pixels, pixel_unit):
        splits = tuple(map(Split, (images, *pixels), chunks))
        fewest = ceil_div(filters, max(most_filters, filter_unit))
        for parts in part_counts(fewest):
            chunk = even_chunk(filters, ceil_div(filters, parts) + filter_unit - 1, filter_unit)
            boxes = Boxes(splits, Split(filters, chunk))
            total = cycles(boxes)
            candidates.append((total * imbalance([*splits, boxes.filters]), len(candidates), boxes, total))
    return min(candidates)[2:]


def sliced(
    choices: Sequence[Boxes], target: Target, cycles: float, *, x: View, weight_bytes: int = 0, unit: int = 1
) -> Boxes:
    """The one of the choices, with its slices, that the target's cores finish first.

    `weight_bytes` are those of one filter, or 0 if each filter reads only its own channels of x.
    """
    candidates: list[tuple[float, int, Boxes]] = []
    for boxes in choices:
        units = boxes.chunks[0], *(ceil_div(chunk, unit) for chunk in boxes.chunks[1:])
        axis = next((axis for axis, count in enumerate(units) if count > 1), 0)
        time, slices = best_slicing(
            target,
            cycles,
            boxes.count,
            units[axis],
            shared_bytes=weight_bytes * boxes.filters.chunk,
            own_bytes=x.size * x.item_bytes / (boxes.places if weight_bytes else boxes.count),
        )
        cut = replace(boxes, slices=slices, sliced_axis=axis, slice_unit=unit if axis else 1)
        candidates.append((time, len(candidates), cut))
    return min(candidates)[2]
