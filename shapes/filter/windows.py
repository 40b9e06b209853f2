"""The steps that make one sweep: a stencil, running totals, or a product of spectra."""

import struct
from dataclasses import replace
from itertools import product
from math import cos, log2, pi, sin
from typing import Any

from shapes.filter.job import (
    IF_SUSPECT,
    IF_TRUSTED,
    IN_STAGE,
    SHARING_ROWS,
    Comb,
    Finish,
    Fourier,
    Running,
    Stencil,
    Taps,
)
from shapes.filter.stage import Buffer, Halos, Stage, extras_of
from shapes.filter.sweeps import Reach, Sweep
from shapes.integers import round_up
from shapes.plan import spec
from shapes.view import contiguous_strides

RUN_WORDS = 3
FOURIER_VECTORS = 4
_MOST_DIRECT_TAPS = 8
_RADIX, _MOST_LEVELS = 4, 3
# In multiply-adds, for one element: a level of a transform, and the copies around both.
_BUTTERFLY, _FOURIER_COPIES = 2.5, 30
_LONGEST_TRANSFORM = 2**14


def runs(sweep: Sweep) -> bool:
    """Whether its cost can be made not to grow with its window."""
    return sweep.weights is None and sweep.taps > _MOST_DIRECT_TAPS


def fourier_cost(sweep: Sweep, height: int, size: int) -> tuple[float, int]:
    """Multiply-adds for one output, and the length, of a transform along an axis of `height` taps."""
    choices = [(float("inf"), 0)]
    for length in (2**power for power in range(height.bit_length(), height.bit_length() + 3)):
        outputs = 2 * (length - height + 1)
        transforms = -(-size // outputs)
        each = length * (4 * sweep.taps / height + 4 * _BUTTERFLY * log2(length) + 2 * _FOURIER_COPIES)
        choices += [(transforms * each / size, length)] * (length <= _LONGEST_TRANSFORM)
    return min(choices)


def _rows_axis(stage: Stage, sweep: Sweep) -> int:
    """Rows share their loads along the window, if it has an axis other than the lanes'."""
    outer = range(len(stage.chunks) - 2)
    along = [axis for axis in outer if sweep.along(axis)]
    return along[0] if along else max(outer, key=lambda axis: (min(stage.chunks[axis], SHARING_ROWS), axis))


def _taps(sweep: Sweep, source: Buffer, rows_axis: int) -> Taps:
    strides = contiguous_strides(tuple(reach.taps for reach in sweep.reaches))
    combs = {
        reach.axis: Comb(0, reach.taps, source.strides[reach.axis], 0, stride)
        for reach, stride in zip(sweep.reaches, strides, strict=True)
    }
    column = combs.pop(rows_axis, Comb(0, 1, 0))
    *outer, last = combs.values() or [Comb(0, 1, 0)]
    placed = []
    for turns in product(*(range(comb.count) for comb in outer)):
        offset = sum(turn * comb.stride for turn, comb in zip(turns, outer, strict=True))
        weight = sum(turn * comb.weight_stride for turn, comb in zip(turns, outer, strict=True))
        placed.append(replace(last, offset=offset, weight=(sweep.weights or 0) + weight))
    return Taps(
        tuple(placed), column.count, column.weight_stride, sweep.weights is not None, sweep.skips_zeros
    )


def _add_stencil(
    stage: Stage,
    taps: Taps,
    finish: Finish,
    source: Buffer,
    destination: Buffer,
    extras: dict[int, int],
    **more: Any,
) -> None:
    count = taps.height * sum(comb.count for comb in taps.combs)
    taps = replace(taps, table=stage.table(RUN_WORDS * (count + 1)), weights=stage.room(count))
    stage.add(spec("filter.stencil", stage.kind), Stencil(taps, finish), source, destination, extras, **more)


def _add_along_lanes(
    stage: Stage,
    reach: Reach,
    finish: Finish,
    source: Buffer,
    destination: Buffer,
    extras: dict[int, int],
    rows_axis: int,
) -> None:
    """Totals of 4, 16 and 64 neighbours, each from the last, and then a few of each make the window."""
    depth, level, width, left, combs = stage.chunks[-1], source, 1, reach.taps, []
    while left > _MOST_DIRECT_TAPS:
        next_level = replace(source, memory=IN_STAGE, offset=stage.room(source.span + stage.kind.lanes))
        if width < _RADIX**_MOST_LEVELS:
            taken, own_extras = left - left % _RADIX, {**extras, reach.axis: reach.taps - width * _RADIX}
            taps = Taps((Comb(0, _RADIX, width * depth),))
            _add_stencil(stage, taps, Finish(), level, next_level, own_extras, rows_axis=rows_axis)
            offset = level.offset - source.offset + taken * width * depth
            combs.append(Comb(offset, left - taken, width * depth))
            width, left = width * _RADIX, left // _RADIX
        else:
            running = Running(left, stage.room(width * depth), fold=width * depth)
            stage.add(spec("filter.running", stage.kind), running, level, next_level, extras)
            left = 1
        level = next_level
    taps = Taps((Comb(level.offset - source.offset, left, width * depth), *combs))
    _add_stencil(stage, taps, finish, source, destination, extras, rows_axis=rows_axis)


def add_sweep(
    stage: Stage, sweep: Sweep, finish: Finish, source: Buffer, destination: Buffer, halos: Halos
) -> None:
    """`halos` are those that later sweeps need."""
    rows_axis, extras = _rows_axis(stage, sweep), extras_of(halos)
    if not runs(sweep):
        return _add_stencil(
            stage, _taps(sweep, source, rows_axis), finish, source, destination, extras, rows_axis=rows_axis
        )
    (reach,) = sweep.reaches
    if reach.axis != rows_axis:
        return _add_along_lanes(stage, reach, finish, source, destination, extras, rows_axis)
    running = Running(reach.taps, stage.room(source.strides[rows_axis]), finish)
    stage.add(spec("filter.running", stage.kind), running, source, destination, extras, rows_axis=rows_axis)


def add_fourier(
    stage: Stage, sweep: Sweep, finish: Finish, ring: Buffer, destination: Buffer, length: int, is_whole: bool
) -> None:
    """Transforms along the rolling axis. Along the others the spectra meet their taps directly."""
    taps, lanes = _taps(sweep, ring, 0), stage.kind.lanes
    columns = round_up(sweep.taps // taps.height, lanes)
    spectra = Buffer(IN_STAGE, stage.room(2 * length * ring.strides[0]), ring.strides, ring.dtype)
    turns = (part(-2 * pi * i / length) for i in range(length // 2) for part in (cos, sin))
    forward = Fourier(
        replace(taps, weights=stage.room(2 * length * columns + 1)),
        finish,
        length,
        struct.pack(f"{length}d", *turns),
        columns,
        scratch=stage.room(2 * length * lanes * FOURIER_VECTORS),
        is_inverse=False,
        is_whole=is_whole,
    )
    code, halos = spec("filter.fourier", stage.kind), {reach.axis: reach for reach in sweep.reaches}
    stage.add(code, forward, ring, spectra, extras_of(halos), rows_axis=0)
    stage.add(
        code, replace(forward, is_inverse=True), spectra, destination, {}, rows_axis=0, condition=IF_TRUSTED
    )
    _add_stencil(stage, taps, finish, ring, destination, {}, rows_axis=0, condition=IF_SUSPECT)
