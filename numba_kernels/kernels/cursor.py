"""Walks any number of loop axes.

A cursor is a record of its axes' own type, whose fields hold each operand's offset. Its counters follow it.
"""

from dataclasses import fields

from numba_kernels.simd.bridge import codegen
from numba_kernels.simd.flow import Variable, repeat, when, while_true
from numba_kernels.simd.pointer import WORD_BYTES, Pointer, layout, stack
from numba_kernels.simd.vector import Vector, at_least, at_most, index
from shapes.elementwise.walks import MapAxis
from shapes.errors import MAX_RANK
from shapes.operands import MOST_OPERANDS

_MOST_AXES = MAX_RANK + 4


def _counters(cursor: Pointer) -> Pointer:
    return (cursor + 1).cast("int64")


def _names(record: Pointer) -> list[str]:
    return [field.name for field in fields(record.element)[1:]]


@codegen
def move(cursor: Pointer, axis: Pointer, turns: Vector) -> None:
    if cursor.element is not MapAxis:
        for name in _names(cursor):
            setattr(cursor, name, getattr(cursor, name) + getattr(axis, name) * turns)
        return
    offsets, strides = cursor.by_operand, axis.by_operand
    for i in repeat(strides.table_length()):
        offsets[i] = offsets[i] + strides[i] * turns


@codegen
def origin(axes: Pointer) -> Pointer:
    """A new cursor whose offsets are 0. It is on the stack of the routine."""
    cursor = stack("int64", layout(axes.element)[1] // WORD_BYTES + _MOST_AXES).cast(axes.element)
    if axes.element is not MapAxis:
        for name in _names(cursor):
            setattr(cursor, name, 0)
        return cursor
    cursor.by_operand = offsets = stack("int64", MOST_OPERANDS)
    for i in repeat(axes.by_operand.table_length()):
        offsets[i] = 0
    return cursor


@codegen
def cursor_at(axes: Pointer, position: Vector) -> Pointer:
    cursor, left, count = origin(axes), Variable(position), axes.table_length()
    for i in repeat(count):
        axis = axes[count - 1 - i]
        size, turns = at_least(axis.size, 1), Variable(0)
        with when(left.value):
            turns.value, left.value = left.value % size, left.value // size
            move(cursor, axis, turns.value)
        _counters(cursor)[count - 1 - i] = turns.value
    return cursor


@codegen
def advance(axes: Pointer, cursor: Pointer) -> None:
    """After the last turn it is back at the first."""
    counters, level = _counters(cursor), Variable(axes.table_length())
    for _ in while_true(lambda: level.value > 0):
        i = level.value - 1
        turns = Variable(1)
        level.value = index(0)
        with when(counters[i] + 1 >= axes[i].size):
            turns.value, level.value = -counters[i], i
        counters[i] = counters[i] + turns.value
        move(cursor, axes[i], turns.value)


@codegen
def turn_of(cursor: Pointer, axis: Vector) -> Vector:
    return _counters(cursor)[axis]


@codegen
def part_size(split: Pointer, part: Vector) -> Vector:
    return at_most(split.size - part * split.chunk, split.chunk)


@codegen
def part_count(split: Pointer) -> Vector:
    return (split.size + split.chunk - 1) // split.chunk


@codegen
def turn_count(axes: Pointer) -> Vector:
    count = Variable(1)
    for i in repeat(axes.table_length()):
        count.value *= axes[i].size
    return count.value
