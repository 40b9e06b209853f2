"""Ufuncs and operators. NumPy says in which types each works, and a primitive or a formula does it."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from numba_kernels.graph.numpy.operands import applied, delivered, is_weak, lifted
from numba_kernels.graph.protocol import FORMS, call_form, refuse, traces
from numba_kernels.graph.traced import Traced, order_of
from numba_kernels.ops import elementwise, matmul
from shapes import dtypes
from shapes.elementwise.primitives import PRIMITIVES
from shapes.symbolic.size import present

_RENAMED = {
    "absolute": "abs",
    "fabs": "abs",
    "remainder": "modulo",
    "fmod": "remainder",
    "isnan": "is_nan",
    "logical_not": "not",
    "positive": "identity",
    "conjugate": "identity",
    "expit": "sigmoid",
}
_SCIPYS = ("erf", "erfc", "expit", "ndtr")
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_OURS: dict[str, Callable[..., Any]] = {
    "matmul": matmul.matmul,
    **{name: getattr(elementwise, name) for name in ("add", "subtract", "multiply", "divide")},
}
"""They have NumPy's types, and also keep a Blocked as it is."""
_REDUCTIONS = {"add": np.sum, "multiply": np.prod, "maximum": np.max, "minimum": np.min}
_REDUCTIONS |= {"logical_and": np.all, "logical_or": np.any}
_LARGEST_MULTIPLIED_POWER = 4


def _is_float(x: Traced) -> bool:
    return x.dtype.kind in "fV"


def _rounding(name: str, x: Traced) -> Traced:
    return applied(name, x) if _is_float(x) else x.copied(name)


def _logical(name: str, a: Traced, b: Traced) -> Traced:
    return applied(name, lifted(name, a, bool), lifted(name, b, bool))


def _reciprocal(x: Traced) -> Any:
    return 1 / x if _is_float(x) else 1.0 / x


def _spacing(x: Traced) -> Any:
    away = np.where(x < 0, -np.inf, np.inf).astype(x.dtype)
    return np.where(np.isinf(x), np.nan, np.nextafter(x, away) - x)


def _modf(x: Traced) -> Any:
    return np.copysign(np.where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)


def _times(factor: float, x: Traced) -> Any:
    return lifted("multiply", x, dtypes.working(x.value.type_name)) * factor


_FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "trunc")},
    **{f"logical_{name}": partial(_logical, f"bitwise_{name}") for name in ("and", "or", "xor")},
    **dict.fromkeys(("deg2rad", "radians"), partial(_times, math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), partial(_times, 180 / math.pi)),
    "square": lambda x: x * x,
    "reciprocal": _reciprocal,
    "invert": lambda x: x ^ ~np.zeros((), x.dtype),
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "fmax": lambda a, b: np.where((a >= b) | np.isnan(b), a, b),
    "fmin": lambda a, b: np.where((a <= b) | np.isnan(b), a, b),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, np.maximum(np.sign(x), 0)),
    "float_power": lambda a, b: applied("power", a, b),
    "lcm": lambda a, b: abs(a) // np.gcd(a, b) * abs(b),
    "ldexp": lambda x, whole: applied("ldexp", x, lifted("ldexp", whole, dtypes.working(x.value.type_name))),
    "spacing": _spacing,
    "divmod": lambda a, b: (a // b, a % b),
    "modf": _modf,
    "frexp": lambda x: (applied("mantissa", x), applied("exponent", x)),
}


def _constant_power(base: Traced, exponent: Any) -> Any:
    """By cheaper operations, or else None."""
    if exponent in range(1, _LARGEST_MULTIPLIED_POWER + 1) and base.value.type_name not in dtypes.HALVES:
        square = [base * base] * int(exponent // 2)
        return reduce(np.multiply, square + [base.copied("power")] * int(exponent % 2))
    if exponent in (-0.5, 1.5, -1.5) and base.itemsize > 2:
        # A power of -0.0 or of -inf is that of its magnitude.
        x: Any = np.where(base == -np.inf, np.inf, base + 0.0)
        return x * np.sqrt(x) if exponent > 0 else 1 / np.sqrt(x) if exponent == -0.5 else 1 / np.sqrt(x) / x
    return np.sqrt(base) if exponent == 0.5 else 1 / base if exponent == -1 else None


def _has_negative(x: Any) -> bool:
    """Of a traced array, this cuts the graph."""
    return bool(x < 0 if is_weak(x) else np.any(np.less(x, 0)))


def _comparable(a: Any, b: Any) -> tuple[Any, Any]:
    """NumPy compares any integers exactly, though one may not fit the other's type, or a float."""
    for x, other, step in ((a, b, 1), (b, a, -1)):
        if is_weak(x) or x.dtype.kind not in "iu":
            continue
        low, high = dtypes.integer_range(x.dtype.name)
        if type(present(other)) is int and not low <= other <= high:
            return (np.zeros_like(x, np.int8), 1 if other > high else -1)[::step]  # type: ignore[return-value]
        if x.dtype == np.uint64 and not is_weak(other) and other.dtype.kind == "i":
            wrapped = other.astype(np.uint64)
            return (np.where(other < 0, 1, (x > wrapped).astype(np.int8) - (x < wrapped)), 0)[::step]  # type: ignore[return-value]
    return a, b


def _computed(ufunc: np.ufunc, inputs: tuple[Any, ...], dtype: Any, casting: Any) -> list[Traced]:
    name = ufunc.__name__
    if name in _OURS and dtype is None and Traced in map(type, inputs):
        return [_OURS[name](*inputs)]
    operands: Any = [own if is_weak(own) else lifted(name, own) for own in inputs]
    operands = _comparable(*operands) if name in _COMPARISONS else operands
    kinds = (type(present(own)) if is_weak(own) else own.dtype for own in operands)
    given, wanted = (
        (*kinds, *[None] * ufunc.nout),
        (*[None] * ufunc.nin, *[dtype and np.dtype(dtype)] * ufunc.nout),
    )
    loop = ufunc.resolve_dtypes(given, signature=wanted, casting=casting)
    typed = [lifted(name, own, kind) for own, kind in zip(operands, loop, strict=False)]
    results = None
    if name == "power" and loop[1].kind == "i" and typed[0].size and _has_negative(inputs[1]):
        raise ValueError("power: integers to negative integer powers are not allowed.")
    if name == "power" and not typed[1].shape and (constant := typed[1].value.constant):
        results = _constant_power(typed[0], constant.array.item())
    if name in ("nextafter", "spacing") and loop[0].itemsize < 4:
        refuse(f"np.{name} of half floats")
    if results is None:
        results = _FORMULAS[name](*typed) if name in _FORMULAS else applied(_RENAMED.get(name, name), *typed)
    pairs = zip(results if ufunc.nout > 1 else [results], loop[ufunc.nin :], strict=True)
    return [lifted(name, result, kind) for result, kind in pairs]


def _is_known(ufunc: np.ufunc) -> bool:
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc and name not in _SCIPYS:
        return False
    return name in _FORMULAS or name in _OURS or _RENAMED.get(name, name) in PRIMITIVES


def _method(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = f"np.{ufunc.__name__}.{method}"
    if method == "outer":
        a, b = (lifted(name, own) for own in inputs)
        return ufunc(a[(..., *[None] * b.ndim)], b, **options)
    function = {"reduce": _REDUCTIONS, "accumulate": {"add": np.cumsum}}.get(method, {}).get(ufunc.__name__)  # type: ignore[attr-defined]
    return call_form(function, name, *inputs, **{"axis": 0} | options)


@traces("ufunc")
def apply_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = f"np.{ufunc.__name__}"
    if ufunc in FORMS:
        return call_form(ufunc, name, *inputs, **options)
    if not _is_known(ufunc):
        refuse(f"the ufunc {ufunc.__name__}")
    if method != "__call__":
        return _method(ufunc, method, inputs, options)
    outs, mask = options.pop("out", [None] * ufunc.nout), options.pop("where", True)
    dtype, casting = options.pop("dtype", None), options.pop("casting", "same_kind")
    if options:
        refuse(f"{name} with {', '.join(options)}")
    if mask is not True and any(out is None for out in outs):
        refuse(f"{name} with where= and no out=", "Use np.where.")
    given = []
    for result, out in zip(_computed(ufunc, inputs, dtype, casting), outs, strict=True):
        result.as_result(*inputs)
        if ufunc is np.matmul:
            result.place.memory.order = max(order_of(own, slice(-2)) for own in inputs)
        if mask is not True and np.can_cast(result.dtype, out.dtype, casting):
            result = np.where(mask, result.astype(out.dtype), out)
        given.append(delivered(name, result, out, casting, broadcasts=ufunc is not np.matmul))
    return given[0] if ufunc.nout == 1 else tuple(given)
