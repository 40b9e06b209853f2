"""Copies and fills contiguous elements."""

from numba_kernels.simd.bridge import codegen
from numba_kernels.simd.flow import repeat, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, constant

_LANES = 16


@codegen
def copy_run(source: Pointer, target: Pointer, count: Vector) -> None:
    for turn in repeat(count // _LANES):
        (target + turn * _LANES).store((source + turn * _LANES).load(_LANES))
    with when(rest := count % _LANES):
        (target + (count - rest)).store((source + (count - rest)).load(_LANES, rest), rest)


@codegen
def fill_run(target: Pointer, count: Vector, value: Vector) -> None:
    for turn in repeat(count // _LANES):
        (target + turn * _LANES).store(value.spread(_LANES))
    with when(rest := count % _LANES):
        (target + (count - rest)).store(value.spread(_LANES), rest)


@codegen
def zero_run(target: Pointer, count: Vector) -> None:
    fill_run(target, count, constant(0, target.element))
