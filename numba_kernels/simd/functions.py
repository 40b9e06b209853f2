"""Vector exp, erf and tanh. docs/accuracy.md states their error bounds.

Each polynomial is interpolated at Chebyshev points when a kernel compiles, so one text serves both types.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from numba_kernels.simd.vector import Vector, at_least, at_most, fma, where

_HALF_LN2 = math.log(2) / 2
# ln 2 in two parts, the first so short that its product with any exponent is exact.
_LN2_PARTS = {
    "float32": (0.693359375, math.log(2) - 0.693359375),
    "float64": (0.6931471803691238, 1.9082149292705877e-10),
}
_NEAR_ZERO = 0.625


@cache
def _coefficients(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    fit = Chebyshev.interpolate(np.vectorize(function), degree, domain=(low, high))
    return list(map(float, fit.convert(kind=Polynomial).coef))


def _polynomial(x: Vector, coefficients: list[float]) -> Vector:
    *rest, second, first = coefficients
    total = fma(x, first, second)
    for coefficient in reversed(rest):
        total = fma(total, x, coefficient)
    return total


def _approximate(
    function: Callable[[float], float], x: Vector, low: float, high: float, degrees: tuple[int, int]
) -> Vector:
    """`degrees` is for float32 and float64."""
    return _polynomial(x, _coefficients(function, low, high, degrees[x.dtype == "float64"]))


def _exp_remainder(r: float) -> float:
    """(exp(r) - 1 - r) / r**2."""
    return math.fsum(r**k / math.factorial(k + 2) for k in range(20))


def _split_exp(x: Vector, less_one: bool = False) -> tuple[Vector, Vector]:
    """exp(x) as a value near 1, and a power of two in the place of a float's exponent.

    With `less_one`, 1 is taken from the value without loss of digits. The power is then rounded a little
    downwards, since a value below 0 would cancel against it.
    """
    info = np.finfo(x.dtype)
    # Adding this leaves the nearest integer in the low bits, biased as an exponent is.
    shifter = 1.5 * 2.0**info.nmant + (info.maxexp - 1)
    shifted = fma(x - _HALF_LN2 / 2 if less_one else x, 1 / math.log(2), shifter)
    power = shifted - shifter
    high, low = _LN2_PARTS[x.dtype]
    r = fma(power, -low, fma(power, -high, x))
    if not less_one:
        near = fma(fma(_approximate(_exp_remainder, r, -_HALF_LN2, _HALF_LN2, (4, 10)), r, 1.0), r, 1.0)
    else:
        series = [1 / math.factorial(k) for k in range(2, 17 if x.dtype == "float64" else 10)]
        near = fma(_polynomial(r, series), r * r, r)
    return near, shifted.bits_as(f"int{info.bits}") << info.nmant


def _underflows(x: Vector) -> Vector:
    return x < math.log(np.finfo(x.dtype).smallest_normal) + 0.001


def exp_of_nonpositive(x: Vector) -> Vector:
    """Results that would be subnormal are 0."""
    near_one, exponent = _split_exp(x)
    return where(_underflows(x), 0.0, near_one * exponent.bits_as(x.dtype))


def exp(x: Vector) -> Vector:
    near_one, exponent = _split_exp(x)
    info = np.finfo(x.dtype)
    scaled = (near_one.bits_as(exponent.dtype) + exponent - (info.maxexp - 1 << info.nmant)).bits_as(x.dtype)
    return where(x < math.log(np.finfo(x.dtype).max), where(_underflows(x), 0.0, scaled), x + math.inf)


def tanh(x: Vector) -> Vector:
    """e / (e + 2), where e is exp(2x) - 1. From 20 on that is 1 in any type."""
    near_zero, exponent = _split_exp(at_most(abs(x), 20.0) * 2.0, less_one=True)
    scale = exponent.bits_as(x.dtype)
    excess = fma(near_zero, scale, scale - 1.0)
    divisor = excess + 2.0
    ratio, lost = excess / divisor, where(excess < 1024.0, excess - (divisor - 2.0), 0.0)
    # Make up for the rounding of the divisor, whose inverse is (1 - ratio) / 2.
    return fma(ratio * lost, fma(ratio, 0.5, -0.5), ratio).intrinsic("copysign", x)


_ERFC_KNEE = 3.0
_ERFC_REACH = {"float32": 9.5, "float64": 26.5}


def _scaled_erfc(u: float) -> float:
    """exp(z**2) erfc(z) (z + knee), which is nearly flat in u = (z - knee) / (z + knee)."""
    z = _ERFC_KNEE * (1 + u) / (1 - u)
    lost_in_squaring = float(Fraction(z) ** 2 - Fraction(z * z))
    return math.exp(z * z) * math.erfc(z) * (1 + lost_in_squaring) * (z + _ERFC_KNEE)


def erfc_of_nonnegative(z: Vector) -> Vector:
    reach = _ERFC_REACH[z.dtype]
    inverse = 1.0 / (at_most(z, reach) + _ERFC_KNEE)
    u = fma(inverse, -2 * _ERFC_KNEE, 1.0)
    scaled = _approximate(_scaled_erfc, u, -1.0, (reach - _ERFC_KNEE) / (reach + _ERFC_KNEE), (8, 20))
    return exp_of_nonpositive(-z * z) * (scaled * inverse)


@cache
def _log2_of_normal_tail() -> list[float]:
    """Fitted most closely where the tail is large. Past 6 it goes on falling, at this degree."""
    x = 3 * (1 - np.cos(np.linspace(0, np.pi, 400)))
    tail = np.array([math.erfc(value * math.sqrt(0.5)) / 2 for value in x])
    fit = Chebyshev.fit(x, np.log2(tail), 8, w=np.clip(8 * tail, 1e-4, 1))
    return list(map(float, fit.convert(kind=Polynomial).coef))


def _power_of_two(x: float) -> float:
    return 2.0**x


def normal_tail(x: Vector) -> Vector:
    """The chance that a standard normal value is above x, which is not negative."""
    if x.dtype == "float64":
        return erfc_of_nonnegative(x * math.sqrt(0.5)) * 0.5
    # One power of 2 takes half the instructions. At -127 the bits of its scale are those of 0.
    exponent, shifter = at_least(_polynomial(x, _log2_of_normal_tail()), -127.0), 1.5 * 2.0**23 + 127
    shifted = exponent + shifter
    near_one = _polynomial(exponent - (shifted - shifter), _coefficients(_power_of_two, -0.5, 0.5, 5))
    return near_one * (shifted.bits_as("int32") << 23).bits_as("float32")


def _erf_over_x(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def erf(x: Vector) -> Vector:
    small = x * _approximate(_erf_over_x, x * x, 0.0, _NEAR_ZERO**2, (4, 9))
    return where(abs(x) < _NEAR_ZERO, small, (1.0 - erfc_of_nonnegative(abs(x))).intrinsic("copysign", x))
