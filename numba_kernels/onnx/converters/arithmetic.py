"""Elementwise operators."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import ELEMENT_TYPES, Tensor, apply, cast, elementwise, is_known, like
from numba_kernels.ops import activations
from numba_kernels.ops.intake import TYPE_NAMES
from shapes.elementwise.primitives import PRIMITIVES

_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}


def _unary(op: str, x: Tensor, /) -> Tensor:
    result = elementwise(op, x)
    return result if result.dtype == bool else cast(result, x.dtype)


def _binary(op: str, a: Tensor, b: Tensor, /) -> Tensor:
    return elementwise(op, a, b)


def _ternary(op: str, a: Tensor, b: Tensor, c: Tensor, /) -> Tensor:
    return elementwise(op, a, b, c)


def _variadic(op: str, first: Tensor, /, *others: Tensor) -> Tensor:
    return reduce(partial(elementwise, op), others, first)


_BY_ARITY: dict[int, Callable[..., Tensor]] = {1: _unary, 2: _binary, 3: _ternary}
for _primitive in PRIMITIVES.values():
    for _op_type in _primitive.onnx:
        converts(_op_type)(partial(_BY_ARITY[_primitive.arity], _primitive.name))
for _op_type, _op in _VARIADIC.items():
    converts(_op_type)(partial(_variadic, _op))
converts("Relu")(partial(_unary, "relu"))


def _is_whole(x: Tensor) -> bool:
    return x.dtype.kind in "iu"


converts("Mean")(lambda *parts: _variadic("add", *parts) / len(parts))
converts("BitwiseNot")(lambda x, /: ~x)
converts("Softplus")(lambda x, /: elementwise("logaddexp", x, like(x, 0)))


@converts("BitShift")
def bit_shift(x: Tensor, count: Tensor, /, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return elementwise(f"{direction.lower()}_shift", x, count)


@converts("IsInf")
def is_inf(x: Tensor, /, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x == np.inf) & bool(detect_positive) | (x == -np.inf) & bool(detect_negative)


@converts("BitCast", result_type=lambda to: ELEMENT_TYPES[to])
def bit_cast(x: Tensor, /, *, to: int, input_types: list[np.dtype]) -> Tensor:
    return apply("bit_cast", cast(x, input_types[0]), dtype=TYPE_NAMES[ELEMENT_TYPES[to]])


@converts("Div")
def divide(a: Tensor, b: Tensor, /) -> Tensor:
    return elementwise("quotient" if _is_whole(a) else "divide", a, b)


@converts("Reciprocal")
def reciprocal(x: Tensor, /) -> Tensor:
    return elementwise("divide", like(x, 1), x)


@converts("Mod")
def modulo(a: Tensor, b: Tensor, /, *, fmod: Literal[0, 1] = 0) -> Tensor:
    return elementwise("remainder" if fmod else "modulo", a, b)


@converts("Pow")
def power(x: Tensor, exponent: Tensor, /) -> Tensor:
    if (
        is_known(exponent)
        and exponent.size == 1
        and exponent.ndim <= x.ndim
        and exponent.item() in (1, 2, 3, 4)
    ):
        return reduce(partial(elementwise, "multiply"), [x] * int(exponent.item()))
    if _is_whole(x) and _is_whole(exponent):
        return elementwise("power", x, cast(exponent, x.dtype))
    dtype = x.dtype if x.dtype == exponent.dtype else np.float64
    return cast(elementwise("power", cast(x, dtype), cast(exponent, dtype)), x.dtype)


@converts("Clip")
def clip_by_attributes(x: Tensor, /, *, min: float | None = None, max: float | None = None) -> Tensor:
    limit = float(np.finfo(np.float32).max)
    return activations.clip(x, -limit if min is None else min, limit if max is None else max)


@converts("Clip", since=11)
def clip(x: Tensor, low: Tensor = None, high: Tensor = None, /) -> Tensor:
    def plain(bound: Tensor) -> Any:
        known = bound is not None and is_known(bound) and bound.size == 1
        return bound.item() if known else bound

    return activations.clip(x, plain(low), plain(high))


@converts("LeakyRelu")
def leaky_relu(x: Tensor, /, *, alpha: float = 0.01) -> Tensor:
    return activations.leaky_relu(x, alpha)


@converts("HardSigmoid")
def hard_sigmoid(x: Tensor, /, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    if np.float32(alpha) == np.float32(1 / 6) and beta == 0.5:
        return activations.hard_sigmoid(x)
    return activations.clip(
        elementwise("add", elementwise("multiply", x, like(x, alpha)), like(x, beta)), 0, 1
    )


@converts("Gelu")
def gelu(x: Tensor, /, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return activations.gelu(x) if approximate == "none" else activations.gelu_tanh(x)


def _converted(x: Tensor, declared: np.dtype, goal: np.dtype) -> Tensor:
    """A cast to a half type rounds, as the file asks, unless x is already declared to be of that type."""
    return x if declared == goal else cast(x, goal)


# `saturate` and `round_mode` concern only 8-bit floats, which are refused.
@converts("Cast", result_type=lambda to, **_: ELEMENT_TYPES[to])
def cast_to(
    x: Tensor, /, *, to: int, saturate: int = 1, round_mode: str = "up", input_types: list[np.dtype]
) -> Tensor:
    return _converted(x, input_types[0], ELEMENT_TYPES[to])


@converts("CastLike", reads=(0,))
def cast_like(
    x: Tensor, model: Tensor, /, *, saturate: int = 1, round_mode: str = "up", input_types: list[np.dtype]
) -> Tensor:
    return _converted(x, *input_types)
