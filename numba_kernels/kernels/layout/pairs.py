"""Copies a matrix of bfloat16, joining rows 2k and 2k + 1 into row k of pairs. An odd last row gets zeros."""

from numba_kernels.kernels.layout.matrix import fill_rows
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.pairs import make_pairs
from numba_kernels.simd.pointer import Pointer
from shapes.layout.matrix import MatrixCopy

_LANES = 16


@codegen
def _pair_vectors(even: Pointer, odd: Pointer, destination: Pointer) -> None:
    destination.store(make_pairs(even.load(_LANES), odd.load(_LANES)))


def build() -> Routine:
    as_source, as_destination = cast_to("uint16"), cast_to("uint32")

    def pairs(copy: MatrixCopy, first: Pointer, place: Pointer, rows: int, columns: int) -> None:
        for i in range(0, rows, 2):
            even, destination = (
                as_source(first) + i * copy.source_row,
                as_destination(place) + i // 2 * copy.destination_row,
            )
            odd, whole = even + copy.source_row, i + 1 < rows
            in_vectors = columns - columns % _LANES if whole and copy.source_column == 1 else 0
            for j in range(0, in_vectors, _LANES):
                _pair_vectors(even + j, odd + j, destination + j)
            for j in range(in_vectors, columns):
                high = int(odd[j * copy.source_column]) if whole else 0
                destination[j] = even[j * copy.source_column] + high * 0x10000
        fill_rows(copy, as_destination(place), (rows + 1) // 2, columns)

    return routine(pairs)
