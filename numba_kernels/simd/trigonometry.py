"""Vector sines, tangents and their inverses."""

import math
from fractions import Fraction

import numpy as np

from numba_kernels.simd.convert import convert
from numba_kernels.simd.exact import bits_of, fused, shifter, unless_rare, with_sign_of
from numba_kernels.simd.polynomials import series
from numba_kernels.simd.vector import Vector, constant, fma, where

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")
_LARGEST_REDUCED = {"float32": 2.0**17, "float64": 2.0**40}
"""Three floats of pi are enough up to here. A larger angle goes to the C library."""
_MOST_SQUARE = 0.64
"""Of a reduced angle, which can be a little over pi / 4."""


def _parts(number: Fraction, dtype: str, count: int) -> list[float]:
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(np.dtype(dtype).type(number - sum(map(Fraction, parts)))))
    return parts


def _sine_term(k: int) -> Fraction:
    return Fraction(-((-1) ** k), math.factorial(2 * k + 3))


def _cosine_term(k: int) -> Fraction:
    return Fraction((-1) ** k, math.factorial(2 * k + 4))


def _reduced(x: Vector) -> tuple[Vector, Vector, Vector]:
    """The quarter turns in x, in the low bits of an integer, and the sine and cosine of what is left."""
    shifted = fused(x, 2 / math.pi, shifter(x))
    turns, r = shifted - shifter(x), x
    for part in _parts(_HALF_PI, x.dtype, 3):
        r = fused(turns, -part, r)
    square = r * r
    sine = fma(r * square, series(_sine_term, square, _MOST_SQUARE, (2, 5)), r)
    cosine = fma(square, fma(square, series(_cosine_term, square, _MOST_SQUARE, (2, 5)), -0.5), 1.0)
    return bits_of(shifted), sine, cosine


def _unless_large(x: Vector, name: str, result: Vector) -> Vector:
    return unless_rare(abs(x) > _LARGEST_REDUCED[x.dtype], result, lambda: x.intrinsic(name))


def _sine_after(x: Vector, quarters: int) -> Vector:
    turns, sine, cosine = _reduced(x)
    turns += quarters
    sign = (turns & 2) << np.finfo(x.dtype).bits - 2
    return (bits_of(where((turns & 1).differs(0), cosine, sine)) ^ sign).bits_as(x.dtype)


def sin(x: Vector) -> Vector:
    return _unless_large(x, "sin", where(x.equals(0), x, _sine_after(x, 0)))


def cos(x: Vector) -> Vector:
    return _unless_large(x, "cos", _sine_after(x, 1))


def tan(x: Vector) -> Vector:
    if x.dtype == "float32":
        return convert(tan(convert(x, "float64")), x.dtype)
    turns, sine, cosine = _reduced(x)
    is_odd = (turns & 1).differs(0)
    ratio = where(is_odd, -cosine, sine) / where(is_odd, sine, cosine)
    return _unless_large(x, "tan", where(x.equals(0), x, ratio))


def _plus_eighths(count: Vector, angle: Vector) -> Vector:
    """count * pi / 4 + angle."""
    high, low = _parts(_HALF_PI / 2, angle.dtype, 2)
    return fma(count, high, fma(count, low, angle))


def _arcsine_term(k: int) -> Fraction:
    return Fraction(math.comb(2 * k + 2, k + 1), 4 ** (k + 1) * (2 * k + 3))


def _small_arcsine(x: Vector) -> tuple[Vector, Vector]:
    """Whether |x| is over a half. If so the angle is acos |x|, and otherwise asin |x|."""
    size = abs(x)
    is_steep = size > 0.5
    square = where(is_steep, fma(size, -0.5, 0.5), x * x)
    root = where(is_steep, square.intrinsic("sqrt") * 2.0, size)
    return is_steep, fma(root * square, series(_arcsine_term, square, 0.25, (5, 12)), root)


def arcsin(x: Vector) -> Vector:
    is_steep, angle = _small_arcsine(x)
    return with_sign_of(where(is_steep, _plus_eighths(constant(2, x.dtype), -angle), angle), x)


def arccos(x: Vector) -> Vector:
    is_steep, angle = _small_arcsine(x)
    count = where(is_steep, where(x < 0, constant(4, x.dtype), 0), 2)
    return _plus_eighths(count, with_sign_of(angle, where(is_steep, x, -x)))


def _arctangent_term(k: int) -> Fraction:
    return Fraction(-((-1) ** k), 2 * k + 3)


def arctan2(y: Vector, x: Vector) -> Vector:
    is_steep = abs(y) > abs(x)
    low, high = where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x))
    # Two infinities are like two ones, and two zeros like 0 and 1. The sum below must not overflow.
    scale = where(low > 2.0**64, constant(0.25, x.dtype), 1.0)
    is_infinite = low.equals(math.inf) & high.equals(math.inf)
    low, high = where(is_infinite, 1.0, low * scale), where(is_infinite | high.equals(0), 1.0, high * scale)
    is_middle = low * 2.0 > high
    ratio = where(is_middle, low - high, low) / where(is_middle, low + high, high)
    square = ratio * ratio
    angle = fma(ratio * square, series(_arctangent_term, square, 0.25, (5, 12)), ratio)
    count = where(is_middle, constant(1, x.dtype), 0)
    for mirrors, eighths in ((is_steep, 2.0), (bits_of(x) < 0, 4.0)):
        count, angle = where(mirrors, eighths - count, count), where(mirrors, -angle, angle)
    return with_sign_of(_plus_eighths(count, angle), y)


def arctan(x: Vector) -> Vector:
    return arctan2(x, constant(1, x.dtype, x.lanes))
