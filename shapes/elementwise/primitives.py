"""The table of elementwise primitives. An entry is all that the library knows of one.

From it come the loop's code, the operator that graphs call, the ONNX converter and what passes may assume.
A formula is given `simd`, the module `numba_kernels.simd.math`, and then a vector for each operand.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from shapes import dtypes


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


def _activation(name: str, formula: Callable[..., object], *onnx: str, is_long: bool = True) -> Primitive:
    """The entry for any function of one float that is worth fusing into a convolution or a product."""
    return Primitive(
        name, formula, "float", cycles=1.5, is_long=is_long, is_activation=True, in_bfloat16=True, onnx=onnx
    )


def _long(name: str, cycles: float, *onnx: str) -> Primitive:
    """The function of one float that has this name in `simd`."""
    return Primitive(name, lambda simd, x: getattr(simd, name)(x), "float", cycles, is_long=True, onnx=onnx)


def _test(name: str, formula: Callable[..., object], *onnx: str) -> Primitive:
    return Primitive(name, formula, "bool", onnx=onnx, magnifies=Magnifies("a comparison"))


_ROUNDS = Magnifies("a rounding")
_LOGARITHM = Magnifies("a logarithm", only_near_zero=True)
_KEPT: Literal["if its operands are"] = "if its operands are"
_TWICE_TANH_SCALE = 2 * math.sqrt(2 / math.pi)
_LARGEST_BFLOAT16 = (2 - 2**-7) * 2.0**127

_TABLE = (
    Primitive("add", lambda simd, a, b: a + b, onnx=("Add",), positive=_KEPT),
    Primitive("subtract", lambda simd, a, b: a - b, onnx=("Sub",)),
    Primitive("multiply", lambda simd, a, b: a * b, onnx=("Mul",), positive=_KEPT),
    Primitive(
        "divide",
        lambda simd, a, b: a / b,
        "float64",
        magnifies=Magnifies("a divisor", (1,), only_near_zero=True),
        positive=_KEPT,
    ),
    Primitive("maximum", lambda simd, a, b: simd.maximum(a, b), onnx=("Or",), positive=_KEPT),
    Primitive("minimum", lambda simd, a, b: simd.minimum(a, b), onnx=("And",), positive=_KEPT),
    Primitive("abs", lambda simd, x: simd.magnitude(x), onnx=("Abs",)),
    Primitive("negative", lambda simd, x: -x, onnx=("Neg",)),
    Primitive("floor", lambda simd, x: x.intrinsic("floor"), "float", onnx=("Floor",), magnifies=_ROUNDS),
    Primitive("ceil", lambda simd, x: x.intrinsic("ceil"), "float", onnx=("Ceil",), magnifies=_ROUNDS),
    Primitive("quotient", lambda simd, a, b: simd.quotient(a, b), cycles=4, magnifies=_ROUNDS),
    Primitive("remainder", lambda simd, a, b: simd.remainder(a, b), cycles=8, magnifies=_ROUNDS),
    Primitive("modulo", lambda simd, a, b: simd.modulo(a, b), cycles=8, magnifies=_ROUNDS),
    Primitive(
        "sqrt",
        lambda simd, x: x.intrinsic("sqrt"),
        "float",
        cycles=0.5,
        onnx=("Sqrt",),
        magnifies=Magnifies("a root", only_near_zero=True),
        positive=_KEPT,
    ),
    replace(_long("log", 1.5, "Log"), magnifies=_LOGARITHM),
    *(replace(_long(name, 2), magnifies=_LOGARITHM) for name in ("log2", "log10", "log1p")),
    _long("sin", 1.5, "Sin"),
    _long("cos", 1.5, "Cos"),
    _long("tan", 2, "Tan"),
    _long("arcsin", 2, "Asin"),
    _long("arccos", 2, "Acos"),
    _long("arctan", 2, "Atan"),
    _long("sinh", 2, "Sinh"),
    _long("cosh", 2, "Cosh"),
    _long("arcsinh", 3, "Asinh"),
    _long("arccosh", 3, "Acosh"),
    _long("arctanh", 3, "Atanh"),
    *(_long(name, 1.5) for name in ("exp2", "expm1")),
    *(_long(name, 4) for name in ("cbrt", "erfc")),
    Primitive("ndtr", lambda simd, x: simd.erfc(-x, 0.5) * 0.5, "float", cycles=4),
    Primitive("arctan2", lambda simd, y, x: simd.arctan2(y, x), "float", cycles=2),
    Primitive("hypot", lambda simd, a, b: simd.hypot(a, b), "float", cycles=2),
    Primitive("logaddexp", lambda simd, a, b: simd.log_of_sum(a, b), "float", cycles=4),
    Primitive("logaddexp2", lambda simd, a, b: simd.log_of_sum(a, b, math.log(2)), "float", cycles=4),
    Primitive(
        "power",
        lambda simd, base, exponent: simd.power(base, exponent),
        cycles=6,
        magnifies=Magnifies("a root or a reciprocal", (0,), only_near_zero=True),
        positive=_KEPT,
    ),
    Primitive("identity", lambda simd, x: x),
    Primitive("rint", lambda simd, x: x.intrinsic("rint"), "float", onnx=("Round",), magnifies=_ROUNDS),
    Primitive("trunc", lambda simd, x: x.intrinsic("trunc"), "float", magnifies=_ROUNDS),
    Primitive("floor_divide", lambda simd, a, b: simd.floor_divide(a, b), cycles=8, magnifies=_ROUNDS),
    Primitive(
        "sign",
        lambda simd, x: simd.where(x > 0, 1, simd.where(x < 0, -1, simd.magnitude(x))),
        onnx=("Sign",),
        magnifies=Magnifies("a comparison"),
    ),
    Primitive("copysign", lambda simd, a, b: a.intrinsic("copysign", b), "float"),
    Primitive("signbit", lambda simd, x: simd.bits_of(x) < 0 if x.is_real else x < 0, "bool"),
    Primitive("nextafter", lambda simd, a, b: simd.nextafter(a, b), "float"),
    Primitive("ldexp", lambda simd, x, whole: simd.ldexp(x, whole), "float", cycles=1),
    Primitive("mantissa", lambda simd, x: simd.mantissa(x), "float"),
    Primitive("exponent", lambda simd, x: simd.exponent(x), "float"),
    Primitive("bitwise_and", lambda simd, a, b: a & b, "integer"),
    Primitive("bitwise_or", lambda simd, a, b: a | b, "integer"),
    Primitive("bitwise_xor", lambda simd, a, b: a ^ b, "integer"),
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
    ),
    Primitive("clip", lambda simd, x, low, high: simd.minimum(simd.maximum(x, low), high)),
    # A quicker clip, for bounds that are not NaN.
    Primitive("clamp", lambda simd, x, low, high: simd.clamp(x, low, high)),
    Primitive("leaky", lambda simd, x, slope: simd.where(x > 0, x, x * slope), onnx=("PRelu",)),
    # Attention masks hold float32's lowest value, which must not round to an infinity.
    Primitive(
        "fit_bfloat16",
        lambda simd, x: simd.where(
            abs(x) < math.inf, simd.clamp(x, -_LARGEST_BFLOAT16, _LARGEST_BFLOAT16), x
        ),
        "float",
    ),
    replace(_activation("exp", lambda simd, x: simd.exp(x), "Exp"), positive="always", in_bfloat16=False),
    replace(_activation("sigmoid", lambda simd, x: simd.sigmoid(x), "Sigmoid"), positive="always"),
    replace(_activation("erf", lambda simd, x: simd.erf(x), "Erf"), in_bfloat16=False),
    _activation("tanh", lambda simd, x: simd.tanh(x), "Tanh"),
    _activation("gelu", lambda simd, x: x * simd.normal_cdf(x)),
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel.
    _activation(
        "gelu_tanh",
        lambda simd, x: (
            x * simd.sigmoid(x * simd.fma(x * x, 0.044715 * _TWICE_TANH_SCALE, _TWICE_TANH_SCALE))
        ),
    ),
    _activation("silu", lambda simd, x: x * simd.sigmoid(x)),
    _activation("mish", lambda simd, x: x * simd.tanh_of_softplus(x), "Mish"),
    _activation("hard_sigmoid", lambda simd, x: simd.clamp(x + 3.0, 0.0, 6.0) * (1 / 6), is_long=False),
    _activation(
        "hard_swish",
        lambda simd, x: x * (simd.clamp(x + 3.0, 0.0, 6.0) * (1 / 6)),
        "HardSwish",
        is_long=False,
    ),
)
PRIMITIVES = {primitive.name: primitive for primitive in _TABLE}
