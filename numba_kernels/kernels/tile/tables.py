"""Fills the tile's tables of rows and of offsets. An entry is handled as a vector of its fields."""

from numba_kernels.simd.bridge import codegen
from numba_kernels.simd.flow import repeat
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, constant, from_scalars, index, where
from shapes.target import BLOCK


@codegen
def entry(*fields: Vector) -> Vector:
    return from_scalars(fields)


@codegen
def put(table: Pointer, fields: Vector) -> None:
    table.cast("int64").store(fields)


@codegen
def replicate(table: Pointer, count: Vector, turns: Vector, strides: Vector) -> Vector:
    """Wraps one more loop around the first `count` entries, and returns how many there are then."""
    for turn in repeat(turns - 1):
        shift, destination = strides * (turn + 1), table + (turn + 1) * count
        for i in repeat(count):
            put(destination + i, (table + i).cast("int64").load(strides.lanes) + shift)
    return count * turns


@codegen
def set_line(depth: Pointer, length: Vector, a_stride: Vector, b_stride: Vector) -> None:
    depth.line_length, depth.a_stride, depth.b_stride = length, a_stride, b_stride


@codegen
def list_line(depth: Pointer, table: Pointer, in_bursts: Vector) -> None:
    """Lists a depth that is just the one line that is set. If `in_bursts`, its start is cut into those."""
    bursts = where(in_bursts.differs(0), depth.line_length // BLOCK, 0)
    put(table, constant(0, "int64", 2))
    replicate(table, index(1), bursts + 1, entry(depth.a_stride, depth.b_stride) * BLOCK)
    depth.line_length -= bursts * BLOCK
    depth.bursts, depth.lines = table, table + bursts
    depth.end = depth.lines + where((depth.line_length | depth.dot_tail).differs(0), index(1), 0)
