"""Broadcast arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, Protocol, overload

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from numba_kernels.kernels.launch.step import NO_SCRATCH
from numba_kernels.ops import intake
from numba_kernels.ops.annotations import ActivationOption, BlockedOut, Out
from numba_kernels.ops.blocked import FUNCTIONS, Blocked
from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.prepared import steps
from numba_kernels.ops.traits import Trait
from shapes import dtypes
from shapes.elementwise.rules import computed_dtype, plan_binary


class Binary(Protocol):
    @overload
    def __call__(
        self,
        x: Blocked,
        y: ArrayLike,
        *,
        axis: int | None = None,
        activation: ActivationOption = None,
        out: BlockedOut = None,
    ) -> Blocked: ...
    @overload
    def __call__(
        self,
        x: ArrayLike,
        y: Blocked,
        *,
        axis: int | None = None,
        activation: ActivationOption = None,
        out: BlockedOut = None,
    ) -> Blocked: ...
    @overload
    def __call__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        axis: int | None = None,
        activation: ActivationOption = None,
        out: Out = None,
    ) -> ndarray: ...


def with_weak_scalars(*names: str) -> Callable[..., tuple[Any, ...]]:
    """An intake under which Python scalars take the type of the arrays beside them."""

    def take_in(op: str, *operands: Any) -> tuple[Any, ...]:
        scalars = [value for value in operands if intake.is_python_scalar(value)]
        taken = [
            v if intake.is_python_scalar(v) else intake.as_operand(op, n, v)
            for n, v in zip(names, operands, strict=True)
        ]
        if not scalars:
            return tuple(taken)
        strong = dtypes.promote(
            "bool", *(intake.dtype_of(v) for v in taken if not intake.is_python_scalar(v))
        )
        dtype = intake.numpy_type(computed_dtype(op, reduce(dtypes.promote_weak, scalars, strong)))
        try:
            return tuple(np.array(v, dtype) if intake.is_python_scalar(v) else v for v in taken)
        except OverflowError:
            raise OverflowError(f"{op}: the scalar in {scalars} is out of bounds for {dtype}.") from None

    return take_in


def _binary(name: str, formula: str, example: list[list[float]]) -> Binary:
    operator = Operator(
        name,
        plan_binary,
        with_weak_scalars("x", "y"),
        {"primitive": name},
        traits=Trait.ELEMENTWISE | Trait.BINARY | Trait.BFLOAT16,
    )

    def function(x: Any, y: Any, *, axis: int | None = None, activation: Any = None, out: Any = None) -> Any:
        if axis is not None or activation is not None:
            return operator((x, y), out, {"axis": axis, "activation": activation})
        if type(x) is ndarray and type(y) is ndarray:
            # The operator's own look-up, unrolled: on small arrays its loop would be half of the call.
            if out is None:
                key: tuple[Any, ...] = (
                    operator,
                    None,
                    None,
                    x.shape,
                    x.strides,
                    x.dtype,
                    y.shape,
                    y.strides,
                    y.dtype,
                )
                prepared = steps.get(key) or operator.prepare(key, (x, y), None, None, clean=False)
                if prepared and not prepared.step.scratch_bytes:
                    out = prepared.allocate()
                    prepared.step.entry(NO_SCRATCH, out, x, y)
                    return out
            elif type(out) is ndarray and out.flags.writeable:
                key = (
                    operator,
                    None,
                    out.shape,
                    out.strides,
                    out.dtype,
                    x.shape,
                    x.strides,
                    x.dtype,
                    y.shape,
                    y.strides,
                    y.dtype,
                )
                step = (prepared := steps.get(key)) and prepared.step
                if step and not step.scratch_bytes and not step.entry(NO_SCRATCH, out, x, y):
                    return out
        return operator((x, y), out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""activation({formula}), broadcast as in NumPy, with no operand expanded in memory.

    With `axis=k` the lower-rank operand starts at axis k of the other, as in Paddle.

    >>> nk.{name}([[1.0], [4.0]], [2.0, 8.0]).tolist()
    {example}
    """
    return function


add = _binary("add", "x + y", [[3.0, 9.0], [6.0, 12.0]])
subtract = _binary("subtract", "x - y", [[-1.0, -7.0], [2.0, -4.0]])
multiply = _binary("multiply", "x * y", [[2.0, 8.0], [8.0, 32.0]])
divide = _binary("divide", "x / y", [[0.5, 0.125], [2.0, 0.5]])
maximum = _binary("maximum", "the larger of x and y, or NaN", [[2.0, 8.0], [4.0, 8.0]])
minimum = _binary("minimum", "the smaller of x and y, or NaN", [[1.0, 1.0], [2.0, 4.0]])
FUNCTIONS.update(add=add, subtract=subtract, multiply=multiply, divide=divide)
