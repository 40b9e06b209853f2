"""Vector exp, erf, tanh and their kin. docs/accuracy.md states their error bounds."""

import math
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from numba_kernels.simd.convert import convert
from numba_kernels.simd.exact import scaled, shifter, two_product, unless_rare, with_sign_of
from numba_kernels.simd.polynomials import approximate, coefficients, polynomial, series
from numba_kernels.simd.vector import Vector, at_least, at_most, fma, where

_HALF_LN2 = math.log(2) / 2
# ln 2 in two parts, the first so short that its product with any exponent is exact.
LN2_PARTS = {
    "float32": (0.693359375, math.log(2) - 0.693359375),
    "float64": (0.6931471803691238, 1.9082149292705877e-10),
}
_NEAR_ZERO = 0.625


def _exp_remainder(r: float) -> float:
    """(exp(r) - 1 - r) / r**2."""
    return math.fsum(r**k / math.factorial(k + 2) for k in range(20))


def exp_remainder(r: Vector) -> Vector:
    return approximate(_exp_remainder, r, -_HALF_LN2, _HALF_LN2, (4, 10))


def _split_exp(x: Vector, less_one: bool = False) -> tuple[Vector, Vector]:
    """exp(x) as a value near 1, and a power of two in the place of a float's exponent.

    With `less_one`, 1 is taken from the value without loss of digits. The power is then rounded a little
    downwards, since a value below 0 would cancel against it.
    """
    info = np.finfo(x.dtype)
    # Adding this leaves the nearest integer in the low bits, biased as an exponent is.
    biased = shifter(x) + (info.maxexp - 1)
    shifted = fma(x - _HALF_LN2 / 2 if less_one else x, 1 / math.log(2), biased)
    power = shifted - biased
    high, low = LN2_PARTS[x.dtype]
    r = fma(power, -low, fma(power, -high, x))
    if not less_one:
        near = fma(fma(exp_remainder(r), r, 1.0), r, 1.0)
    else:
        series = [1 / math.factorial(k) for k in range(2, 17 if x.dtype == "float64" else 10)]
        near = fma(polynomial(r, series), r * r, r)
    return near, shifted.bits_as(f"int{info.bits}") << info.nmant


def _underflows(x: Vector) -> Vector:
    return x < math.log(np.finfo(x.dtype).smallest_normal) + 0.001


def exp_of_nonpositive(x: Vector) -> Vector:
    """Results that would be subnormal are 0."""
    near_one, exponent = _split_exp(x)
    return where(_underflows(x), 0.0, near_one * exponent.bits_as(x.dtype))


def _bounded(x: Vector, reach: float) -> Vector:
    return at_least(at_most(x, reach), -reach)


def exp(x: Vector) -> Vector:
    near_one, exponent = _split_exp(x)
    info = np.finfo(x.dtype)

    def near_the_ends() -> Vector:
        bounded = _bounded(x, info.maxexp)
        whole = fma(bounded, 1 / math.log(2), shifter(x)) - shifter(x)
        r = fma(whole, -LN2_PARTS[x.dtype][1], fma(whole, -LN2_PARTS[x.dtype][0], bounded))
        # A product that underflows is slow, and masks are full of values that would.
        vanishes = x < math.log(info.smallest_subnormal) - 1
        return scaled(where(vanishes, 0.0, fma(fma(exp_remainder(r), r, 1.0), r, 1.0)), whole)

    is_extreme = abs(x) > -math.log(info.smallest_normal) - 1
    return unless_rare(is_extreme, near_one * where(is_extreme, 0, exponent).bits_as(x.dtype), near_the_ends)


def exp2(x: Vector) -> Vector:
    bounded = _bounded(x, 1.5 * np.finfo(x.dtype).maxexp)
    whole = (bounded + shifter(x)) - shifter(x)
    r = (bounded - whole) * math.log(2)
    return scaled(fma(fma(exp_remainder(r), r, 1.0), r, 1.0), whole)


def _half_expm1(x: Vector) -> Vector:
    """Halved, it overflows no sooner than sinh does."""
    info = np.finfo(x.dtype)
    near_zero, exponent = _split_exp(at_least(at_most(x, math.log(info.max) + 1), -40.0), less_one=True)
    quarter = (exponent - (2 << info.nmant)).bits_as(x.dtype)
    return fma(near_zero, quarter, quarter - 0.25) * 2.0


def _unless_tiny(x: Vector, result: Vector) -> Vector:
    """For a function that is x itself near 0."""
    return where(abs(x) < float(np.finfo(x.dtype).eps) / 4, x, result)


def expm1(x: Vector) -> Vector:
    return _unless_tiny(x, _half_expm1(x) * 2.0)


def sinh(x: Vector) -> Vector:
    half = _half_expm1(abs(x))
    bounded = at_most(half, 2.0**64)
    return _unless_tiny(x, with_sign_of(fma(bounded / (bounded + 0.5), 0.5, half), x))


def cosh(x: Vector) -> Vector:
    half = _half_expm1(abs(x)) + 0.5
    return half + 0.25 / half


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


def _erfc_over_bell(z: Vector) -> Vector:
    """erfc(z) exp(z**2), for z that is not negative."""
    reach = _ERFC_REACH[z.dtype]
    inverse = 1.0 / (at_most(z, reach + 1) + _ERFC_KNEE)
    u = fma(inverse, -2 * _ERFC_KNEE, 1.0)
    flat = approximate(_scaled_erfc, u, -1.0, (reach - _ERFC_KNEE) / (reach + _ERFC_KNEE), (8, 20))
    return flat * inverse


def erfc_of_nonnegative(z: Vector) -> Vector:
    return exp_of_nonpositive(-z * z) * _erfc_over_bell(z)


def erfc(x: Vector, scale: float = 1.0) -> Vector:
    """Of x * sqrt(scale), for a scale that is a power of two. Its tail keeps its digits."""
    if x.dtype == "float32":
        return convert(erfc(convert(x, "float64"), scale), x.dtype)
    size = at_most(abs(x), 64.0)
    square, lost = two_product(size, size * scale)
    ratio = _erfc_over_bell(size * math.sqrt(scale))
    tail = exp(-square) * fma(-lost, ratio, ratio)
    return where(x < 0, 2.0 - tail, where(x.equals(0), 1.0, tail))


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
    exponent, biased = at_least(polynomial(x, _log2_of_normal_tail()), -127.0), 1.5 * 2.0**23 + 127
    shifted = exponent + biased
    near_one = polynomial(exponent - (shifted - biased), coefficients(_power_of_two, -0.5, 0.5, 5))
    return near_one * (shifted.bits_as("int32") << 23).bits_as("float32")


def _erf_term(k: int) -> Fraction:
    return Fraction((-1) ** k, math.factorial(k) * (2 * k + 1)) * Fraction(2 / math.sqrt(math.pi))


def erf(x: Vector) -> Vector:
    small = x * series(_erf_term, x * x, _NEAR_ZERO**2, (4, 9))
    return where(abs(x) < _NEAR_ZERO, small, (1.0 - erfc_of_nonnegative(abs(x))).intrinsic("copysign", x))
