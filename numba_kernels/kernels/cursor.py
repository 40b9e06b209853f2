"""Walks any number of loop axes, keeping each operand's offset."""

from typing import Any

from numba_kernels.runtime.compiler import helper
from numba_kernels.simd.bridge import on_stack, traced
from shapes.axes import ROLES, Axis, Split
from shapes.errors import MAX_RANK

new_offsets = on_stack(Axis)
new_counters = on_stack("int64", MAX_RANK + 4)


@traced
def move(offsets: Any, axis: Any, turns: Any) -> None:
    for role in ROLES:
        setattr(offsets, role, getattr(offsets, role) + getattr(axis, role) * turns)


@traced
def clear(offsets: Any) -> None:
    for role in ROLES:
        setattr(offsets, role, 0)


@helper
def seek(axes: Any, counters: Any, offsets: Any, position: int) -> None:
    clear(offsets)
    for i in range(len(axes) - 1, -1, -1):
        counters[i] = position % axes[i].size
        position //= axes[i].size
        move(offsets, axes[i], counters[i])


@helper
def advance(axes: Any, counters: Any, offsets: Any) -> None:
    i = len(axes) - 1
    while i >= 0 and counters[i] == axes[i].size - 1:
        move(offsets, axes[i], -counters[i])
        counters[i] = 0
        i -= 1
    if i >= 0:
        counters[i] += 1
        move(offsets, axes[i], 1)


@helper
def part_size(split: Split, part: int) -> int:
    return min(split.chunk, split.size - part * split.chunk)


@helper
def turn_count(axes: Any) -> int:
    count = 1
    for i in range(len(axes)):
        count *= axes[i].size
    return count
