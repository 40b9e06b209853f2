"""Sums, or compares, a list of taps. Four rows of outputs share the loads of each column of taps."""

from dataclasses import dataclass

from numba_kernels.kernels.filter.block import (
    COMBINERS,
    Block,
    Finisher,
    extent,
    planes,
    row_length,
    store_up_to,
    wrapped,
)
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.flow import Variable, repeat, times
from numba_kernels.simd.pointer import Pointer, walk
from numba_kernels.simd.vector import Vector, constant, fma
from shapes.dtypes import extremes
from shapes.filter.job import SHARING_ROWS, Stencil, Step, StepKind


@dataclass
class Run:
    """Taps in neighbouring rows. The table starts with the numbers of long runs and of all runs."""

    offset: int
    row: int
    """As an offset."""
    length: int


_as_stencil, _as_runs = cast_to(Stencil), cast_to(Run)
_reals, _wholes = cast_to("float64"), cast_to("int64")


@helper
def _list_runs(taps: Pointer, given: Pointer, pitch: int, table: Pointer, weights: Pointer) -> None:
    """First those that are long enough to share their loads, and then the other taps, one by one."""
    count = listed = 0
    for wants_long in range(1, -1, -1):
        for number in range(len(taps.combs)):
            comb = taps.combs[number]
            for i in range(comb.count):
                column, row = given + (comb.weight + i * comb.weight_stride), 0
                while row < taps.height:
                    end = row
                    while end < taps.height and not (taps.skips_zeros and column[end * taps.weight_row] == 0):
                        end += 1
                    for tap in range(row, end if (end - row >= SHARING_ROWS - 1) == wants_long else row):
                        weights[listed] = column[tap * taps.weight_row] if taps.is_weighted else 1.0
                        listed += 1
                        if tap == row or not wants_long:
                            count += 1
                            run = table[count]
                            run.offset, run.row, run.length = (
                                comb.offset + i * comb.stride,
                                tap * pitch,
                                end - row,
                            )
                    row = end + 1
        _wholes(table)[1 - wants_long] = count


def build(kind: StepKind) -> Routine:
    lanes, typed = kind.lanes, cast_to(kind.work)
    seed = {"sum": 0, "max": extremes(kind.work)[0], "min": extremes(kind.work)[1]}[kind.operation]

    def accumulate(
        table: Pointer,
        weights: Pointer,
        source: Pointer,
        first: Vector,
        ring: tuple[Vector, Vector],
        rows: int,
        vectors: int,
    ) -> list[list[Variable]]:
        totals = [[Variable(constant(seed, kind.work, lanes)) for _ in range(vectors)] for _ in range(rows)]
        (pitch, wrap), used, at = ring, Variable(0), Variable(0)

        def take(run: Pointer, outputs: range, shift: int) -> None:
            """The next row of inputs. Each later output meets it `shift` taps earlier."""
            values = [(source + run.offset + at.value + v * lanes).load(lanes) for v in range(vectors)]
            for r in outputs:
                weight = weights[used.value - r * shift]
                for total, value in zip(totals[r], values, strict=True):
                    is_sum = kind.operation == "sum"
                    total.value = (
                        fma(value, weight, total.value)
                        if is_sum
                        else COMBINERS[kind.operation](total.value, value)
                    )
            at.value, used.value = wrapped(at.value + pitch, wrap), used.value + shift

        singles, end = (table + 1 + table.cast("int64")[i] for i in range(2))
        for run in walk(table + 1, singles):
            at.value = wrapped(first + run.row, wrap)
            for r in range(1, rows):
                take(run, range(r), 1)
            for _ in times(run.length - (rows - 1)):
                take(run, range(rows), 1)
            for r in range(1, rows):
                take(run, range(r, rows), 1)
            used.value -= rows - 1
        for tap in walk(singles, end):
            at.value = wrapped(first + tap.row, wrap)
            for r in range(rows):
                take(tap, range(r, r + 1), 0)
            used.value += 1
        return totals

    @codegen
    def run_planes(step: Pointer, block: Pointer, table: Pointer, weights: Pointer) -> None:
        along, finisher = step.axes[step.rows_axis], Finisher(kind, step.options.cast(Stencil).finish)
        height, length, out_pitch = (
            extent(step, block, step.rows_axis),
            row_length(step, block),
            along.destination,
        )
        pitch, wrap = ring = along.source, block.wrap

        def run_rows(source: Pointer, destination: Pointer, row: Vector, rows: int, widest: int) -> None:
            first, out = wrapped(block.first_row + row * pitch, wrap), destination + row * out_pitch
            rest = length % (widest * lanes)
            for vectors, start, count in (
                (widest, 0, length // (widest * lanes)),
                (1, length - rest, (rest + lanes - 1) // lanes),
            ):
                for turn in repeat(count):
                    column = turn * (vectors * lanes) + start
                    totals = accumulate(table, weights, source + column, first, ring, rows, vectors)
                    finisher.apply([total for own in totals for total in own])
                    for r, own in enumerate(totals):
                        place = out + column + out_pitch * r
                        if vectors == 1:
                            store_up_to(place, own[0].value, length - column)
                        for v, total in enumerate(own * (vectors > 1)):
                            (place + v * lanes).store(total.value)

        for source, destination in planes(step, block):
            ends = block.source.cast(kind.work) + source, block.destination.cast(kind.work) + destination
            for turn in repeat(height // SHARING_ROWS):
                run_rows(*ends, turn * SHARING_ROWS, SHARING_ROWS, kind.vectors)
            for turn in repeat(height % SHARING_ROWS):
                run_rows(*ends, height - 1 - turn, 1, 2 * kind.vectors)

    def stencil(step: Step, block: Block) -> None:
        taps = _as_stencil(step.options).taps
        table, weights = _as_runs(_wholes(block.tables) + taps.table), typed(block.stage) + taps.weights
        if block.is_setup:
            _list_runs(taps, _reals(block.weights), step.axes[step.rows_axis].source, table, weights)
        else:
            run_planes(step, block, table, weights)

    return routine(stencil)
