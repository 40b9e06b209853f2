"""Reductions, softmax and layer normalisation."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from numba_kernels.ops import intake
from numba_kernels.ops.dispatch import Operator, Trait, arrays
from shapes import dtypes
from shapes.normalise import plan_layer_norm, plan_softmax
from shapes.reduction import plan_reduce, plan_sum_to_shape

Axes = int | Sequence[int] | None
Out = np.ndarray | None


class Reduction(Protocol):
    def __call__(
        self, x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, out: Out = None
    ) -> np.ndarray: ...


def _reduction(name: str, what: str) -> Reduction:
    operator = Operator(name, plan_reduce, arrays, {"formula": name}, traits=Trait.REDUCTION)

    def function(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, out: Out = None) -> np.ndarray:
        return operator((x,), out, {"axis": axis, "keepdims": keepdims})

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{what} over `axis`. None and [] reduce every axis, and () none."
    return function


sum = _reduction("sum", "The sum, which does not drift,")
mean = _reduction("mean", "The mean")
max = _reduction("max", "The largest element, or NaN,")
min = _reduction("min", "The smallest element, or NaN,")


def _take_in_norm(op: str, x: Any, weight: Any, bias: Any) -> tuple[Any, ...]:
    x = intake.as_operand(op, "x", x)
    dtype = dtypes.floating(intake.dtype_of(x))
    return (
        x,
        intake.as_side_operand(op, "weight", weight, dtype),
        intake.as_side_operand(op, "bias", bias, dtype),
    )


_SUM_TO_SHAPE = Operator("sum_to_shape", plan_sum_to_shape, arrays, traits=Trait.REDUCTION)
_SOFTMAX = Operator("softmax", plan_softmax, arrays, {"logarithm": False}, traits=Trait.BFLOAT16)
_LOG_SOFTMAX = Operator("log_softmax", plan_softmax, arrays, {"logarithm": True})
_LAYER_NORM = Operator("layer_norm", plan_layer_norm, _take_in_norm, traits=Trait.BFLOAT16)


def sum_to_shape(grad: ArrayLike, shape: int | Sequence[int], *, out: Out = None) -> np.ndarray:
    """The gradient of a broadcast: `grad` summed over the axes along which `shape` was repeated."""
    return _SUM_TO_SHAPE((grad,), out, {"shape": shape})


def softmax(x: ArrayLike, axis: int = -1, *, out: Out = None) -> np.ndarray:
    """exp(x) / sum(exp(x)) along `axis`, without overflow."""
    return _SOFTMAX((x,), out, {"axis": axis})


def log_softmax(x: ArrayLike, axis: int = -1, *, out: Out = None) -> np.ndarray:
    """log(softmax(x)), without underflow."""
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
    """(x - mean) / sqrt(variance + eps) * weight + bias, over `axis` and all the axes after it."""
    return _LAYER_NORM((x, weight, bias), out, {"axis": axis, "eps": eps})
