"""Movements as changes of strides, so that a graph can run them without touching the data."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

from shapes import options
from shapes.axes import CopyAxis, Span, merged
from shapes.symbolic.size import fixed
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


def whole(shape: Shape) -> tuple[Span, ...]:
    return tuple(Span(0, size) for size in shape)


def sliced(view: View, spans: tuple[Span, ...]) -> View | None:
    """None for channels of a blocked view that do not start on a block, or would have live spare lanes."""
    starts = [span.start if span.count else 0 for span in spans]
    if view.blocked:
        channels = spans[1]
        if channels.start % BLOCK or (channels.stop % BLOCK and channels.stop != view.shape[1]):
            return None
        starts[1] //= BLOCK
    strides = tuple(
        stride * span.step if span.step != 1 and span.count > 1 else stride
        for stride, span in zip(view.strides, spans, strict=True)
    )
    skip = sum(start * stride for start, stride in zip(starts, view.strides, strict=True))
    return replace(view.restrided(tuple(span.count for span in spans), strides, skip), blocked=view.blocked)


def piece_spans(shape: Shape, axis: int, sizes: Shape) -> list[tuple[Span, ...]]:
    spans, starts = whole(shape), accumulate(sizes, initial=0)
    return [(*spans[:axis], Span(next(starts), size), *spans[axis + 1 :]) for size in sizes]


def _span_of(size: int, item: slice) -> Span:
    """What `range(size)[item]` holds."""
    start, stop, step = (
        None
        if part is None
        else options.integer(
            "indexing", "a bound or step of a slice", int(part) if type(part) is bool else part
        )
        for part in (item.start, item.stop, item.step)
    )
    if not (step := 1 if step is None else fixed(step)):
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def within(bound: int | None, absent: int) -> int:
        return absent if bound is None else max(bound + size, low) if bound < 0 else min(high, bound)

    first, last = (low, high) if step > 0 else (high, low)
    return Span.between(within(start, first), within(stop, last), step)


def read_index(shape: Shape, index: Any) -> tuple[tuple[Span, ...], Shape]:
    """NumPy's basic indexing, as a span for each axis and the shape to give the selection."""
    items = list(index) if isinstance(index, tuple) else [index]
    used = sum(item is not None and item is not ... for item in items)
    ellipses = [i for i, item in enumerate(items) if item is ...]
    if used > len(shape) or len(ellipses) > 1:
        raise IndexError(f"index {index!r} has too many parts for shape {shape}.")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (len(shape) - used)
    spans: list[Span] = []
    result = []
    for item in items:
        if item is None:
            result.append(1)
        elif isinstance(item, slice):
            spans.append(_span_of(shape[len(spans)], item))
            result.append(spans[-1].count)
        else:
            size = shape[len(spans)]
            position = options.integer("indexing", "an index that is not a slice, None or ...", item)
            if not -size <= position < size:
                raise IndexError(f"index {position} is out of range for axis {len(spans)} of shape {shape}.")
            spans.append(Span(position + size if position < 0 else position, 1))
    return tuple(spans), tuple(result)
