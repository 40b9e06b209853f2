"""Words that several threads use at once. Each takes a pointer to an int64, and orders memory around it."""

from typing import Any

from llvmlite import ir

from numba_kernels.simd.bridge import traced
from numba_kernels.simd.emit import I32, I64, builder, call, machine
from numba_kernels.simd.pointer import WORD_BYTES, Pointer
from numba_kernels.simd.value import Value

_ARM_YIELD = 1


def _word(pointer: Pointer) -> Any:
    return builder().bitcast(pointer.ir, I64.as_pointer())


@traced
def load_acquire(word: Any) -> Any:
    return Value(builder().load_atomic(_word(word), "acquire", WORD_BYTES), "int64")


@traced
def store_release(word: Any, new: Any) -> None:
    builder().store_atomic(new.ir, _word(word), "release", WORD_BYTES)


@traced
def fetch_add(word: Any, count: Any) -> Any:
    """Returns the number before."""
    return count.like(builder().atomic_rmw("add", _word(word), count.ir, "acq_rel"))


@traced
def compare_exchange(word: Any, expected: Any, new: Any) -> Any:
    """Stores `new` only over `expected`, and returns the number before."""
    pair = builder().cmpxchg(_word(word), expected.ir, new.ir, "acq_rel", "acquire")
    return new.like(builder().extract_value(pair, 0))


@traced
def spin_hint() -> None:
    """Leaves the core to its sibling thread for a moment."""
    if machine().is_arm:
        call("llvm.aarch64.hint", ir.VoidType(), [I32(_ARM_YIELD)])
    else:
        call("llvm.x86.sse2.pause", ir.VoidType(), [])
