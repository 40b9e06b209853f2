"""The register tile, which does the arithmetic of every convolution, pooling and matrix product."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

from numba_kernels.kernels.epilogue import (
    Sums,
    clear_spare_lanes,
    finish,
    finish_simply,
    is_simple,
    simple_bias,
)
from numba_kernels.kernels.strip import Strip
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import pointer_at, routine, traced
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, cases, either, opaque, times, when
from numba_kernels.simd.lanes import fold, join, padded
from numba_kernels.simd.pairs import dot_pairs
from numba_kernels.simd.pointer import Pointer, pick, stack
from numba_kernels.simd.value import Value, constant, fma, running_maximum
from shapes.dtypes import FLOATS, ITEM_BYTES, integer_range
from shapes.target import BLOCK
from shapes.tiling import DOT_COLUMNS, TileKind

Grid = list[list[Variable]]
_UNROLL = 4


def lowest(dtype: str) -> int | float:
    return -math.inf if dtype in FLOATS else integer_range(dtype)[0]


def _load_a(kind: TileKind, a: Pointer) -> Value:
    lanes = kind.shape.lanes
    if kind.product in ("outer", "pairs"):
        return a.load()
    if kind.share == 1:
        return a.load(lanes)
    if kind.hop == 1:
        return a.load(lanes // kind.share).shuffled([lane // kind.share for lane in range(lanes)])
    return join([a[group * kind.hop].spread(kind.share) for group in range(lanes // kind.share)])


def _step(kind: TileKind, sums: Grid, a_rows: list[Pointer], b: Pointer) -> None:
    """One step of the depth."""
    lanes, vectors = kind.shape.lanes, range(kind.shape.vectors)
    widen: Callable[[Value], Value] = lambda v: v if kind.product == "pairs" else convert(v, kind.dtype)  # noqa: E731
    if kind.product in ("max", "sum"):
        for (total,), a in zip(sums, a_rows, strict=True):
            total.value = _combiner(kind)(total.value, widen(a.load(lanes)))
        return
    columns = [widen(b.load() if kind.product == "scaled" else (b + v * lanes).load(lanes)) for v in vectors]
    multiply_add = dot_pairs if kind.product == "pairs" else fma
    for row, a in zip(sums, a_rows, strict=True):
        value = widen(_load_a(kind, a))
        for total, column in zip(row, columns, strict=True):
            total.value = multiply_add(value, column, total.value)


def _dot_step(
    kind: TileKind, sums: Grid, a_rows: list[Pointer], b_rows: list[Pointer], count: Any = None
) -> None:
    """A block of the depth, or its first `count` lanes."""
    lanes = kind.shape.lanes
    for first in range(0, BLOCK, lanes):
        rest = None if count is None else count - first
        rows, columns = (
            [convert((p + first).load(lanes, rest), kind.dtype) for p in side] for side in (a_rows, b_rows)
        )
        for row, value in zip(sums, rows, strict=True):
            for total, column in zip(row, columns, strict=True):
                total.value = fma(value, column, total.value)


def _combiner(kind: TileKind) -> Callable[[Value, Value], Value]:
    return running_maximum if kind.product == "max" else operator.add


def _seed(kind: TileKind, lanes: int) -> Value:
    return constant(lowest(kind.dtype) if kind.product == "max" else 0, kind.dtype, lanes)


class _Accumulator:
    """The sums of `height` rows, and the loops that take them through a strip's depth."""

    def __init__(self, kind: TileKind, strip: Any, rows: Any, height: int) -> None:
        self.kind, self.strip, shape = kind, strip, kind.shape
        registers = height * shape.vectors * max(shape.lanes // kind.register_lanes, 1)
        self.has_bursts = kind.product in ("outer", "pairs") and not kind.taps
        # A short tile would wait on its own sums, so it keeps several sets of them.
        chains = 4 if registers <= 2 else 2 if registers <= 6 else 1
        self.grids = [
            [[Variable(_seed(kind, shape.lanes)) for _ in range(shape.vectors)] for _ in range(height)]
            for _ in range(chains if self.has_bursts else 1 + kind.banks)
        ]
        self.a_rows = [strip.a.cast(kind.a) + rows[r].a for r in range(height)]
        self.b_rows = [strip.b.cast(kind.b)]
        if kind.product == "dot":
            self.b_rows += [self.b_rows[0] + strip.dot_column * v for v in range(1, shape.vectors)]
        self.a, self.b = Variable(0), Variable(0)

    def _step(self, count: Value | None = None) -> None:
        a, b = [row + self.a.value for row in self.a_rows], [row + self.b.value for row in self.b_rows]
        sums = self.grids[0]
        if self.kind.product == "dot":
            _dot_step(self.kind, sums, a, b, count)
        else:
            _step(self.kind, sums, a, b[0])

    def _advance(self, offset: Variable, step: Value | int) -> None:
        offset.value = opaque(offset.value + step)

    def _turns(self, loop: Any) -> Iterator[None]:
        """Each turn starts one step on from where the last one started."""
        a, b = Variable(self.a.value), Variable(self.b.value)
        for _ in times(loop.count):
            yield
            self._advance(a, loop.a_step)
            self._advance(b, loop.b_step)
            self.a.value, self.b.value = a.value, b.value

    def _bursts(self, ahead: Variable) -> None:
        """Few instructions but loads and products: a core that shares its decoder is bound by their count."""
        kind, strip = self.kind, self.strip
        step_bytes = strip.steps.b_step * ITEM_BYTES[kind.b]
        # Multiples that an address can hold, so that one addition serves four steps.
        once, thrice = opaque(step_bytes), opaque(step_bytes * 3)
        b = Variable((self.b_rows[0] + self.b.value).as_integer())
        for _ in times(strip.bursts.count):
            for _ in times(BLOCK // _UNROLL):
                start = pointer_at(b.value)
                for turn, skip in enumerate((0, once, once * 2, thrice)):
                    a_rows = [row + self.a.value + turn for row in self.a_rows]
                    _step(kind, self.grids[turn % len(self.grids)], a_rows, (start + skip).cast(kind.b))
                for _ in range(kind.shape.vectors):
                    pointer_at(ahead.value).prefetch(level=2)
                    self._advance(ahead, strip.ahead_step_bytes)
                self._advance(self.a, _UNROLL)
                self._advance(b, once * _UNROLL)
            self._advance(self.a, strip.bursts.a_step - BLOCK)
        self._advance(self.b, strip.bursts.count * strip.bursts.b_step)

    def _single_steps(self, a_step: Value, b_step: Value) -> None:
        def take(steps: Iterable[Any]) -> None:
            for _ in steps:
                self._step()
                self._advance(self.a, a_step)
                self._advance(self.b, b_step)

        count = self.strip.steps.count
        if not self.kind.taps:
            return take(times(count))
        with either(count.equals(self.kind.taps)) as (interior, border):
            with interior:
                take(range(self.kind.taps))
            with border:
                take(times(count))

    def _bank(self) -> None:
        for (line,), (bank,) in zip(*self.grids, strict=True):
            bank.value += line.value
            line.value = _seed(self.kind, self.kind.shape.lanes)

    def run(self) -> list[list[Value]]:
        kind, strip = self.kind, self.strip
        ahead = Variable(strip.ahead.as_integer())
        a_step, b_step = strip.steps.a_step, strip.steps.b_step
        for _ in self._turns(strip.outer):
            for _ in self._turns(strip.middle):
                if self.has_bursts:
                    self._bursts(ahead)
                self._single_steps(a_step, b_step)
                if kind.banks:
                    self._bank()
                if kind.product == "dot":
                    with when(strip.dot_tail):
                        self._step(count=strip.dot_tail)
        if self.has_bursts:
            strip.ahead = pointer_at(ahead.value)
        totals = [
            [reduce(_combiner(kind), (total.value for total in chain)) for chain in zip(*rows, strict=True)]
            for rows in zip(*self.grids, strict=True)
        ]
        if kind.product == "dot":
            return [[padded([fold(vector, operator.add) for vector in row], DOT_COLUMNS)] for row in totals]
        return totals


def build_tile(kind: TileKind) -> Routine:
    tile_rows = kind.shape.rows
    lanes, vectors = (DOT_COLUMNS, 1) if kind.product == "dot" else (kind.shape.lanes, kind.shape.vectors)

    columns = lanes * vectors
    prepare_bias = traced(lambda strip: simple_bias(strip, kind.stored, kind.dtype, lanes, vectors))
    can_finish_simply = traced(lambda strip: is_simple(strip, columns))

    @traced
    def run_tile(strip: Any, first: Any, height: Any, simple: Any, bias: Any) -> None:
        rows = strip.rows + first

        def offset(row: Value | int, role: str) -> Value:
            return getattr(rows[row], role)

        unfinished = stack(kind.dtype, tile_rows * columns)
        for count in cases(height, range(1, tile_rows + 1)):
            sums = Sums(_Accumulator(kind, strip, rows, count).run(), count)
            partial = strip.partial.cast(kind.dtype) + first * columns
            with when(strip.resumes):
                for r, column, vector in sums.live():
                    vector.value += (partial + (r * columns + column)).load(lanes)
            with either(simple) as (now, later):
                with now:
                    finish_simply(sums, strip, kind.stored, offset, bias)
                with later:
                    sums.spill(pick(strip.finishes.differs(0), unfinished, partial))
        with when(strip.finishes.differs(0) & (simple ^ 1)):
            sums = Sums([[_seed(kind, lanes)] * vectors] * tile_rows, height)
            sums.reload(unfinished)
            finish(sums, strip, kind.stored, offset)

    @traced
    def clear_spare(strip: Any) -> None:
        clear_spare_lanes(strip, kind.stored, strip.row_count, lambda row, role: strip.rows[row].out)

    def run_strip(strip: Strip) -> None:
        simple, bias = strip.finishes != 0 and can_finish_simply(strip), prepare_bias(strip)
        # Leftover rows are shared out, 49 as 4 x 6 + 5 x 5, since a very short tile is slow.
        tiles = (strip.row_count + tile_rows - 1) // tile_rows
        height, taller = strip.row_count // tiles, strip.row_count % tiles
        for tile in range(tiles):
            run_tile(strip, tile * height + min(tile, taller), height + (tile < taller), simple, bias)
        if strip.finishes:
            clear_spare(strip)

    return routine(run_strip)
