"""Gives each intermediate buffer a place in one block of memory, which it gives up after its last use."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce

from shapes.integers import larger, round_up
from shapes.operands import LINE_BYTES
from shapes.symbolic.size import present

Lifetime = tuple[int, int, int]
"""The first and last call that use a buffer, and its bytes."""


def _take(gaps: list[tuple[int, int]], size: int, end: int) -> int:
    """The tightest gap that fits; failing that the end, starting in a gap that touches it."""
    fitting = [gap for gap in gaps if gap[1] - gap[0] >= size] or [gap for gap in gaps if gap[1] == end]
    if not fitting:
        return end
    start, stop = min(fitting, key=lambda gap: gap[1] - gap[0])
    gaps.remove((start, stop))
    if start + size < stop:
        insort(gaps, (start + size, stop))
    return start


def _release(gaps: list[tuple[int, int]], start: int, stop: int) -> None:
    for gap in [gap for gap in gaps if gap[1] == start or gap[0] == stop]:
        gaps.remove(gap)
        start, stop = min(start, gap[0]), max(stop, gap[1])
    insort(gaps, (start, stop))


def lay_out(lifetimes: Mapping[int, Lifetime]) -> tuple[dict[int, int], int]:
    """The offset of each buffer, and the bytes of the whole block.

    The present sizes decide their order. For any sizes, each then starts where those below it end.
    """
    events, sizes = defaultdict(list), {}
    for buffer, (first, last, size) in lifetimes.items():
        sizes[buffer] = round_up(size, LINE_BYTES)
        events[first, False].append(buffer)
        events[last, True].append(buffer)
    starts: dict[int, int] = {}
    gaps: list[tuple[int, int]] = []
    neighbours: dict[int, list[int]] = {}
    live, end = set[int](), 0
    for (_, ends), buffers in sorted(events.items()):
        for buffer in buffers:
            size = max(present(sizes[buffer]), LINE_BYTES)
            if ends:
                _release(gaps, starts[buffer], starts[buffer] + size)
                live.remove(buffer)
                continue
            starts[buffer], neighbours[buffer] = _take(gaps, size, end), sorted(live)
            end = max(end, starts[buffer] + size)
            for other in live:
                neighbours[other].append(buffer)
            live.add(buffer)
    offsets, tops = {}, dict[int, int]()
    for buffer in sorted(starts, key=starts.__getitem__):
        offsets[buffer] = _largest(tops[other] for other in neighbours[buffer] if other in tops)
        tops[buffer] = offsets[buffer] + sizes[buffer]
    return offsets, _largest(tops.values())


def _largest(numbers: Iterable[int]) -> int:
    return reduce(larger, {id(number): number for number in numbers}.values(), 0)
