"""Loops, branches and variables of generated code."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from numba_kernels.simd.emit import builder, machine
from numba_kernels.simd.vector import Vector, index
from shapes.dtypes import ITEM_BYTES

_NARROWEST_BYTES = 16


def _mask(condition: Vector) -> Any:
    return (condition if condition.dtype == "mask" else condition.differs(0)).ir


def repeat(count: Vector | int) -> Iterator[Vector]:
    """A run-time loop: the body of the `for` is generated once. A plain `range` unrolls instead."""
    with cgutils.for_range(builder(), index(count).ir) as loop:
        yield Vector(loop.index, "int64")


def times(count: Vector | int) -> Iterator[None]:
    """The same without an index, which counts down in one register or none."""
    left = Variable(index(count))
    body, done = builder().append_basic_block("times"), builder().append_basic_block("times.done")
    builder().cbranch((left.value > 0).ir, body, done)
    builder().position_at_end(body)
    yield
    left.value -= 1
    builder().cbranch(left.value.differs(0).ir, body, done)
    builder().position_at_end(done)


def while_true(condition: Callable[[], Vector]) -> Iterator[None]:
    """A run-time `while`."""
    test, body, done = (builder().append_basic_block(f"while.{part}") for part in ("test", "body", "done"))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(_mask(condition()), body, done)
    builder().position_at_end(body)
    yield
    builder().branch(test)
    builder().position_at_end(done)


def when(condition: Vector) -> AbstractContextManager[Any]:
    return builder().if_then(_mask(condition))


def either(condition: Vector) -> AbstractContextManager[Any]:
    """`with either(condition) as (then, otherwise)`, and then a `with` for each."""
    return builder().if_else(_mask(condition))


def cases(selector: Vector, options: Sequence[int]) -> Iterator[int]:
    """A switch: the body of the `for` is generated for each option. The last one is the default."""
    blocks = [builder().append_basic_block(f"case{option}") for option in options]
    done = builder().append_basic_block("cases.done")
    switch = builder().switch(selector.ir, blocks[-1])
    for option, block in zip(options, blocks, strict=True):
        switch.add_case(option, block)
        builder().position_at_end(block)
        yield option
        builder().branch(done)
    builder().position_at_end(done)


class Variable:
    """A value that loops and branches may change. It ends up in a register."""

    def __init__(self, initial: Vector | int) -> None:
        self._model = index(initial)
        self._slot = cgutils.alloca_once(builder(), self._model.ir.type)
        self.value = self._model

    @property
    def value(self) -> Vector:
        return self._model.like(builder().load(self._slot))

    @value.setter
    def value(self, new: Vector) -> None:
        builder().store(new.ir, self._slot)


def opaque(offset: Vector) -> Vector:
    """The same integer, hidden from LLVM, which would turn an offset that six rows share into six."""
    signature = ir.FunctionType(offset.ir.type, [offset.ir.type])
    return offset.like(builder().asm(signature, "", "=r,0", [offset.ir], side_effect=False))


class _Boundary(ir.Terminator):
    """An empty `asm goto`, which llvmlite lacks. LLVM does not merge the blocks on its two sides."""

    def descr(self, text: list[str]) -> None:
        text.append(f'callbr void asm sideeffect "", ""() to label {self.operands[0].get_reference()} []')


def settle(vectors: Iterable[Vector]) -> None:
    """These are computed by here, and nothing later is moved before them. It emits no instruction.

    In a long unrolled block LLVM would hoist loads and put off arithmetic, until the registers spill.
    """
    cpu = machine()
    register_bytes = 64 if cpu.has("avx512f") else 32 if cpu.has("avx2") else _NARROWEST_BYTES
    for vector in vectors:
        lanes, part = (size // ITEM_BYTES[vector.dtype] for size in (register_bytes, _NARROWEST_BYTES))
        for first in range(0, vector.lanes - part + 1, lanes):
            # The low end of a register stands for all of it.
            low = vector.shuffled(range(first, first + part)).ir
            kind = "w" if cpu.is_arm else "v" if cpu.has("avx512vl") else "x"
            builder().asm(ir.FunctionType(ir.VoidType(), [low.type]), "", kind, [low], side_effect=True)
    following = builder().append_basic_block("settled")
    builder()._set_terminator(_Boundary(builder().block, "callbr", [following]))
    builder().position_at_end(following)
