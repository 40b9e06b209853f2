"""Copies matrices from any strides to any strides, converting their elements on the way."""

from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, invoke, routine
from numba_kernels.simd.flow import repeat, when
from numba_kernels.simd.lanes import join, transpose_quads
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.runs import copy_run, zero_run
from numba_kernels.simd.vector import Vector
from shapes.layout.matrix import MatrixCopy

_LANES = 16
_SQUARE = 8


@codegen
def copy_matrix(copy: Pointer, source: Pointer, destination: Pointer, rows: Vector, columns: Vector) -> None:
    """Calls the code of a `MatrixCopy`."""
    invoke(copy.code, copy, source, destination, rows, columns)


@codegen
def fill_rows(copy: Pointer, destination: Pointer, rows: Vector, columns: Vector) -> None:
    """With zeros, from `columns` on to a whole unit."""
    with when((copy.row_unit > 1) & copy.row_unit.differs(columns)), when(rest := columns % copy.row_unit):
        for i in repeat(rows):
            zero_run(destination + i * copy.destination_row + columns, copy.row_unit - rest)


@codegen
def _copy_element(source: Pointer, destination: Pointer) -> None:
    destination.store(source.load())


@codegen
def _copy_panel_row(source: Pointer, destination: Pointer) -> None:
    """A later panel will want the rest of the row, which no hardware prefetcher foresees."""
    (source + 2 * _LANES).prefetch(level=2)
    destination.store(source.load(_LANES))


@codegen
def _copy_alternate(source: Pointer, destination: Pointer) -> None:
    """The second load starts one early, so that it ends on the last element wanted."""
    order = [*range(0, _SQUARE, 2), *range(_SQUARE + 1, 2 * _SQUARE, 2)]
    destination.store(source.load(_SQUARE).shuffled(order, (source + (_SQUARE - 1)).load(_SQUARE)))


@codegen
def _copy_backwards(source: Pointer, destination: Pointer) -> None:
    destination.store((source + (1 - _SQUARE)).load(_SQUARE).shuffled(range(_SQUARE - 1, -1, -1)))


@codegen
def _transpose_square(
    source: Pointer, source_stride: Vector, destination: Pointer, destination_stride: Vector
) -> None:
    """Loading half rows does the part that crosses 128 bits for free."""
    for half in (0, 4):
        quads = [(source + source_stride * i + half).load(4) for i in range(_SQUARE)]
        for i, row in enumerate(transpose_quads([join([quads[i], quads[i + 4]]) for i in range(4)])):
            (destination + destination_stride * (half + i)).store(row)


def build(source_dtype: str, destination_dtype: str) -> Routine:
    as_source, as_destination = cast_to(source_dtype), cast_to(destination_dtype)

    def matrix(copy: MatrixCopy, first: Pointer, place: Pointer, height: int, width: int) -> None:
        rows, columns = height, width
        source, destination = as_source(first), as_destination(place)
        source_row, source_column = copy.source_row, copy.source_column
        destination_row, destination_column = copy.destination_row, copy.destination_column
        if destination_row == 1 and destination_column != 1:
            rows, source_row, destination_row = width, source_column, destination_column
            columns, source_column, destination_column = height, copy.source_row, 1
        if source_column == 1 and destination_column == 1 and columns == _LANES:
            for i in range(rows):
                _copy_panel_row(source + i * source_row, destination + i * destination_row)
        elif source_column == 1 and destination_column == 1:
            for i in range(rows):
                copy_run(source + i * source_row, destination + i * destination_row, columns)
        elif source_column == 2 and destination_column == 1 and columns >= _SQUARE:
            for i in range(rows):
                for next_column in range(0, columns, _SQUARE):
                    j = min(next_column, columns - _SQUARE)
                    _copy_alternate(source + i * source_row + 2 * j, destination + i * destination_row + j)
        elif source_column == -1 and destination_column == 1 and columns >= _SQUARE:
            for i in range(rows):
                for next_column in range(0, columns, _SQUARE):
                    j = min(next_column, columns - _SQUARE)
                    _copy_backwards(source + (i * source_row - j), destination + i * destination_row + j)
        elif source_row == 1 and destination_column == 1 and min(rows, columns) >= _SQUARE:
            # The last square in each direction overlaps its neighbour.
            for next_row in range(0, rows, _SQUARE):
                i = min(next_row, rows - _SQUARE)
                for next_column in range(0, columns, _SQUARE):
                    j = min(next_column, columns - _SQUARE)
                    _transpose_square(
                        source + j * source_column + i,
                        source_column,
                        destination + i * destination_row + j,
                        destination_row,
                    )
        else:
            for i in range(rows):
                for j in range(columns):
                    element = source + i * source_row + j * source_column
                    _copy_element(element, destination + i * destination_row + j * destination_column)
        fill_rows(copy, destination, height, width)

    return routine(matrix)
