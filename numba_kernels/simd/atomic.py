"""Words that several threads use at once. Each takes a pointer to an int64, and orders memory around it."""

from typing import Any

from llvmlite import ir

from numba_kernels.simd.bridge import codegen
from numba_kernels.simd.emit import I32, I64, builder, call, machine
from numba_kernels.simd.pointer import WORD_BYTES, Pointer
from numba_kernels.simd.vector import Vector

_ARM_YIELD = 1


def _word(pointer: Pointer) -> Any:
    return builder().bitcast(pointer.ir, I64.as_pointer())


@codegen
def load_acquire(word: Any) -> Any:
    return Vector(builder().load_atomic(_word(word), "acquire", WORD_BYTES), "int64")


@codegen
def store_release(word: Any, new: Any) -> None:
    builder().store_atomic(new.ir, _word(word), "release", WORD_BYTES)


@codegen
def fetch_add(word: Any, count: Any) -> Any:
    """Returns the number before."""
    return count.like(builder().atomic_rmw("add", _word(word), count.ir, "acq_rel"))


@codegen
def compare_exchange(word: Any, expected: Any, new: Any) -> Any:
    """Stores `new` only over `expected`, and returns the number before."""
    pair = builder().cmpxchg(_word(word), expected.ir, new.ir, "acq_rel", "acquire")
    return new.like(builder().extract_value(pair, 0))


@codegen
def spin_hint() -> None:
    """Leaves the core to its sibling thread for a moment."""
    if machine().is_arm:
        call("llvm.aarch64.hint", ir.VoidType(), [I32(_ARM_YIELD)])
    else:
        call("llvm.x86.sse2.pause", ir.VoidType(), [])
