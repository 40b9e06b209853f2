"""Division and remainders that cannot trap: an integer divided by 0 gives 0, as in NumPy."""

import math

from numba_kernels.simd.emit import builder
from numba_kernels.simd.exact import any_lane, fused, shifter, unless_rare, with_sign_of
from numba_kernels.simd.flow import Variable, while_true
from numba_kernels.simd.vector import Vector, where
from shapes.dtypes import SIGNED, bit_pattern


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
        size, unit = abs(a), abs(b)
        count = (size / unit).intrinsic("trunc")
        rest = fused(-count, unit, size)
        # The count is exact, or one too many, while it has all its digits.
        is_usual = (count < shifter(a) / 2) & (unit < math.inf)
        usual = with_sign_of(where(rest < 0, rest + unit, rest), a)
        return unless_rare(is_usual.equals(0), usual, lambda: a.like(builder().frem(a.ir, b.ir)))
    return where(b.equals(0), 0, a - quotient(a, b) * b)


def modulo(a: Vector, b: Vector) -> Vector:
    """With the sign of b, as Python's %."""
    rest = remainder(a, b)
    result = where(rest.differs(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
    return where(rest.equals(0), result.intrinsic("copysign", b), result) if a.is_real else result


def floor_divide(a: Vector, b: Vector) -> Vector:
    """As Python's //, so that it agrees with `modulo`."""
    rest = remainder(a, b)
    wraps = rest.differs(0) & ((rest < 0) ^ (b < 0))
    if not a.is_real:
        return where(wraps, quotient(a, b) - 1, quotient(a, b))
    ratio = (a - rest) / b
    ratio = where(wraps, ratio - 1.0, ratio)
    whole = ratio.intrinsic("floor")
    whole = where(ratio - whole > 0.5, whole + 1.0, whole)
    return where(b.equals(0), a / b, where(ratio.equals(0), with_sign_of(ratio, a / b), whole))


def magnitude(x: Vector) -> Vector:
    return abs(x) if x.is_real else where(x < 0, -x, x)


def gcd(a: Vector, b: Vector) -> Vector:
    first, second = (Variable(magnitude(x).bits_as(bit_pattern(x.dtype))) for x in (a, b))
    for _ in while_true(lambda: any_lane(second.value.differs(0))):
        x, y = first.value, second.value
        first.value, second.value = where(y.equals(0), x, y), remainder(x, y)
    return first.value.bits_as(a.dtype)
