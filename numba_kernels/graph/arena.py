"""Gives each intermediate buffer a place in one block of memory, which it gives up after its last use."""

from bisect import insort
from collections import defaultdict
from collections.abc import Mapping

from shapes.integers import round_up
from shapes.operands import LINE_BYTES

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
    """The offset of each buffer, and the bytes of the whole block."""
    events = defaultdict(list)
    for buffer, (first, last, size) in lifetimes.items():
        if size:
            events[first, False].append(buffer)
            events[last, True].append(buffer)
    offsets, end = dict.fromkeys(lifetimes, 0), 0
    gaps: list[tuple[int, int]] = []
    for (_, ends), buffers in sorted(events.items()):
        for buffer in buffers:
            size = round_up(lifetimes[buffer][2], LINE_BYTES)
            if ends:
                _release(gaps, offsets[buffer], offsets[buffer] + size)
            else:
                offsets[buffer] = _take(gaps, size, end)
                end = max(end, offsets[buffer] + size)
    return offsets, end
