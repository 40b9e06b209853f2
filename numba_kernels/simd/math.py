"""What the formulas of the primitives are written with, besides the operators and methods of a vector."""

# ruff: noqa: F401

from numba_kernels.simd.division import floor_divide, gcd, magnitude, modulo, quotient, remainder
from numba_kernels.simd.exact import bits_of
from numba_kernels.simd.functions import (
    cosh,
    erf,
    erfc,
    exp,
    exp2,
    exp_of_nonpositive,
    expm1,
    normal_tail,
    sinh,
    tanh,
)
from numba_kernels.simd.logarithms import arccosh, arcsinh, arctanh, cbrt, log, log1p, log2, log10, power
from numba_kernels.simd.representation import (
    exponent,
    hypot,
    ldexp,
    left_shift,
    mantissa,
    nextafter,
    right_shift,
)
from numba_kernels.simd.trigonometry import arccos, arcsin, arctan, arctan2, cos, sin, tan
from numba_kernels.simd.vector import Vector, at_least, at_most, fma, maximum, minimum, where


def clamp(v: Vector, low: Vector | float, high: Vector | float) -> Vector:
    """Keeps a NaN in v."""
    return at_most(at_least(v, low), high)


def sigmoid(v: Vector) -> Vector:
    decay = exp_of_nonpositive(-abs(v))
    return where(v < 0, decay, 1.0) / (decay + 1.0)


def normal_cdf(v: Vector) -> Vector:
    tail = normal_tail(abs(v))
    return where(v < 0, tail, 1.0 - tail)


def tanh_of_softplus(v: Vector) -> Vector:
    """It is n / (n + 2) with n = e**v (e**v + 2); for v > 0, divided through by e**2v."""
    decay = exp_of_nonpositive(-abs(v))
    above = where(v < 0, decay * (decay + 2.0), fma(decay, 2.0, 1.0))
    return above / (above + where(v < 0, 2.0, decay * decay * 2.0))


def log_of_sum(a: Vector, b: Vector, unit: float = 1.0) -> Vector:
    """log(e**a + e**b), with logarithms counted in `unit`s."""
    gap = -abs(where(a.equals(b), 0.0, a - b))
    return maximum(a, b) + (log1p(exp(gap)) if unit == 1 else log1p(exp2(gap)) / unit)
