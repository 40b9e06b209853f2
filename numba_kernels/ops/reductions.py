"""Reductions, softmax and layer normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numba_kernels.ops import intake
from numba_kernels.ops.annotations import Out
from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.intake import arrays
from numba_kernels.ops.reduce_in_type import reduce_in_type
from numba_kernels.ops.traits import Trait
from shapes import dtypes
from shapes.reduce.norm import plan_norm
from shapes.reduce.rules import plan_reduce, plan_sum_to_shape
from shapes.reduce.softmax import plan_softmax

Axes = int | Sequence[int] | None


class Reduction(Protocol):
    def __call__(
        self, x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, out: Out = None
    ) -> np.ndarray: ...


class Summation(Protocol):
    def __call__(
        self,
        x: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        out: Out = None,
    ) -> np.ndarray: ...


def _operator(name: str) -> Operator:
    return Operator(name, plan_reduce, arrays, {"formula": name}, traits=Trait.REDUCTION)


def _describe(function: Any, name: str, what: str, example: list[float], more: str = "") -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""{what} over `axis`. None and [] reduce every axis, and () none.{more}

    >>> nk.{name}([[1.0, 2.0], [5.0, 8.0]], axis=0).tolist()
    {example}
    """


def _extreme(name: str, what: str, example: list[float]) -> Reduction:
    operator = _operator(name)

    def function(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, out: Out = None) -> np.ndarray:
        return operator((x,), out, {"axis": axis, "keepdims": keepdims})

    _describe(function, name, what, example)
    return function


def _summation(name: str, what: str, example: list[float]) -> Summation:
    operator = _operator(name)

    def function(
        x: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        out: Out = None,
    ) -> np.ndarray:
        options = {"axis": axis, "keepdims": keepdims}
        if dtype is None:
            return operator((x,), out, options)
        return reduce_in_type(operator, x, dtype, out, options)

    _describe(function, name, what, example, " With `dtype`, x is converted to it, and the result has it.")
    return function


sum = _summation("sum", "The sum, which does not drift,", [6.0, 10.0])
mean = _summation("mean", "The mean", [3.0, 5.0])
max = _extreme("max", "The largest element, or NaN,", [5.0, 8.0])
min = _extreme("min", "The smallest element, or NaN,", [1.0, 2.0])


def refuse_shape_as_weight(shape: tuple[int, ...], weight: Any) -> None:
    """PyTorch's second argument is `normalized_shape`, which would broadcast here as a weight."""
    sizes = tuple(weight) if isinstance(weight, tuple | list) else (weight,)
    whole = all(isinstance(size, int | np.integer) and not isinstance(size, bool) for size in sizes)
    # A weight of 1 scales nothing, whichever was meant.
    harmless = whole and sizes == (1,) and not isinstance(weight, tuple)
    if sizes and whole and not harmless and sizes == shape[-len(sizes) :]:
        raise TypeError(
            f"layer_norm: weight is {weight!r}, the trailing shape of x {shape}, like PyTorch's "
            f"normalized_shape. Leave it out: layer_norm(x, weight, bias, axis={-len(sizes)}). "
            "If these are weights, pass them as floats or as an array."
        )


def _take_in_norm(op: str, x: Any, weight: Any, bias: Any) -> tuple[Any, ...]:
    x = intake.as_operand(op, "x", x)
    refuse_shape_as_weight(x.shape, weight)
    dtype = dtypes.floating(intake.dtype_of(x))
    return (
        x,
        intake.as_side_operand(op, "weight", weight, dtype),
        intake.as_side_operand(op, "bias", bias, dtype),
    )


_SUM_TO_SHAPE = Operator("sum_to_shape", plan_sum_to_shape, arrays, traits=Trait.REDUCTION)
_SOFTMAX = Operator("softmax", plan_softmax, arrays, {"logarithm": False}, traits=Trait.BFLOAT16)
_LOG_SOFTMAX = Operator("log_softmax", plan_softmax, arrays, {"logarithm": True})
_LAYER_NORM = Operator("layer_norm", plan_norm, _take_in_norm, {"centred": True}, traits=Trait.BFLOAT16)


def sum_to_shape(grad: ArrayLike, shape: int | Sequence[int], *, out: Out = None) -> np.ndarray:
    """The gradient of a broadcast: `grad` summed over the axes along which `shape` was repeated.

    >>> nk.sum_to_shape(np.ones((4, 3)), (3,))
    array([4., 4., 4.])
    """
    return _SUM_TO_SHAPE((grad,), out, {"shape": shape})


def softmax(x: ArrayLike, axis: int = -1, *, out: Out = None) -> np.ndarray:
    """exp(x) / sum(exp(x)) along `axis`, without overflow.

    >>> nk.softmax([1000.0, 1000])
    array([0.5, 0.5])
    """
    return _SOFTMAX((x,), out, {"axis": axis})


def log_softmax(x: ArrayLike, axis: int = -1, *, out: Out = None) -> np.ndarray:
    """log(softmax(x)), without underflow.

    >>> nk.log_softmax([0.0, 1000])
    array([-1000.,     0.])
    """
    return _LOG_SOFTMAX((x,), out, {"axis": axis})


def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    out: Out = None,
) -> np.ndarray:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over `axis` and all the axes after it.

    >>> nk.layer_norm([1.0, 5], eps=0)
    array([-1.,  1.])
    """
    return _LAYER_NORM((x, weight, bias), out, {"axis": axis, "eps": eps})
