"""Totals of a window at three operations each, whatever its size: van Herk's method, for sums too.

Rows are cut into stretches as long as the window. A window is then the end of one stretch and the start of
the next. Nothing is ever subtracted, so a NaN or a huge value leaves no trace once it is past.
"""

from collections.abc import Iterator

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
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, routine
from numba_kernels.simd.flow import Variable, repeat, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_least, constant, where
from shapes.dtypes import extremes
from shapes.filter.job import Running, Step, StepKind


def build(kind: StepKind) -> Routine:
    lanes, combine = kind.lanes, COMBINERS[kind.operation]
    seed = {"sum": 0, "max": extremes(kind.work)[0], "min": extremes(kind.work)[1]}[kind.operation]

    @codegen
    def run_planes(step: Pointer, block: Pointer) -> None:
        options, axis = step.options.cast(Running), at_least(step.rows_axis, 0)
        window, fold, finisher = options.window, options.fold, Finisher(kind, options.finish)
        is_folded, rolls, whole_row = fold > 0, step.rows_axis.equals(0), row_length(step, block)
        pitch, out_pitch = (
            where(is_folded, fold, own) for own in (step.axes[axis].source, step.axes[axis].destination)
        )
        length = where(is_folded, fold, whole_row)
        rows = where(is_folded, (whole_row + fold - 1) // at_least(fold, 1), extent(step, block, axis))
        first_row, wrap = block.first_row, block.wrap

        def columns() -> Iterator[Vector]:
            return (turn * lanes for turn in repeat((length + lanes - 1) // lanes))

        def add_to(total: Pointer, other: Pointer) -> None:
            for j in columns():
                (total + j).store(combine((total + j).load(lanes), (other + j).load(lanes)))

        for source, destination in planes(step, block):
            start, out = (
                block.source.cast(kind.work) + source,
                block.destination.cast(kind.work) + destination,
            )
            prefix = block.stage.cast(kind.work) + options.prefix + where(rolls, source, 0)

            def row_at(i: Vector, start: Pointer = start) -> Pointer:
                return start + wrapped(first_row + i * pitch, wrap)

            # Stretches start at multiples of the window, so that sums do not depend on where a task starts.
            into = Variable(where(rolls, block.axes.start % window, 0))
            for i in repeat(rows):
                with when(into.value.equals(0) | (i.equals(0) & block.is_fresh.differs(0))):
                    end = i + window - into.value
                    for k in repeat(end - i - 1):
                        add_to(row_at(end - 2 - k), row_at(end - 1 - k))
                    for j in columns():
                        (prefix + j).store(constant(seed, kind.work, lanes))
                    for k in repeat(into.value - 1):
                        add_to(prefix, row_at(end + k))
                suffix, newest, place = row_at(i), row_at(i + window - 1), out + i * out_pitch
                has_prefix = into.value > 0
                for j in columns():
                    total = Variable((suffix + j).load(lanes))
                    with when(has_prefix):
                        (prefix + j).store(
                            grown := combine((prefix + j).load(lanes), (newest + j).load(lanes))
                        )
                        total.value = combine(total.value, grown)
                    finisher.apply([total])
                    store_up_to(place + j, total.value, length - j)
                into.value = wrapped(into.value + 1, window)

    def running(step: Step, block: Block) -> None:
        if not block.is_setup:
            run_planes(step, block)

    return routine(running)
