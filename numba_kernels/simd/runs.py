"""Copies and fills contiguous elements."""

from numba_kernels.simd.bridge import codegen
from numba_kernels.simd.flow import repeat, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, constant

_LANES = 16


@codegen
def copy_run(source: Pointer, destination: Pointer, count: Vector) -> None:
    for turn in repeat(count // _LANES):
        (destination + turn * _LANES).store((source + turn * _LANES).load(_LANES))
    with when(rest := count % _LANES):
        (destination + (count - rest)).store((source + (count - rest)).load(_LANES, rest), rest)


@codegen
def fill_run(destination: Pointer, count: Vector, value: Vector) -> None:
    for turn in repeat(count // _LANES):
        (destination + turn * _LANES).store(value.spread(_LANES))
    with when(rest := count % _LANES):
        (destination + (count - rest)).store(value.spread(_LANES), rest)


@codegen
def zero_run(destination: Pointer, count: Vector) -> None:
    fill_run(destination, count, constant(0, destination.element))
