"""`sum` and `mean` with `dtype=`: the plain reduction, between casts."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from numba_kernels.ops import intake, unexported  # noqa: F401  Its cast joins the table.
from numba_kernels.ops.dispatch import OPERATORS, Deferred, Operator
from numba_kernels.ops.elementwise import divide
from numba_kernels.ops.explain import Probe
from numba_kernels.ops.out import clean_out
from numba_kernels.ops.targets import current_target
from shapes import dtypes
from shapes.plan import Draft, Plan
from shapes.view import View

_INTEGERS = (*dtypes.SIGNED, *dtypes.UNSIGNED)


def _summed_type(op: str, given: str, wanted: str) -> str:
    """The type to convert x to. Integers wrap alike before a sum and after, and average in float64."""
    as_it_is = wanted in _INTEGERS or (op, wanted) == ("mean", "float64")
    return given if as_it_is and given not in dtypes.FLOATS else wanted


def _cast(x: Any, dtype: str, out: Any = None) -> Any:
    if out is None and x.dtype == intake.numpy_type(dtype):
        return x
    return OPERATORS["cast"]((x,), out, {"dtype": dtype})


def _plan(operator: Operator, x: Any, dtype: str, out: Any, options: dict[str, Any]) -> Plan:
    """That of the reduction, with `out` checked against the final result."""
    op, target = operator.name, current_target()
    view = intake.view_of(op, intake.as_operand(op, "x", x))
    assert view is not None
    if (summed := _summed_type(op, view.dtype, dtype)) != view.dtype:
        view = View.dense(view.shape, summed, blocked=view.blocked)
    plan = operator.plan_views([view], None, options, target)
    result = Draft(op, target, out=intake.view_of(op, clean_out(op, out))).result(plan.out_shape, dtype)
    return replace(plan, result=result, reasons=(*plan.reasons, f"x is read as {summed}, for dtype={dtype}"))


def reduce_in_type(operator: Operator, x: Any, dtype: Any, out: Any, options: dict[str, Any]) -> Any:
    op = operator.name
    wanted = intake.type_name(op, "the result", np.dtype(dtype))
    if isinstance(x, Probe):
        return _plan(operator, x.value, wanted, out, options)
    if not isinstance(x, Deferred):
        x = intake.as_operand(op, "x", x)
    converted = _cast(x, _summed_type(op, intake.dtype_of(x), wanted))
    if wanted in dtypes.FLOATS:
        return operator((converted,), out, options)
    if out is not None and not isinstance(x, Deferred):
        _plan(operator, x, wanted, out, options)
    if op == "sum":
        return _cast(operator((converted,), None, options), wanted, out)
    # As in NumPy, a whole mean is the sum in that type, divided and then truncated.
    total = _cast(reduce_in_type(OPERATORS["sum"], converted, dtype, None, options), wanted)
    count = prod(x.shape) // max(prod(total.shape), 1)
    return _cast(divide(total, max(count, 1)), wanted, out)
