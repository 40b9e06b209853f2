"""Keeps the convolution of integers exact: the type that its weight needs, and the limit of float64."""

from math import prod
from typing import Any

import numpy as np

from numba_kernels.ops import intake, weight_values
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.weights import Weights
from shapes import dtypes
from shapes.conv.wide import HALF_WORD, conv_dtype

_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2**24, 2**53


def _whole_gain(weight: intake.Operand) -> float | None:
    """How many times the largest input a sum can be, if the weights are whole numbers."""
    if isinstance(weight, Weights):
        return weight.whole_gain
    if intake.is_stand_in(weight):
        dtype = intake.dtype_of(weight)
        return None if dtype in dtypes.FLOATS else prod(weight.shape[1:]) * dtypes.largest_magnitude(dtype)
    return weight_values.whole_gain(np.asarray(weight))


def weight_type(x: str, weight: intake.Operand, given: str) -> str:
    """For integers of type `x`, the type that a weight of the `given` type must have to lose no digit."""
    if dtypes.ITEM_BYTES[x] == 8 and given in dtypes.FLOATS:
        # The planner sums 64-bit integers in two halves, but only for weights that it knows to be whole.
        gain = _whole_gain(weight)
        return "int64" if gain is not None and gain < _EXACT_IN_FLOAT64 else "float64"
    if dtypes.ITEM_BYTES[x] >= 4:
        return "float64" if given in dtypes.FLOATS else given
    if conv_dtype(x, given) != "float32":
        return given
    return (
        "float64" if (_whole_gain(weight) or 0) * dtypes.largest_magnitude(x) > _EXACT_IN_FLOAT32 else given
    )


def _largest(operand: Any) -> float:
    array = operand._data if isinstance(operand, Blocked) else operand
    return max(-array.min(initial=0).item(), array.max(initial=0).item())


def may_pass_float64(x: intake.Operand, weight: intake.Operand, given_weight: Any) -> bool:
    """Whether a sum might be too large to be exact. Weights that were given as floats accept rounding."""
    if conv_dtype(intake.dtype_of(x), intake.dtype_of(weight)) != "float64":
        return False
    given = given_weight if isinstance(given_weight, Weights) else np.asarray(given_weight)
    gain = int(_whole_gain(weight) or 0) if given.dtype.kind in "biu" else 0
    if gain * dtypes.largest_magnitude(intake.dtype_of(x)) <= _EXACT_IN_FLOAT64:
        return False
    return gain * _largest(x) > _EXACT_IN_FLOAT64


def _too_wide(op: str) -> OverflowError:
    return OverflowError(
        f"{op}: sums of these integers can pass 2**53, so float64 cannot hold them exactly. "
        "Subtract an offset from x, or convert the weight to float64 to accept rounding."
    )


def check_sums(op: str, x: intake.Operand, weight: intake.Operand) -> None:
    """Of those that may pass float64, only 64-bit integers, which are summed in halves, can be exact."""
    if x.dtype.itemsize < 8 or HALF_WORD * (_whole_gain(weight) or 0) > _EXACT_IN_FLOAT64:
        raise _too_wide(op)


def check_result(op: str, result: np.ndarray | Blocked) -> None:
    if _EXACT_IN_FLOAT64 <= _largest(result) < np.inf:
        raise _too_wide(op)
