"""Gives a filter's axes their parts to play, and cuts them into boxes whose slabs stay in the cache."""

from dataclasses import dataclass, replace
from math import prod

from shapes.axes import CopyAxis, merged
from shapes.filter.job import SHARING_ROWS
from shapes.filter.sweeps import Chain, Reach
from shapes.integers import ceil_div, round_up, typical
from shapes.symbolic.size import fixed
from shapes.target import Target
from shapes.view import Shape, View

_MOST_DEPTH = 31
_SHORT_ROW, _LONG_ROW, _SHORTEST_CUT_ROW, _LONGEST_ROW = 16, 64, 256, 8192
_BLOCK_BYTES = 2**14
"""A step should get this much at a time, to repay its start."""
_MOST_SLABS = 64


@dataclass(frozen=True)
class FilterAxis:
    strides: CopyAxis
    most: int
    """The largest size of its class."""
    reach: Reach | None = None

    @property
    def halo(self) -> int:
        return self.reach.taps - 1 if self.reach else 0


_NO_AXIS = FilterAxis(CopyAxis(), 1)


def _by_memory(x: View, out: View, chain: Chain) -> list[FilterAxis]:
    """In the result's order, with neighbours that no window moves along merged."""
    reaches = {reach.axis: reach for sweep in chain for reach in sweep.reaches}
    strides, axes, plain = CopyAxis.over(x.shape, x=x, out=out), list[FilterAxis](), list[CopyAxis]()
    order = range(x.rank) if out.is_contiguous else sorted(range(x.rank), key=lambda i: -abs(out.strides[i]))
    for axis in (*order, None):
        if axis is not None and axis not in reaches:
            plain.append(strides[axis])
            continue
        axes += [FilterAxis(own, typical(own.size)) for own in merged(plain)]
        axes += [] if axis is None else [FilterAxis(strides[axis], typical(x.shape[axis]), reaches[axis])]
        plain = []
    return axes


def arranged(x: View, out: View, chain: Chain) -> list[FilterAxis]:
    """The rolling axis, the others, the lanes' axis and its depth."""
    axes = _by_memory(x, out, chain) or [_NO_AXIS]
    has_depth = len(axes) > 1 and not axes[-1].reach and axes[-1].most <= _MOST_DEPTH
    last, depth = len(axes) - 1 - has_depth, axes[-1].most if has_depth else 1
    longest = max(reversed(range(len(axes))), key=lambda i: min(axes[i].most, _LONG_ROW))
    if axes[last].most * depth < _SHORT_ROW and axes[longest].most >= 2 * axes[last].most * depth:
        last, has_depth = longest, False
    depth_axis, lanes = axes.pop() if has_depth else _NO_AXIS, axes.pop(last)
    depth_axis = replace(depth_axis, most=fixed(depth_axis.strides.size))
    if not axes:
        return [_NO_AXIS, lanes, depth_axis]
    # The rolling axis has its halo for nothing. It orders the taps, so all but thin arrays choose alike.
    rolling = max(
        range(len(axes)), key=lambda i: (min(axes[i].halo, axes[i].most), min(axes[i].most, _SHORT_ROW))
    )
    return [axes.pop(rolling), *axes, lanes, depth_axis]


def with_slabs(axes: list[FilterAxis], item_bytes: int, held_slabs: int, target: Target) -> Shape:
    """The most of each axis that a step takes, when `held_slabs` slabs should fit in L2."""
    rolling, lanes = 0, len(axes) - 2
    chunks, depth = [axis.most for axis in axes], axes[-1].most
    chunks[lanes] = min(chunks[lanes], max(_LONGEST_ROW // depth, 4 * axes[lanes].halo))

    def slab_bytes() -> int:
        staged = (chunk + axis.halo * (chunk < axis.most) for chunk, axis in zip(chunks, axes, strict=True))
        return prod(list(staged)[1:]) * item_bytes

    def slack(i: int) -> float:
        """How many times it could be halved, and not be mostly halo."""
        least = max(4 * axes[i].halo, _SHORTEST_CUT_ROW // depth if i == lanes else SHARING_ROWS)
        return chunks[i] / least

    for i in range(1, lanes):
        while not axes[i].reach and chunks[i] > 1 and slab_bytes() * SHARING_ROWS > 2 * _BLOCK_BYTES:
            chunks[i] = ceil_div(chunks[i], 2)
    while slab_bytes() * held_slabs > target.l2_bytes // 2:
        if slack(widest := max(range(1, lanes + 1), key=slack)) < 2:
            break
        chunks[widest] = ceil_div(chunks[widest], 2)
    # Strides that cross the lanes are copied in squares of 8.
    is_crossed = 1 in (abs(axes[rolling].strides.x), abs(axes[rolling].strides.out))
    slabs = round_up(max(_BLOCK_BYTES // slab_bytes(), 16 * is_crossed, 1), SHARING_ROWS)
    chunks[rolling] = min(slabs, _MOST_SLABS, axes[rolling].most)
    return tuple(chunks)


def renumbered(axes: list[FilterAxis], chain: Chain) -> Chain:
    """With each reach naming its axis by its place in `axes`."""
    places = {axis.reach.axis: place for place, axis in enumerate(axes) if axis.reach}
    return tuple(
        sweep._replace(reaches=tuple(reach._replace(axis=places[reach.axis]) for reach in sweep.reaches))
        for sweep in chain
    )
