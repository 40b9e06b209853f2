"""Division and remainders that cannot trap: an integer divided by 0 gives 0, as in NumPy."""

from numba_kernels.simd.emit import builder
from numba_kernels.simd.vector import Vector, where
from shapes.dtypes import SIGNED


def quotient(a: Vector, b: Vector) -> Vector:
    """Integers are truncated toward zero."""
    if a.is_real:
        return a / b
    if a.dtype not in SIGNED:
        return where(b.equals(0), 0, a // where(b.equals(0), 1, b))
    # The lowest integer over -1 traps too.
    special = b.equals(0) | b.equals(-1)
    return where(special, a * b, a.like(builder().sdiv(a.ir, where(special, 1, b).ir)))


def remainder(a: Vector, b: Vector) -> Vector:
    """With the sign of a, as C's fmod."""
    if a.is_real:
        return a.like(builder().frem(a.ir, b.ir))
    return where(b.equals(0), 0, a - quotient(a, b) * b)


def modulo(a: Vector, b: Vector) -> Vector:
    """With the sign of b, as Python's %."""
    rest = remainder(a, b)
    result = where(rest.differs(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
    return where(rest.equals(0), result.intrinsic("copysign", b), result) if a.is_real else result
