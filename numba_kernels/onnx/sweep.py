"""Plans a model for the whole range of its open sizes, so that none of them will compile anything."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations, count
from math import prod
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from numba_kernels.onnx.model import Model
from numba_kernels.ops.targets import current_target, using

_EVERY_SIZE_UP_TO = 72
_LONGEST_AXIS = 2**24
_MOST_INPUT_ELEMENTS = 2**26
_MIXED_POINTS = {2: 1000, 16: 40, 128: 40}
"""For each count of cores, since a build may have fewer than the machines that run its result. More cores
only slice tasks, which seldom needs another kernel."""
Sizes = dict[Hashable, int]


class Direction(NamedTuple):
    """Axes that can grow together, as a cache and its mask must, by multiples of `unit`."""

    axes: frozenset[Hashable]
    unit: int


def _ladder() -> Iterator[int]:
    """Every small size. Then a few in each class of sizes, with different remainders."""
    yield from range(_EVERY_SIZE_UP_TO + 1)
    for rung in count(25):
        if (size := round(2 ** (rung / 4))) > _LONGEST_AXIS:
            return
        yield from (size, size + 1 + rung % 15)


class _Sweep:
    def __init__(self, model: Model, feed: Mapping[str, np.ndarray]) -> None:
        self._model, self._feed = model, feed
        self._axes: dict[str, list[Hashable]] = {
            port.name: [
                None
                if isinstance(size, int)
                else size
                if isinstance(size, str) and size != "?"
                else (port.name, i)
                for i, size in enumerate(port.shape or [None] * feed[port.name].ndim)
            ]
            for port in model.inputs
        }
        self.base: Sizes = {
            axis: size
            for name, axes in self._axes.items()
            for axis, size in zip(axes, feed[name].shape, strict=True)
            if axis is not None
        }

    def tries(self, sizes: Sizes) -> bool:
        """Whether the model takes these sizes. If so it is now planned for them."""
        shapes = {
            name: [sizes.get(axis, own) for axis, own in zip(axes, self._feed[name].shape, strict=True)]
            for name, axes in self._axes.items()
        }
        if min(sizes.values(), default=0) < 0 or sum(map(prod, shapes.values())) > _MOST_INPUT_ELEMENTS:
            return False
        # An input that keeps its shape keeps its values too, since they may decide other shapes.
        feed = {
            name: own if list(own.shape) == shapes[name] else np.zeros(shapes[name], own.dtype)
            for name, own in self._feed.items()
        }
        try:
            self._model._prepare(feed)
        except (ValueError, IndexError, NotImplementedError):
            return False
        return True

    def moved(self, sizes: Sizes, direction: Direction, to: int) -> Sizes:
        """With the shortest of its axes as near to that size as its unit allows."""
        change = (to - min(self.base[axis] for axis in direction.axes)) // direction.unit * direction.unit
        return {axis: size + change * (axis in direction.axes) for axis, size in sizes.items()}

    def directions(self) -> list[Direction]:
        """The model alone knows which axes are tied, so it is asked: of each, of equal ones, and of pairs."""
        equal = {frozenset(a for a, n in self.base.items() if n == size) for size in self.base.values()}
        groups = sorted(
            equal | {frozenset([axis]) for axis in self.base}, key=lambda own: (len(own), str(own))
        )
        found: list[Direction] = []
        for axes in (*groups, *(a | b for a, b in combinations(sorted(equal, key=str), 2))):
            if not any(known.axes <= axes for known in found):
                grown = ({a: n + unit * (a in axes) for a, n in self.base.items()} for unit in (1, 32))
                units = (unit for unit, sizes in zip((1, 32), grown, strict=True) if self.tries(sizes))
                found += [Direction(axes, unit)] if (unit := next(units, 0)) else []
        return found

    def along(self, direction: Direction) -> list[int]:
        """The sizes that worked. The first one past them is taken for the model's limit."""
        start, worked = min(self.base[axis] for axis in direction.axes), []
        for size in _ladder():
            if self.tries(self.moved(self.base, direction, size)):
                worked.append(size)
            elif size > start:
                break
        return worked


def prepare_every_size(model: Model, feed: Mapping[str, np.ndarray]) -> None:
    """Along each direction from the sizes of `feed`, and then at seeded points that move them all."""
    sweep, rng = _Sweep(model, feed), np.random.default_rng(0)
    directions = tqdm(sweep.directions(), "sweeping each axis", leave=False, delay=0.2)
    ranges = {direction: sizes for direction in directions if (sizes := sweep.along(direction))}
    for cores, points in _MIXED_POINTS.items():
        with using(replace(current_target(), cores=cores)):
            sweep.tries(sweep.base)
            for _ in tqdm(range(points * bool(ranges)), "sweeping all axes", leave=False, delay=0.2):
                point = sweep.base
                for direction, sizes in ranges.items():
                    # Small sizes differ most in their kernels.
                    point = sweep.moved(point, direction, sizes[int(len(sizes) * rng.random() ** 3)])
                sweep.tries(point)
