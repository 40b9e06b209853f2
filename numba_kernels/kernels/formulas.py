"""Every elementwise formula, written once: the map loop calls these, and epilogues call the map loop."""

import math
import operator
from collections.abc import Callable
from typing import Any

from numba_kernels.simd import division, functions
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, times
from numba_kernels.simd.value import Value, at_least, at_most, constant, fma, maximum, minimum, where
from shapes.dtypes import FLOATS, ITEM_BYTES


def clip(v: Value, low: Value | float, high: Value | float) -> Value:
    return at_most(at_least(v, low), high)


def leaky_relu(v: Value, slope: Value) -> Value:
    return where(v > 0, v, v * slope)


def sigmoid(v: Value) -> Value:
    decay = functions.exp_of_nonpositive(-abs(v))
    return where(v < 0, decay, 1.0) / (decay + 1.0)


def gelu(v: Value) -> Value:
    tail = functions.normal_tail(abs(v))
    return v * where(v < 0, tail, 1.0 - tail)


def gelu_tanh(v: Value) -> Value:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel."""
    scale = 2 * math.sqrt(2 / math.pi)
    return v * sigmoid(v * fma(v * v, 0.044715 * scale, scale))


def hard_sigmoid(v: Value) -> Value:
    return clip(v + 3.0, 0.0, 6.0) * (1 / 6)


def mish(v: Value) -> Value:
    """tanh(softplus(v)) is n / (n + 2) with n = e**v (e**v + 2); for v > 0, divided through by e**2v."""
    decay = functions.exp_of_nonpositive(-abs(v))
    above = where(v < 0, decay * (decay + 2.0), fma(decay, 2.0, 1.0))
    return v * (above / (above + where(v < 0, 2.0, decay * decay * 2.0)))


def fit_bfloat16(v: Value) -> Value:
    """Attention masks hold float32's lowest value, which must not round to an infinity."""
    largest = (2 - 2**-7) * 2.0**127
    return where(abs(v) < math.inf, clip(v, -largest, largest), v)


def power(base: Value, exponent: Value) -> Value:
    """Integers are exact, by squaring. Their negative powers truncate to 0, but for those of 1 and -1."""
    if base.is_real:
        return base.intrinsic("pow", exponent)
    result, square, bits = Variable(constant(1, base.dtype, base.lanes)), Variable(base), Variable(exponent)
    for _ in times(8 * ITEM_BYTES[base.dtype]):
        result.value = where((bits.value & 1).differs(0), result.value * square.value, result.value)
        square.value, bits.value = square.value * square.value, bits.value >> 1
    return where((exponent < 0) & base.differs(1) & (base + 1).differs(0), 0, result.value)


_UNARY: dict[str, Callable[[Value], Value]] = {
    "identity": lambda v: v,
    "exp": functions.exp,
    "erf": functions.erf,
    "tanh": functions.tanh,
    "sigmoid": sigmoid,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "silu": lambda v: v * sigmoid(v),
    "hard_sigmoid": hard_sigmoid,
    "hard_swish": lambda v: v * hard_sigmoid(v),
    "mish": mish,
}
FORMULAS: dict[str, Callable[..., Value]] = {
    **_UNARY,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": maximum,
    "minimum": minimum,
    "leaky": leaky_relu,
    "abs": lambda v: abs(v) if v.is_real else where(v < 0, -v, v),
    "negative": operator.neg,
    "sqrt": lambda v: v.intrinsic("sqrt"),
    "floor": lambda v: v.intrinsic("floor"),
    "ceil": lambda v: v.intrinsic("ceil"),
    "fit_bfloat16": fit_bfloat16,
    "log": lambda v: v.intrinsic("log"),
    "power": power,
    "quotient": division.quotient,
    "remainder": division.remainder,
    "modulo": division.modulo,
    "where": lambda condition, a, b: where(condition.differs(0), a, b),
    "equal": lambda a, b: a.equals(b),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "is_nan": Value.is_nan,
    "not": lambda v: v.equals(0),
    "clip": lambda v, low, high: minimum(maximum(v, low), high),
}


def number_as(number: Any, dtype: str) -> Value:
    return convert(number.real if dtype in FLOATS else number.whole, dtype)


def activator(formula: str, parameters: Any, dtype: str) -> Callable[[Value], Value]:
    """An activation with its run-time parameters already loaded, so that a loop keeps them in registers."""
    first, second = number_as(parameters.first, dtype), number_as(parameters.second, dtype)
    if formula == "clip":
        return lambda v: clip(v, first, second)
    if formula == "scale":
        return lambda v: v * first
    if formula == "leaky_relu":
        return lambda v: leaky_relu(v, first)
    return _UNARY[formula]
