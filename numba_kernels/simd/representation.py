"""NumPy's functions of the bits of numbers."""

import math

import numpy as np

from numba_kernels.simd.convert import convert
from numba_kernels.simd.exact import bits_of, scaled, split, with_sign_of
from numba_kernels.simd.vector import Vector, at_least, at_most, constant, where
from shapes.dtypes import ITEM_BYTES, SIGNED


def _is_within(count: Vector) -> Vector:
    return (count >= 0) & (count < 8 * ITEM_BYTES[count.dtype])


def left_shift(x: Vector, count: Vector) -> Vector:
    return where(_is_within(count), x << where(_is_within(count), count, 0), 0)


def right_shift(x: Vector, count: Vector) -> Vector:
    shifted = x >> where(_is_within(count), count, 8 * ITEM_BYTES[x.dtype] - 1)
    return shifted if x.dtype in SIGNED else where(_is_within(count), shifted, 0)


def is_ordinary(x: Vector) -> Vector:
    return (abs(x) > 0) & (abs(x) < math.inf)


def mantissa(x: Vector) -> Vector:
    return where(is_ordinary(x), with_sign_of(split(abs(x), 0.5)[0], x), x)


def exponent(x: Vector) -> Vector:
    return where(is_ordinary(x), split(abs(x), 0.5)[1], 0)


def ldexp(x: Vector, whole: Vector) -> Vector:
    reach = 1.5 * np.finfo(x.dtype).maxexp
    return scaled(mantissa(x), at_least(at_most(exponent(x) + whole, reach), -reach))


def nextafter(x: Vector, goal: Vector) -> Vector:
    bits = bits_of(x)
    moved = where((x < goal) ^ (x < 0), bits + 1, bits - 1).bits_as(x.dtype)
    least = with_sign_of(constant(float(np.finfo(x.dtype).smallest_subnormal), x.dtype, x.lanes), goal)
    return where(
        x.is_nan() | goal.is_nan(), x + goal, where(x.equals(goal), goal, where(x.equals(0), least, moved))
    )


def hypot(a: Vector, b: Vector) -> Vector:
    """Scaled by a power of two, so that no square overflows or vanishes."""
    x, y = convert(a, "float64"), convert(b, "float64")
    if a.dtype == "float64":
        largest = at_least(abs(x), abs(y))
        scale = where(
            largest > 2.0**500, 2.0**-600, where(largest < 2.0**-500, constant(2.0**600, x.dtype), 1.0)
        )
        x, y = x * scale, y * scale
    length = (x * x + y * y).intrinsic("sqrt")
    length = length / scale if a.dtype == "float64" else convert(length, a.dtype)
    return where(abs(a).equals(math.inf) | abs(b).equals(math.inf), math.inf, length)
