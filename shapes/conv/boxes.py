"""Cuts a result into boxes of images x rows x columns x filters, and those into slices, one for each task."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from shapes.axes import Split, imbalance
from shapes.integers import ceil_div, even_chunk, round_up
from shapes.sharing import BLOCKING_CORES, best_slicing
from shapes.view import Shape, View


@dataclass(frozen=True)
class Boxes:
    """Slices vary fastest, and then filters, so that a worker's next task usually reads the same input."""

    images: Split
    rows: Split
    columns: Split
    filters: Split
    slices: int = 1
    sliced_axis: int = 0
    """0 for images, 1 for rows, 2 for columns. The axes before it have one unit in a box."""
    slice_unit: int = 1
    """Slices start at multiples of this."""

    @property
    def pixels(self) -> int:
        return self.images.chunk * self.rows.chunk * self.columns.chunk

    @property
    def places(self) -> int:
        return self.images.parts * self.rows.parts * self.columns.parts

    @property
    def count(self) -> int:
        return self.places * self.filters.parts * self.slices

    def __str__(self) -> str:
        pixels = f"{self.images.chunk} x {self.rows.chunk} x {self.columns.chunk} pixels"
        sliced = f", {self.slices} to a box" if self.slices > 1 else ""
        return f"{self.count} tasks{sliced} of {pixels} and {self.filters.chunk} filters"


def _pixel_chunks(shape: Shape, most_pixels: int, unit: int) -> Iterator[Shape]:
    images, height, width = shape
    seen = set()
    for share in (1.0, 0.8, 0.6, 0.45, 0.3, 0.15):
        budget = max(int(min(most_pixels, prod(shape)) * share), unit * unit)
        # Whole rows if a few fit; else a flat box, which reads less halo than a single row.
        for columns in {even_chunk(width, budget // lines, unit) for lines in (unit, max(4, unit))}:
            columns = min(columns, width)
            rows = min(even_chunk(height, budget // columns, unit), height)
            chunks = even_chunk(images, budget // (rows * columns)), rows, columns
            if chunks not in seen:
                seen.add(chunks)
                yield chunks


def best_boxes(
    shape: Shape,
    most_pixels: int,
    most_filters: int,
    filter_unit: int,
    cycles: Callable[[Boxes], float],
    pixel_unit: int = 1,
) -> tuple[Boxes, float]:
    """The boxes for a result of this NCHW shape that keep the busiest core least busy, and their cycles."""
    images, filters, height, width = shape
    candidates: list[tuple[float, int, Boxes, float]] = []
    for chunks in _pixel_chunks((images, height, width), most_pixels, pixel_unit):
        splits = [Split(size, chunk) for size, chunk in zip((images, height, width), chunks, strict=True)]
        fewest = ceil_div(filters, max(most_filters, filter_unit))
        for parts in sorted({fewest, round_up(fewest, BLOCKING_CORES)}):
            chunk = even_chunk(filters, ceil_div(filters, parts) + filter_unit - 1, filter_unit)
            boxes = Boxes(splits[0], splits[1], splits[2], Split(filters, chunk))
            total = cycles(boxes)
            candidates.append((total * imbalance([*splits, boxes.filters]), len(candidates), boxes, total))
    return min(candidates)[2:]


def sliced(
    choices: Sequence[Boxes], cores: int, cycles: float, x: View, weight_bytes: int, unit: int = 1
) -> Boxes:
    """The one of the choices, with its slices, that these cores finish first.

    `weight_bytes` are those of one filter, or 0 if each filter reads only its own channels of x.
    """
    candidates: list[tuple[float, int, Boxes]] = []
    for boxes in choices:
        units = boxes.images.chunk, ceil_div(boxes.rows.chunk, unit), ceil_div(boxes.columns.chunk, unit)
        axis = next((axis for axis, count in enumerate(units) if count > 1), 0)
        time, slices = best_slicing(
            cores,
            cycles,
            boxes.count,
            units[axis],
            shared_bytes=weight_bytes * boxes.filters.chunk,
            own_bytes=x.size * x.item_bytes / (boxes.places if weight_bytes else boxes.count),
        )
        cut = replace(boxes, slices=slices, sliced_axis=axis, slice_unit=unit if axis else 1)
        candidates.append((time, len(candidates), cut))
    return min(candidates)[2]
