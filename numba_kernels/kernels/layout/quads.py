"""Copies a matrix of bytes, joining each four rows into one row of quads. The rows come in whole fours."""

from collections.abc import Callable

from numba_kernels.kernels.layout.matrix import fill_rows
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector
from shapes.layout.matrix import MatrixCopy

_LANES = 16
_quads = cast_to("uint32")


def _joiner(lanes: int) -> Callable[..., None]:
    def join(source: Pointer, row_stride: Vector, destination: Pointer) -> None:
        a, b, c, d = (convert((source + row_stride * i).load(lanes), "uint32") << 8 * i for i in range(4))
        destination.store(a | b | c | d)

    return codegen(join)


_join_one, _join_vector = _joiner(0), _joiner(_LANES)


def quads(copy: MatrixCopy, source: Pointer, place: Pointer, rows: int, columns: int) -> None:
    across = copy.source_column
    in_vectors = columns - columns % _LANES if across == 1 else 0
    for i in range(0, rows, 4):
        first, destination = source + i * copy.source_row, _quads(place + i * copy.destination_row)
        for j in range(0, in_vectors, _LANES):
            _join_vector(first + j, copy.source_row, destination + j)
        for j in range(in_vectors, columns):
            if copy.source_row == 1:
                destination[j] = _quads(first + j * across)[0]
            else:
                _join_one(first + j * across, copy.source_row, destination + j)
    fill_rows(copy, _quads(place), rows // 4, columns)


def build() -> Routine:
    return routine(quads)
