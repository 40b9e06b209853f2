"""Types a call, by asking the shape engine about arrays of one element."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from inspect import Parameter, Signature, signature
from itertools import count
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core.errors import TypingError

from numba_kernels.in_njit.call import Array, Call, Number, is_operand, rebuilt
from numba_kernels.ops import intake
from numba_kernels.ops.explain import explain
from shapes import dtypes

_FROM_ZERO = ("axis", "padding", "output_padding")
"""The options of which 0, rather than 1, suits any array."""


def _described(op: str, name: str, given: Any) -> Any:
    if isinstance(given, types.StringLiteral) or (name == "keepdims" and isinstance(given, types.Literal)):
        return given.literal_value
    if isinstance(given, types.NoneType):
        return None
    given = given if isinstance(given, types.BaseTuple) else types.unliteral(given)
    is_data = name == "out" or is_operand(op, name)
    if isinstance(given, types.Array) and is_data and isinstance(given.dtype, types.Number | types.Boolean):
        if name == "out" and not given.mutable:
            raise TypeError(f"{op}: out is read-only.")
        return Array(intake.type_name(op, name, np.dtype(str(given.dtype))), given.ndim)
    if isinstance(given, types.Number | types.Boolean) and name not in ("out", "keepdims"):
        return Number(intake.type_name(op, name, np.dtype(str(given))))
    if isinstance(given, types.BaseTuple) and not is_data:
        return tuple(_described(op, name, item) for item in given)
    if isinstance(given, types.NumberClass | types.DType) and name == "dtype":
        return str(given.dtype)
    wanted = "an array" if is_data else "a number, a tuple or a constant string"
    wanted = "a constant" if name == "keepdims" else wanted
    raise TypeError(f"{op}: in @njit code {name} must be {wanted}, not {given}.")


def _stand_in(name: str, argument: Any) -> Any:
    axes = count()

    def leaf(own: Array | Number) -> Any:
        if isinstance(own, Array):
            # A fraction, as trained weights are.
            return np.full((1,) * own.rank, 0.5 if own.dtype in dtypes.FLOATS else 1, own.dtype)
        if own.dtype == "bool":
            return False
        return own.of(next(axes) if name == "axis" else int(name not in _FROM_ZERO))

    return "direct" if name == "algorithm" and argument.startswith("winograd") else rebuilt(argument, leaf)


def _operand_types(call: Call, values: dict[str, Any]) -> tuple[str | None, ...]:
    """Empty where the call is several operators, or where values decide more than a template can know."""
    given = dict(call.arguments)
    if "dtype" in given or (call.name.startswith("conv") and _are_whole(given["x"], given["weight"])):
        return ()
    operator, operands, _ = call.caught(values)
    found = [
        None if own is None else intake.dtype_of(own) for own in operator.take_in(operator.name, *operands)
    ]
    described = (own for name, own in call.arguments if is_operand(call.name, name))
    for own, dtype in zip(described, filter(None, found), strict=True):
        if dtype not in (own.dtype, *dtypes.FLOATS) and not (isinstance(own, Number) and _are_whole(own)):
            return ()
    return tuple(found)


def _are_whole(*arguments: Array | Number) -> bool:
    return not any(argument.dtype in dtypes.FLOATS for argument in arguments)


@cache
def call_of(function: Callable[..., Any], given: tuple[tuple[str, Any], ...]) -> Call:
    """`given` has the Numba type of each argument."""
    op, order = function.__name__, ["out", *signature(function).parameters]
    described = ((name, _described(op, name, own)) for name, own in given)
    arguments = sorted((pair for pair in described if pair[1] is not None), key=lambda p: order.index(p[0]))
    values = {name: _stand_in(name, argument) for name, argument in arguments if name != "out"}
    call = Call(op, tuple(arguments), Array("bool", 0), ())
    if "dtype" in values:
        result = explain(function, **values).result
    else:
        operator, operands, options = call.caught(values)
        result = operator.plan(operator.take_in(operator.name, *operands), None, options).result
    return replace(call, result=Array(result.dtype, result.rank), operand_types=_operand_types(call, values))


def new_array_type(call: Call) -> Any:
    return types.Array(from_dtype(np.dtype(call.result.dtype)), call.result.rank, "C")


def signature_of(function: Callable[..., Any], positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
    """It has a parameter for each argument that is given, and no other.

    A result of no axes is a scalar, since Numba cannot add a 0-D array to one.
    """
    try:
        given = signature(function).bind(*positional, **named).arguments
        call = call_of(function, tuple(given.items()))
    except (TypeError, ValueError, OverflowError) as error:
        raise TypingError(str(error)) from None
    new = new_array_type(call)
    result = given["out"] if "out" in dict(call.arguments) else new if new.ndim else new.dtype
    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in given]
    return result(*given.values()).replace(pysig=Signature(parameters))
