"""Copies a matrix of bytes, joining each two or four rows into one. The rows come in whole groups."""

import operator
from collections.abc import Callable
from functools import reduce

from numba_kernels.kernels.layout.matrix import fill_rows
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector
from shapes.layout.matrix import MatrixCopy

_LANES = 16


def build(group: int) -> Routine:
    dtype = f"uint{8 * group}"

    def joiner(lanes: int) -> Callable[..., None]:
        def join(source: Pointer, row_stride: Vector, destination: Pointer) -> None:
            rows = (convert((source + row_stride * i).load(lanes), dtype) << 8 * i for i in range(group))
            destination.store(reduce(operator.or_, rows))

        return codegen(join)

    as_groups, join_one, join_vector = cast_to(dtype), joiner(0), joiner(_LANES)

    def interleave(copy: MatrixCopy, source: Pointer, place: Pointer, rows: int, columns: int) -> None:
        across = copy.source_column
        in_vectors = columns - columns % _LANES if across == 1 else 0
        for i in range(0, rows, group):
            first, destination = source + i * copy.source_row, as_groups(place + i * copy.destination_row)
            for j in range(0, in_vectors, _LANES):
                join_vector(first + j, copy.source_row, destination + j)
            for j in range(in_vectors, columns):
                if copy.source_row == 1:
                    destination[j] = as_groups(first + j * across)[0]
                else:
                    join_one(first + j * across, copy.source_row, destination + j)
        fill_rows(copy, as_groups(place), rows // group, columns)

    return routine(interleave)
