"""The logarithm of a softmax's total, which keeps the peak's 1 apart from what is small beside it."""

from numba_kernels.simd.convert import convert
from numba_kernels.simd.functions import exp_of_nonpositive
from numba_kernels.simd.vector import Vector, where


def below_peak(shifted: Vector) -> Vector:
    return where(shifted.equals(0), 0.0, exp_of_nonpositive(shifted))


def at_peak(shifted: Vector) -> Vector:
    return convert(shifted.equals(0), shifted.dtype)


def log_of_total(others: Vector, peaks: Vector) -> Vector:
    """log(peaks + others), without losing `others` where they are tiny beside a single peak's 1."""
    excess = others + (peaks - 1.0)
    rounded = excess + 1.0
    return where(rounded.equals(1), excess, rounded.intrinsic("log") * (excess / (rounded - 1.0)))
