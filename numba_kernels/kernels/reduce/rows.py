"""Passes over one contiguous row, which softmax and the norms share."""

from collections.abc import Callable

from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.lanes import first_lanes, fold
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_most, where

Vectors = Callable[[Vector, Vector | None], Vector]
"""The vector at an offset in a row; with a count, only that many of its lanes are read."""

# A long sum restarts this often, so that its error does not grow with its length.
_SUM_BLOCK = 2048


def reduce_row(
    vectors: Vectors, length: Vector, seed: Vector, combine: Callable[[Vector, Vector], Vector]
) -> Vector:
    lanes = seed.lanes
    total = Variable(seed)
    with when(rest := length % lanes):
        total.value = where(first_lanes(rest, lanes), vectors(length - rest, rest), seed)
    with when(length & lanes):
        total.value = combine(total.value, vectors(length & -2 * lanes, None))
    paired = length & -2 * lanes
    for block in repeat((paired + _SUM_BLOCK - 1) // _SUM_BLOCK):
        start, partial = block * _SUM_BLOCK, Variable(seed)
        for turn in repeat(at_most(paired - start, _SUM_BLOCK) // (2 * lanes)):
            first = start + turn * (2 * lanes)
            partial.value = combine(
                partial.value, combine(vectors(first, None), vectors(first + lanes, None))
            )
        total.value = combine(total.value, partial.value)
    return fold(total.value, combine)


def map_row(vectors: Vectors, out: Pointer, length: Vector, lanes: int) -> None:
    """The last vector overlaps its neighbour. It is computed first, so the row may be mapped in place."""
    with either(length >= lanes) as (long, short):
        with long:
            last = vectors(length - lanes, None)
            for turn in repeat((length - 1) // lanes):
                (out + turn * lanes).store(vectors(turn * lanes, None))
            (out + (length - lanes)).store(last)
        with short:
            out.store(vectors(length * 0, length), length)
