"""Cuts a result into boxes of images x rows x columns x filters, one for each task."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod

from shapes.axes import Split, imbalance
from shapes.integers import ceil_div, even_chunk
from shapes.view import Shape


@dataclass(frozen=True)
class Boxes:
    """Filters vary fastest, so that a worker's next task usually reads the same input."""

    images: Split
    rows: Split
    columns: Split
    filters: Split

    @property
    def pixels(self) -> int:
        return self.images.chunk * self.rows.chunk * self.columns.chunk

    @property
    def places(self) -> int:
        return self.images.parts * self.rows.parts * self.columns.parts

    @property
    def count(self) -> int:
        return self.places * self.filters.parts

    def __str__(self) -> str:
        pixels = f"{self.images.chunk} x {self.rows.chunk} x {self.columns.chunk} pixels"
        return f"{self.count} tasks of {pixels} and {self.filters.chunk} filters"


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
    cores: int,
    cycles: Callable[[Boxes], float],
    pixel_unit: int = 1,
) -> tuple[Boxes, float]:
    """The boxes for a result of this NCHW shape that keep the busiest core least busy, and their cycles."""
    images, filters, height, width = shape
    candidates: list[tuple[float, int, Boxes, float]] = []
    for chunks in _pixel_chunks((images, height, width), most_pixels, pixel_unit):
        splits = [Split(size, chunk) for size, chunk in zip((images, height, width), chunks, strict=True)]
        fewest = ceil_div(filters, max(most_filters, filter_unit))
        for parts in sorted({fewest, ceil_div(fewest, cores) * cores}):
            chunk = even_chunk(filters, ceil_div(filters, parts) + filter_unit - 1, filter_unit)
            boxes = Boxes(splits[0], splits[1], splits[2], Split(filters, chunk))
            total = cycles(boxes)
            candidates.append(
                (total * imbalance([*splits, boxes.filters], cores), len(candidates), boxes, total)
            )
    return min(candidates)[2:]
