"""Arithmetic that loses nothing, and the parts of a float."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir

from numba_kernels.simd.emit import builder
from numba_kernels.simd.flow import Variable, when
from numba_kernels.simd.vector import Numeric, Vector, alike, where


def fused(a: Numeric, b: Numeric, c: Numeric) -> Vector:
    """a * b + c with one rounding, even on a CPU where that takes a call of the C library."""
    first, *others = alike(a, b, c)
    return first.intrinsic("fma", *others)


def two_sum(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Knuth's: the rounded sum, and exactly what the rounding lost."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def two_product(a: Vector, b: Numeric) -> tuple[Vector, Vector]:
    product = a * b
    return product, fused(a, b, -product)


def bits_of(x: Vector) -> Vector:
    return x.bits_as(f"int{np.finfo(x.dtype).bits}")


def with_sign_of(x: Vector, sign: Vector) -> Vector:
    return x.intrinsic("copysign", sign)


def shifter(x: Vector) -> float:
    """Adding it to a small float leaves the nearest integer in the low bits."""
    return 1.5 * 2.0 ** np.finfo(x.dtype).nmant


def power_of_two(whole: Vector) -> Vector:
    """Of a whole float, for a result that is normal."""
    info = np.finfo(whole.dtype)
    return (bits_of(whole + (shifter(whole) + info.maxexp - 1)) << info.nmant).bits_as(whole.dtype)


def scaled(x: Vector, whole: Vector) -> Vector:
    """x * 2**whole. In two steps, so that it reaches the subnormals, and overflows only if it must."""
    half = (whole * 0.5 + shifter(x)) - shifter(x)
    return x * power_of_two(half) * power_of_two(whole - half)


def split(x: Vector, least: float) -> tuple[Vector, Vector]:
    """A positive, finite x as a fraction from `least` up to twice that, and an exponent, which is a float."""
    info = np.finfo(x.dtype)
    is_tiny, integer = x < float(info.smallest_normal), f"int{info.bits}"
    bits = bits_of(where(is_tiny, x * 2.0**info.nmant, x))
    start, magic = (int(np.array(number, x.dtype).view(integer)) for number in (least, shifter(x)))
    # With the bias added it is never negative, and AVX2 has no other shift of 64 bits.
    biased = (bits + ((info.maxexp << info.nmant) - start)).bits_as(f"u{integer}") >> info.nmant
    exponent = (biased + magic).bits_as(x.dtype) - (shifter(x) + info.maxexp)
    fraction = (((bits - start) & (1 << info.nmant) - 1) + start).bits_as(x.dtype)
    return fraction, where(is_tiny, exponent - info.nmant, exponent)


def any_lane(mask: Vector) -> Vector:
    if not mask.lanes:
        return mask
    packed = builder().bitcast(mask.ir, ir.IntType(mask.lanes))
    return Vector(builder().icmp_unsigned("!=", packed, packed.type(0)), "mask")


def unless_rare(is_rare: Vector, usual: Vector, slow: Callable[[], Vector]) -> Vector:
    """The slow way runs only for a vector that needs it, and changes only the lanes that do."""
    result = Variable(usual)
    with when(any_lane(is_rare)):
        result.value = where(is_rare, slow(), usual)
    return result.value
