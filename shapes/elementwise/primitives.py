"""The table of elementwise primitives. An entry is all that the library knows of one.

From it come the loop's code, the operator that graphs call, the ONNX converter and what passes may assume.
A formula is given `simd`, the module `numba_kernels.simd.math`, and then a vector for each operand.
Its rule, `back`, is given `np`, which has NumPy's functions and these primitives; the gradient `g` of the
result; the result `y`; and the operands. It returns their gradients, which at kinks and ties are PyTorch's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from shapes import dtypes

Rule = Callable[..., Any]


@dataclass(frozen=True)
class Magnifies:
    """How a primitive makes a tiny error in an operand large, so that Winograd must not feed it."""

    as_what: str
    operands: tuple[int, ...] = (0, 1)
    only_near_zero: bool = False


@dataclass(frozen=True)
class Primitive:
    name: str
    formula: Callable[..., object]
    result: Literal["same", "float", "float64", "bool", "integer"] = "same"
    """Its type: the operands' own; for integers float32, or float64; that of a test; or their own,
    which must not be a float."""
    cycles: float = 0.0
    """Roughly, for one element. 0 if moving the element costs more."""
    is_long: bool = False
    """A long chain of instructions, each of which waits for the last. Its loop takes two vectors at once."""
    is_activation: bool = False
    """It makes a float of one operand, and a graph may fuse it into the node before it."""
    in_bfloat16: bool = False
    """Whether a graph may store its operands and result as bfloat16."""
    onnx: tuple[str, ...] = ()
    """The ONNX operators that are just this, with no attributes."""
    magnifies: Magnifies | None = None
    positive: Literal["always", "if its operands are", "unknown"] = "unknown"
    back: Rule | None = None
    """Any primitive that can give a float has one."""

    @property
    def arity(self) -> int:
        return self.formula.__code__.co_argcount - 1

    def dtype_for(self, promoted: str) -> str:
        """The type that it is computed in."""
        if promoted in dtypes.FLOATS and self.result == "integer":
            raise TypeError(f"{self.name}: it takes integers, not {promoted}.")
        if promoted in dtypes.FLOATS or self.result in ("same", "bool", "integer"):
            return promoted
        return "float32" if self.result == "float" else "float64"


def _activation(
    name: str, formula: Callable[..., object], back: Rule, *onnx: str, is_long: bool = True
) -> Primitive:
    """The entry for any function of one float that is worth fusing into a convolution or a product."""
    return Primitive(
        name, formula, "float", 1.5, is_long, is_activation=True, in_bfloat16=True, onnx=onnx, back=back
    )


def _long(name: str, cycles: float, back: Rule, *onnx: str) -> Primitive:
    """The function of one float that has this name in `simd`."""
    return Primitive(
        name, lambda simd, x: getattr(simd, name)(x), "float", cycles, is_long=True, onnx=onnx, back=back
    )


def _flat(np: Any, g: Any, *values: Any) -> tuple[()]:
    return ()


def _unchanged(np: Any, g: Any, *values: Any) -> Any:
    return g


def _of_quotient(np: Any, g: Any, y: Any, a: Any, b: Any) -> Any:
    return g / b, -g * (y / b)


def _to_the_larger(np: Any, g: Any, y: Any, a: Any, b: Any) -> Any:
    share = np.where(a == b, g * 0.5, g)
    return np.where(a < b, 0, share), np.where(a > b, 0, share)


def _within_bounds(np: Any, g: Any, y: Any, x: Any, low: Any, high: Any) -> Any:
    below, above = (x < low) & (low < high), (x > high) | (high < low)
    return np.where((x >= low) & (x <= high), g, 0), np.where(below, g, 0), np.where(above, g, 0)


def _of_power(np: Any, g: Any, y: Any, x: Any, power: Any) -> Any:
    of_power = g * np.where((x == 0) & (power >= 0), 0, y * np.log(x))
    return np.where(power == 0, 0, g * (power * x ** (power - 1))), of_power


def _of_gelu_tanh(np: Any, g: Any, y: Any, x: Any) -> Any:
    gate = np.sigmoid(x * (x * x * 0.044715 + 1) * _TWICE_TANH_SCALE)
    return g * gate * (1 + x * (1 - gate) * (x * x * (3 * 0.044715) + 1) * _TWICE_TANH_SCALE)


def _of_mish(np: Any, g: Any, y: Any, x: Any) -> Any:
    gate = np.tanh(np.logaddexp(x, 0))
    return g * (gate + x * np.sigmoid(x) * (1 - gate * gate))


def _test(name: str, formula: Callable[..., object], *onnx: str) -> Primitive:
    return Primitive(name, formula, "bool", onnx=onnx, magnifies=Magnifies("a comparison"))


_ROUNDS = Magnifies("a rounding")
_LOGARITHM = Magnifies("a logarithm", only_near_zero=True)
_KEPT: Literal["if its operands are"] = "if its operands are"
_TWICE_TANH_SCALE = 2 * math.sqrt(2 / math.pi)
_LN2, _ERF_SLOPE, _BELL_PEAK = math.log(2), 2 / math.sqrt(math.pi), 1 / math.sqrt(2 * math.pi)
_LARGEST_BFLOAT16 = (2 - 2**-7) * 2.0**127

_TABLE = (
    Primitive(
        "add", lambda simd, a, b: a + b, onnx=("Add",), positive=_KEPT, back=lambda np, g, y, a, b: (g, g)
    ),
    Primitive("subtract", lambda simd, a, b: a - b, onnx=("Sub",), back=lambda np, g, y, a, b: (g, -g)),
    Primitive(
        "multiply",
        lambda simd, a, b: a * b,
        onnx=("Mul",),
        positive=_KEPT,
        back=lambda np, g, y, a, b: (g * b, g * a),
    ),
    Primitive(
        "divide",
        lambda simd, a, b: a / b,
        "float64",
        magnifies=Magnifies("a divisor", (1,), only_near_zero=True),
        positive=_KEPT,
        back=_of_quotient,
    ),
    Primitive(
        "maximum", lambda simd, a, b: simd.maximum(a, b), onnx=("Or",), positive=_KEPT, back=_to_the_larger
    ),
    Primitive(
        "minimum",
        lambda simd, a, b: simd.minimum(a, b),
        onnx=("And",),
        positive=_KEPT,
        back=lambda np, g, y, a, b: _to_the_larger(np, g, y, b, a),
    ),
    Primitive(
        "abs", lambda simd, x: simd.magnitude(x), onnx=("Abs",), back=lambda np, g, y, x: g * np.sign(x)
    ),
    Primitive("negative", lambda simd, x: -x, onnx=("Neg",), back=lambda np, g, y, x: -g),
    Primitive(
        "floor", lambda simd, x: x.intrinsic("floor"), "float", onnx=("Floor",), magnifies=_ROUNDS, back=_flat
    ),
    Primitive(
        "ceil", lambda simd, x: x.intrinsic("ceil"), "float", onnx=("Ceil",), magnifies=_ROUNDS, back=_flat
    ),
    Primitive(
        "quotient", lambda simd, a, b: simd.quotient(a, b), cycles=4, magnifies=_ROUNDS, back=_of_quotient
    ),
    Primitive(
        "remainder",
        lambda simd, a, b: simd.remainder(a, b),
        cycles=8,
        magnifies=_ROUNDS,
        back=lambda np, g, y, a, b: (g, -g * np.trunc(a / b)),
    ),
    Primitive(
        "modulo",
        lambda simd, a, b: simd.modulo(a, b),
        cycles=8,
        magnifies=_ROUNDS,
        back=lambda np, g, y, a, b: (g, -g * (a // b)),
    ),
    Primitive(
        "sqrt",
        lambda simd, x: x.intrinsic("sqrt"),
        "float",
        cycles=0.5,
        onnx=("Sqrt",),
        magnifies=Magnifies("a root", only_near_zero=True),
        positive=_KEPT,
        back=lambda np, g, y, x: g / (2 * y),
    ),
    replace(_long("log", 1.5, lambda np, g, y, x: g / x, "Log"), magnifies=_LOGARITHM),
    replace(_long("log2", 2, lambda np, g, y, x: g / (x * _LN2)), magnifies=_LOGARITHM),
    replace(_long("log10", 2, lambda np, g, y, x: g / (x * math.log(10))), magnifies=_LOGARITHM),
    replace(_long("log1p", 2, lambda np, g, y, x: g / (x + 1), "Log1p"), magnifies=_LOGARITHM),
    _long("sin", 1.5, lambda np, g, y, x: g * np.cos(x), "Sin"),
    _long("cos", 1.5, lambda np, g, y, x: -g * np.sin(x), "Cos"),
    _long("tan", 2, lambda np, g, y, x: g * (1 + y * y), "Tan"),
    _long("arcsin", 2, lambda np, g, y, x: g / np.sqrt((1 - x) * (1 + x)), "Asin"),
    _long("arccos", 2, lambda np, g, y, x: -g / np.sqrt((1 - x) * (1 + x)), "Acos"),
    _long("arctan", 2, lambda np, g, y, x: g / (1 + x * x), "Atan"),
    _long("sinh", 2, lambda np, g, y, x: g * np.cosh(x), "Sinh"),
    _long("cosh", 2, lambda np, g, y, x: g * np.sinh(x), "Cosh"),
    _long("arcsinh", 3, lambda np, g, y, x: g / np.hypot(x, 1), "Asinh"),
    _long("arccosh", 3, lambda np, g, y, x: g / np.sqrt((x - 1) * (x + 1) + 0.0), "Acosh"),
    _long("arctanh", 3, lambda np, g, y, x: g / ((1 - x) * (1 + x)), "Atanh"),
    _long("exp2", 1.5, lambda np, g, y, x: g * y * _LN2),
    _long("expm1", 1.5, lambda np, g, y, x: g * np.exp(x), "Expm1"),
    _long("cbrt", 4, lambda np, g, y, x: g / (3 * y * y)),
    _long("erfc", 4, lambda np, g, y, x: g * np.exp(-x * x) * -_ERF_SLOPE),
    Primitive(
        "ndtr",
        lambda simd, x: simd.erfc(-x, 0.5) * 0.5,
        "float",
        cycles=4,
        back=lambda np, g, y, x: g * np.exp(x * x * -0.5) * _BELL_PEAK,
    ),
    Primitive(
        "arctan2",
        lambda simd, y, x: simd.arctan2(y, x),
        "float",
        cycles=2,
        back=lambda np, g, y, a, b: (
            b * (share := np.where((a == 0) & (b == 0), 0, g / (a * a + b * b))),
            -a * share,
        ),
    ),
    Primitive(
        "hypot",
        lambda simd, a, b: simd.hypot(a, b),
        "float",
        cycles=2,
        back=lambda np, g, y, a, b: (g * (a / y), g * (b / y)),
    ),
    Primitive(
        "logaddexp",
        lambda simd, a, b: simd.log_of_sum(a, b),
        "float",
        cycles=4,
        back=lambda np, g, y, a, b: (g * np.sigmoid(a - b), g * np.sigmoid(b - a)),
    ),
    Primitive(
        "logaddexp2",
        lambda simd, a, b: simd.log_of_sum(a, b, math.log(2)),
        "float",
        cycles=4,
        back=lambda np, g, y, a, b: (g * np.sigmoid((a - b) * _LN2), g * np.sigmoid((b - a) * _LN2)),
    ),
    Primitive(
        "power",
        lambda simd, base, exponent: simd.power(base, exponent),
        cycles=6,
        magnifies=Magnifies("a root or a reciprocal", (0,), only_near_zero=True),
        positive=_KEPT,
        back=_of_power,
    ),
    Primitive("identity", lambda simd, x: x, back=_unchanged),
    Primitive(
        "rint", lambda simd, x: x.intrinsic("rint"), "float", onnx=("Round",), magnifies=_ROUNDS, back=_flat
    ),
    Primitive("trunc", lambda simd, x: x.intrinsic("trunc"), "float", magnifies=_ROUNDS, back=_flat),
    Primitive(
        "floor_divide", lambda simd, a, b: simd.floor_divide(a, b), cycles=8, magnifies=_ROUNDS, back=_flat
    ),
    Primitive(
        "sign",
        lambda simd, x: simd.where(x > 0, 1, simd.where(x < 0, -1, simd.magnitude(x))),
        onnx=("Sign",),
        magnifies=Magnifies("a comparison"),
        back=_flat,
    ),
    Primitive(
        "copysign",
        lambda simd, a, b: a.intrinsic("copysign", b),
        "float",
        back=lambda np, g, y, a, b: g * np.where(a == 0, 0, y / a),
    ),
    Primitive("signbit", lambda simd, x: simd.bits_of(x) < 0 if x.is_real else x < 0, "bool"),
    Primitive("nextafter", lambda simd, a, b: simd.nextafter(a, b), "float", back=_unchanged),
    Primitive(
        "ldexp",
        lambda simd, x, whole: simd.ldexp(x, whole),
        "float",
        cycles=1,
        back=lambda np, g, y, x, whole: np.ldexp(g, whole),
    ),
    Primitive(
        "mantissa",
        lambda simd, x: simd.mantissa(x),
        "float",
        back=lambda np, g, y, x: np.ldexp(g, -np.exponent(x)),
    ),
    Primitive("exponent", lambda simd, x: simd.exponent(x), "float", back=_flat),
    Primitive("bitwise_and", lambda simd, a, b: a & b, "integer", onnx=("BitwiseAnd",)),
    Primitive("bitwise_or", lambda simd, a, b: a | b, "integer", onnx=("BitwiseOr",)),
    Primitive("bitwise_xor", lambda simd, a, b: a ^ b, "integer", onnx=("BitwiseXor", "Xor")),
    Primitive("bitwise_count", lambda simd, x: simd.magnitude(x).intrinsic("ctpop"), "integer"),
    Primitive("left_shift", lambda simd, x, count: simd.left_shift(x, count), "integer"),
    Primitive("right_shift", lambda simd, x, count: simd.right_shift(x, count), "integer"),
    Primitive("gcd", lambda simd, a, b: simd.gcd(a, b), "integer", cycles=50),
    _test("equal", lambda simd, a, b: a.equals(b), "Equal"),
    _test("not_equal", lambda simd, a, b: a.differs(b)),
    _test("greater", lambda simd, a, b: a > b, "Greater"),
    _test("greater_equal", lambda simd, a, b: a >= b, "GreaterOrEqual"),
    _test("less", lambda simd, a, b: a < b, "Less"),
    _test("less_equal", lambda simd, a, b: a <= b, "LessOrEqual"),
    _test("not", lambda simd, x: x.equals(0), "Not"),
    Primitive("is_nan", lambda simd, x: x.is_nan(), "bool", onnx=("IsNaN",)),
    Primitive(
        "where",
        lambda simd, condition, a, b: simd.where(condition.differs(0), a, b),
        onnx=("Where",),
        magnifies=Magnifies("a comparison", (0,)),
        back=lambda np, g, y, chosen, a, b: (None, np.where(chosen, g, 0), np.where(chosen, 0, g)),
    ),
    Primitive(
        "clip", lambda simd, x, low, high: simd.minimum(simd.maximum(x, low), high), back=_within_bounds
    ),
    # A quicker clip, for bounds that are not NaN.
    Primitive("clamp", lambda simd, x, low, high: simd.clamp(x, low, high), back=_within_bounds),
    Primitive(
        "leaky",
        lambda simd, x, slope: simd.where(x > 0, x, x * slope),
        onnx=("PRelu",),
        back=lambda np, g, y, x, slope: (np.where(x > 0, g, g * slope), np.where(x > 0, 0, g * x)),
    ),
    # Attention masks hold float32's lowest value, which must not round to an infinity.
    Primitive(
        "fit_bfloat16",
        lambda simd, x: simd.where(
            abs(x) < math.inf, simd.clamp(x, -_LARGEST_BFLOAT16, _LARGEST_BFLOAT16), x
        ),
        "float",
        back=_unchanged,
    ),
    replace(
        _activation("exp", lambda simd, x: simd.exp(x), lambda np, g, y, x: g * y, "Exp"),
        positive="always",
        in_bfloat16=False,
    ),
    replace(
        _activation(
            "sigmoid", lambda simd, x: simd.sigmoid(x), lambda np, g, y, x: g * y * (1 - y), "Sigmoid"
        ),
        positive="always",
    ),
    replace(
        _activation(
            "erf", lambda simd, x: simd.erf(x), lambda np, g, y, x: g * np.exp(-x * x) * _ERF_SLOPE, "Erf"
        ),
        in_bfloat16=False,
    ),
    _activation("tanh", lambda simd, x: simd.tanh(x), lambda np, g, y, x: g * (1 - y * y), "Tanh"),
    _activation(
        "gelu",
        lambda simd, x: x * simd.normal_cdf(x),
        lambda np, g, y, x: (
            g * (np.erf(x * math.sqrt(0.5)) * 0.5 + 0.5 + x * np.exp(x * x * -0.5) * _BELL_PEAK)
        ),
    ),
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel.
    _activation(
        "gelu_tanh",
        lambda simd, x: (
            x * simd.sigmoid(x * simd.fma(x * x, 0.044715 * _TWICE_TANH_SCALE, _TWICE_TANH_SCALE))
        ),
        _of_gelu_tanh,
    ),
    _activation(
        "silu",
        lambda simd, x: x * simd.sigmoid(x),
        lambda np, g, y, x: g * (gate := np.sigmoid(x)) * (1 + x * (1 - gate)),
    ),
    _activation("mish", lambda simd, x: x * simd.tanh_of_softplus(x), _of_mish, "Mish"),
    _activation(
        "hard_sigmoid",
        lambda simd, x: simd.clamp(x + 3.0, 0.0, 6.0) * (1 / 6),
        lambda np, g, y, x: np.where(abs(x) < 3, g * (1 / 6), 0),
        is_long=False,
    ),
    _activation(
        "hard_swish",
        lambda simd, x: x * (simd.clamp(x + 3.0, 0.0, 6.0) * (1 / 6)),
        lambda np, g, y, x: np.where(x <= -3, 0, np.where(x < 3, g * (x * (1 / 3) + 0.5), g)),
        "HardSwish",
        is_long=False,
    ),
)
PRIMITIVES = {primitive.name: primitive for primitive in _TABLE}
