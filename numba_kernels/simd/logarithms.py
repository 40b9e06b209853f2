"""Vector logarithms and powers, and the functions that are made of them."""

import math
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np

from numba_kernels.simd.convert import convert
from numba_kernels.simd.exact import (
    any_lane,
    fused,
    scaled,
    shifter,
    split,
    two_product,
    two_sum,
    with_sign_of,
)
from numba_kernels.simd.flow import Variable, while_true
from numba_kernels.simd.functions import LN2_PARTS, exp, exp_remainder
from numba_kernels.simd.polynomials import series
from numba_kernels.simd.vector import Vector, at_least, at_most, constant, fma, where
from shapes.dtypes import ITEM_BYTES

_ROOT_OF_HALF = math.sqrt(0.5)
_MOST_SQUARE = 0.0295
"""Of (m - 1) / (m + 1), for m within a factor of sqrt(2) of 1."""


def _in_two(number: Decimal) -> tuple[float, float]:
    return float(number), float(number - Decimal(float(number)))


def _atanh_term(first: int, k: int) -> Fraction:
    return Fraction(2, first + 2 * k)


_FROM_CUBE, _FROM_FIFTH = partial(_atanh_term, 3), partial(_atanh_term, 5)


def _log_of_fraction(m: Vector, more: Vector | float = 0.0) -> Vector:
    """log(m) + more, as 2 atanh(s). Its first terms are in m - 1, which is exact."""
    f = m - 1.0
    s, half_square = f / (m + 1.0), f * f * 0.5
    square = s * s
    return f - (
        half_square - fma(s, fma(square, series(_FROM_CUBE, square, _MOST_SQUARE, (2, 6)), half_square), more)
    )


def _special(x: Vector, logarithm: Vector) -> Vector:
    return where(x > 0, where(x < math.inf, logarithm, x), where(x.equals(0), -math.inf, x * 0 + math.nan))


def log(x: Vector, more: Vector | float = 0.0) -> Vector:
    (m, exponent), (high, low) = split(x, _ROOT_OF_HALF), LN2_PARTS[x.dtype]
    return _special(x, fma(exponent, high, _log_of_fraction(m, fma(exponent, low, more))))


def log2(x: Vector) -> Vector:
    m, exponent = split(x, _ROOT_OF_HALF)
    return _special(x, fma(_log_of_fraction(m), 1 / math.log(2), exponent))


def _long_log(x: Vector) -> tuple[Vector, Vector]:
    """As the sum of two float64s, to about 64 bits."""
    m, exponent = split(x, _ROOT_OF_HALF)
    f, (below, below_low) = m - 1.0, two_sum(m, constant(1, x.dtype, x.lanes))
    inverse = 1.0 / below
    s = f * inverse
    s_low = fma(-s, below_low, fused(-s, below, f)) * inverse
    square, square_low = two_product(s, s)
    cube, cube_low = two_product(square, s)
    factor, factor_low = _in_two(Decimal(2) / 3)
    third, third_low = two_product(cube, factor)
    low = fma(cube, fma(square, series(_FROM_FIFTH, square, _MOST_SQUARE, (8, 8)), factor_low), third_low)
    low = fma(fma(square_low, s, cube_low), factor, fma(s_low, fma(square, fma(square, 2.0, 2.0), 2.0), low))
    high, lost = two_sum(s * 2.0, third)
    high, also_lost = two_sum(exponent * LN2_PARTS[x.dtype][0], high)
    return two_sum(high, fma(exponent, LN2_PARTS[x.dtype][1], low + lost + also_lost))


def log10(x: Vector) -> Vector:
    """So close that a power of ten gives a whole number."""
    factor, factor_low = _in_two(1 / Decimal(10).ln())
    if x.dtype == "float32":
        return convert(log(convert(x, "float64")) * factor, x.dtype)
    high, low = _long_log(x)
    return _special(x, fused(high, factor, fma(high, factor_low, low * factor)))


def log1p(x: Vector) -> Vector:
    rounded = x + 1.0
    return where(x.equals(0), x, log(rounded, (x - (rounded - 1.0)) / rounded))


def _long_exp(high: Vector, low: Vector) -> Vector:
    """Of a sum of two float64s. Its error is little over that of rounding, so 3**2 is 9."""
    bounded, (first, second) = at_least(at_most(high, 800.0), -800.0), LN2_PARTS[high.dtype]
    whole = fma(bounded, 1 / math.log(2), shifter(high)) - shifter(high)
    r, r_low = two_sum(fma(whole, -first, bounded), fma(whole, -second, where(abs(high) < 800, low, 0.0)))
    near_one = r + 1.0
    return scaled(near_one + fma(r * r, exp_remainder(r), fma(r_low, near_one, r - (near_one - 1.0))), whole)


def _real_power(base: Vector, exponent: Vector) -> Vector:
    size = abs(base)
    if base.dtype == "float32":
        result = convert(exp(convert(exponent, "float64") * log(convert(size, "float64"))), base.dtype)
    else:
        high, low = _long_log(size)
        product, product_low = two_product(exponent, _special(size, high))
        result = _long_exp(product, fma(exponent, low, product_low))
    result, half = where(size.equals(1) & exponent.equals(exponent), 1.0, result), exponent * 0.5
    is_whole = exponent.intrinsic("trunc").equals(exponent)
    result = where(is_whole & half.intrinsic("trunc").differs(half), with_sign_of(result, base), result)
    result = where(is_whole | (base >= 0) | size.equals(math.inf), result, math.nan)
    return where(exponent.equals(0) | base.equals(1), 1.0, result)


def power(base: Vector, exponent: Vector) -> Vector:
    """Integers are exact, by squaring. Their negative powers truncate to 0, but for those of 1 and -1."""
    if base.is_real:
        return _real_power(base, exponent)
    result, square = Variable(constant(1, base.dtype, base.lanes)), Variable(base)
    bits = Variable(exponent.bits_as(f"uint{8 * ITEM_BYTES[base.dtype]}"))
    for _ in while_true(lambda: any_lane(bits.value.differs(0))):
        result.value = where((bits.value & 1).differs(0), result.value * square.value, result.value)
        square.value, bits.value = square.value * square.value, bits.value >> 1
    return where((exponent < 0) & base.differs(1) & (base + 1).differs(0), 0, result.value)


def cbrt(x: Vector) -> Vector:
    size = abs(x)
    rough = exp(log(size) * (1 / 3))
    root = fma(size / (rough * rough) - rough, 1 / 3, rough)
    return where((size > 0) & (size < math.inf), with_sign_of(root, x), x)


def _log_of_twice(x: Vector, excess: Vector) -> Vector:
    """log1p(excess), for an excess that nears 2x as x grows, and so would overflow."""
    is_large = x > 2.0 ** (np.finfo(x.dtype).nmant + 1)
    return log1p(where(is_large, x, excess)) + where(is_large, constant(math.log(2), x.dtype), 0.0)


def arcsinh(x: Vector) -> Vector:
    size, square = abs(x), x * x
    return with_sign_of(_log_of_twice(size, size + square / ((square + 1.0).intrinsic("sqrt") + 1.0)), x)


def arccosh(x: Vector) -> Vector:
    excess = x - 1.0
    return where(x < 1, math.nan, _log_of_twice(x, excess + (excess * (x + 1.0)).intrinsic("sqrt")))


def arctanh(x: Vector) -> Vector:
    return with_sign_of(log1p(abs(x) * 2.0 / (1.0 - abs(x))) * 0.5, x)
