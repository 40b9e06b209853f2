"""Copies matrices from any strides to any strides, converting their elements on the way."""

from typing import Any

from numba_kernels.kernels.cursor import advance, new_counters, new_offsets, part_size, seek
from numba_kernels.kernels.launch import Operands
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, invoke, routine, traced
from numba_kernels.simd.flow import repeat, when
from numba_kernels.simd.lanes import join, transpose_quads
from numba_kernels.simd.pairs import make_pairs
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.value import constant
from shapes.reorder import MatrixSteps, ReorderJob

_LANES = 16
_SQUARE = 8


@traced
def copy_matrix(
    copier: Any, steps: Any, source: Any, target: Any, rows: Any, columns: Any, padded: Any
) -> None:
    """Call a copier. It also fills each target row with zeros up to `padded` columns."""
    invoke(copier, steps, source, target, rows, columns, padded)


@traced
def copy_run(source: Any, target: Any, count: Any) -> None:
    for turn in repeat(count // _LANES):
        (target + turn * _LANES).store((source + turn * _LANES).load(_LANES))
    with when(rest := count % _LANES):
        (target + (count - rest)).store((source + (count - rest)).load(_LANES, rest), rest)


@traced
def fill_run(target: Any, count: Any, value: Any) -> None:
    for turn in repeat(count // _LANES):
        (target + turn * _LANES).store(value.spread(_LANES))
    with when(rest := count % _LANES):
        (target + (count - rest)).store(value.spread(_LANES), rest)


@traced
def zero_run(target: Any, count: Any) -> None:
    fill_run(target, count, constant(0, target.element))


@traced
def copy_element(source: Any, target: Any) -> None:
    target.store(source.load())


@traced
def _copy_panel_row(source: Any, target: Any) -> None:
    """A later panel will want the rest of the row, which no hardware prefetcher foresees."""
    (source + 2 * _LANES).prefetch(level=2)
    target.store(source.load(_LANES))


@traced
def _copy_alternate(source: Any, target: Any) -> None:
    """The second load starts one early, so that it ends on the last element wanted."""
    order = [*range(0, _SQUARE, 2), *range(_SQUARE + 1, 2 * _SQUARE, 2)]
    target.store(source.load(_SQUARE).shuffled(order, (source + (_SQUARE - 1)).load(_SQUARE)))


@traced
def _transpose_square(source: Any, source_step: Any, target: Any, target_step: Any) -> None:
    """Loading half rows does the step that crosses 128 bits for free."""
    for half in (0, 4):
        quads = [(source + source_step * i + half).load(4) for i in range(_SQUARE)]
        for i, row in enumerate(transpose_quads([join([quads[i], quads[i + 4]]) for i in range(4)])):
            (target + target_step * (half + i)).store(row)


def build_copy_matrix(source_dtype: str, target_dtype: str) -> Routine:
    as_source, as_target = cast_to(source_dtype), cast_to(target_dtype)

    def copy(
        steps: MatrixSteps, first: Pointer, place: Pointer, rows: int, columns: int, padded: int
    ) -> None:
        source, target = as_source(first), as_target(place)
        source_row, source_column = steps.source_row, steps.source_column
        target_row, target_column = steps.target_row, steps.target_column
        if source_column == 1 and target_column == 1 and columns == _LANES:
            for i in range(rows):
                _copy_panel_row(source + i * source_row, target + i * target_row)
        elif source_column == 1 and target_column == 1:
            for i in range(rows):
                copy_run(source + i * source_row, target + i * target_row, columns)
        elif source_column == 2 and target_column == 1 and columns >= _SQUARE:
            for i in range(rows):
                for next_column in range(0, columns, _SQUARE):
                    j = min(next_column, columns - _SQUARE)
                    _copy_alternate(source + i * source_row + 2 * j, target + i * target_row + j)
        elif source_row == 1 and target_column == 1 and min(rows, columns) >= _SQUARE:
            # The last square in each direction overlaps its neighbour.
            for next_row in range(0, rows, _SQUARE):
                i = min(next_row, rows - _SQUARE)
                for next_column in range(0, columns, _SQUARE):
                    j = min(next_column, columns - _SQUARE)
                    _transpose_square(
                        source + j * source_column + i, source_column, target + i * target_row + j, target_row
                    )
        else:
            for i in range(rows):
                for j in range(columns):
                    element = source + i * source_row + j * source_column
                    copy_element(element, target + i * target_row + j * target_column)
        if padded > columns:
            for i in range(rows):
                zero_run(target + i * target_row + columns, padded - columns)

    return routine(copy)


def build_pair_matrix() -> Routine:
    """A copier of bfloat16 that joins rows 2k and 2k + 1 into row k of pairs. An odd last row gets zeros."""
    as_source, as_target = cast_to("uint16"), cast_to("uint32")
    pair_vectors = traced(
        lambda even, odd, target: target.store(make_pairs(even.load(_LANES), odd.load(_LANES)))
    )

    def pair(
        steps: MatrixSteps, first: Pointer, place: Pointer, rows: int, columns: int, padded: int
    ) -> None:
        for i in range(0, rows, 2):
            even, target = (
                as_source(first) + i * steps.source_row,
                as_target(place) + i // 2 * steps.target_row,
            )
            odd, whole = even + steps.source_row, i + 1 < rows
            in_vectors = columns - columns % _LANES if whole and steps.source_column == 1 else 0
            for j in range(0, in_vectors, _LANES):
                pair_vectors(even + j, odd + j, target + j)
            for j in range(in_vectors, columns):
                high = int(odd[j * steps.source_column]) if whole else 0
                target[j] = even[j * steps.source_column] + high * 0x10000
            zero_run(target + columns, max(padded - columns, 0))

    return routine(pair)


def build_reorder() -> Routine:
    def reorder(job: ReorderJob, operands: Operands, start: int, stop: int) -> None:
        counters, offsets = new_counters(), new_offsets()
        seek(job.axes, counters, offsets, start)
        for _ in range(start, stop):
            rows = part_size(job.rows, counters[len(job.axes) - 2])
            columns = part_size(job.columns, counters[len(job.axes) - 1])
            source = operands.x + offsets.x * job.source_item_bytes
            target = operands.out + offsets.out * job.target_item_bytes
            copy_matrix(job.copy, job.steps, source, target, rows, columns, job.padded_columns)
            advance(job.axes, counters, offsets)

    return routine(reorder)
