"""Activations: expressions of `X`, and the options that name them. `X` itself stands for none."""

from dataclasses import replace
from math import inf

from shapes import dtypes, options
from shapes.elementwise.expression import Block, Call, Expression, Scalar, Step, X, call
from shapes.elementwise.primitives import PRIMITIVES

NAMED = ("sigmoid", "tanh", "gelu", "gelu_tanh", "silu", "hard_sigmoid", "hard_swish", "mish")
"""The primitives that a user can pass by name."""
_CLAMPS = {"relu": call("clamp", X, 0, inf), "relu6": call("clamp", X, 0, 6)}


def clamp_bounds(activation: Expression) -> tuple[int | float, int | float] | None:
    """If it is just a clamp. An absent bound is an infinity."""
    match activation:
        case Call("clamp", (x, Scalar(low), Scalar(high))) if x == X:
            return low, high
    return None


def activated_dtype(activation: Expression, dtype: str) -> str:
    if not (bounds := clamp_bounds(activation)):
        return dtype if activation == X else dtypes.floating(dtype)
    low, high = bounds
    # As in np.clip, a float bound makes integers floats.
    fractional = any(isinstance(bound, float) for bound in bounds if bound not in (-inf, inf))
    if fractional or low == inf or high == -inf:
        return dtypes.promote_weak(dtype, 0.0)
    if dtype in dtypes.FLOATS:
        return dtype
    dtype = dtypes.promote_weak(dtype, 0)
    least, most = dtypes.integer_range(dtype)
    if low > most or high < least:
        raise OverflowError(f"clip: no {dtype} lies between the bounds {low} and {high}.")
    return dtype


def as_option(activation: Expression) -> object:
    """The plain value that a user would pass for it, which is what a layer stores."""
    if bounds := clamp_bounds(activation):
        return next((name for name, clamp in _CLAMPS.items() if clamp == activation), ("clip", *bounds))
    match activation:
        case Call("leaky", (_, Scalar(slope))):
            return "leaky_relu", slope
        case Call(name):
            return name
        case Block(steps):
            return "formula", tuple(map(_written, steps))
    return None


def _written(part: Expression) -> object:
    match part:
        case Call(primitive, arguments, dtype):
            return primitive, dtype, *map(_written, arguments)
        case Step(position):
            return "step", position
    return part.value if isinstance(part, Scalar) else "x"


def _read(written: object, steps: int) -> Expression:
    """`steps` is how many come before it."""
    match written:
        case "x":
            return X
        case int() | float():
            return Scalar(written)
        case ["step", int(position)] if 0 <= position < steps:
            return Step(position)
        case [str(primitive), str(dtype), *arguments] if primitive in PRIMITIVES and dtype in (
            "",
            *dtypes.ITEM_BYTES,
        ):
            return replace(call(primitive, *(_read(own, steps) for own in arguments)), dtype=dtype)
    raise ValueError(f"activation: {written!r} is no part of a formula.")


def _clamp(op: str, low: object, high: object) -> Expression:
    low = -inf if low is None else options.number(op, "clip's low bound", low)
    high = inf if high is None else options.number(op, "clip's high bound", high)
    if low != low or high != high:
        raise ValueError(f"{op}: a bound of clip is NaN; pass None for no bound.")
    return call("clamp", X, low, high)


def read_activation(op: str, activation: object) -> Expression:
    match activation:
        case None:
            return X
        case Expression():
            return activation
        case str() if activation in _CLAMPS:
            return _CLAMPS[activation]
        case str() if activation in NAMED:
            return call(str(activation), X)
        case ["leaky_relu", slope]:
            slope = options.number(op, "leaky_relu's slope", slope)
            if not -inf < slope < inf:
                raise ValueError(f"{op}: leaky_relu's slope must be finite, not {slope}.")
            return call("leaky", X, slope)
        case ["formula", [_, *_] as steps]:
            return Block(tuple(_read(step, number) for number, step in enumerate(steps)))
        case ["clip", low, high]:
            return _clamp(op, low, high)
    raise ValueError(
        f"{op}: unknown activation {activation!r}. Use None, {', '.join(map(repr, (*_CLAMPS, *NAMED)))}, "
        "('leaky_relu', slope), ('clip', low, high) or a function."
    )
