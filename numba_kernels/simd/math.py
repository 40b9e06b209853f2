"""What the formulas of the primitives are written with, besides the operators and methods of a vector."""

from numba_kernels.simd.division import modulo as modulo
from numba_kernels.simd.division import quotient as quotient
from numba_kernels.simd.division import remainder as remainder
from numba_kernels.simd.flow import Variable, times
from numba_kernels.simd.functions import erf as erf
from numba_kernels.simd.functions import exp as exp
from numba_kernels.simd.functions import exp_of_nonpositive, normal_tail
from numba_kernels.simd.functions import tanh as tanh
from numba_kernels.simd.vector import Vector, at_least, at_most, constant
from numba_kernels.simd.vector import fma as fma
from numba_kernels.simd.vector import maximum as maximum
from numba_kernels.simd.vector import minimum as minimum
from numba_kernels.simd.vector import where as where
from shapes.dtypes import ITEM_BYTES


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


def power(base: Vector, exponent: Vector) -> Vector:
    """Integers are exact, by squaring. Their negative powers truncate to 0, but for those of 1 and -1."""
    if base.is_real:
        return base.intrinsic("pow", exponent)
    result, square, bits = Variable(constant(1, base.dtype, base.lanes)), Variable(base), Variable(exponent)
    for _ in times(8 * ITEM_BYTES[base.dtype]):
        result.value = where((bits.value & 1).differs(0), result.value * square.value, result.value)
        square.value, bits.value = square.value * square.value, bits.value >> 1
    return where((exponent < 0) & base.differs(1) & (base + 1).differs(0), 0, result.value)
