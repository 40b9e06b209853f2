"""What the traced forms share: taking operands in, applying operators, and writing results."""

from typing import Any

import numpy as np

from numba_kernels.graph.nesting import flattened
from numba_kernels.graph.planning import call
from numba_kernels.graph.protocol import refuse
from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import current_tracer
from numba_kernels.ops import intake
from shapes.symbolic.size import Size, fixed, present


def type_name(op: str, dtype: Any) -> str:
    return intake.type_name(op, "a value", np.dtype(dtype))


def is_weak(operand: Any) -> bool:
    return type(present(operand)) in (int, float)


def lifted(op: str, operand: Any, dtype: Any = None) -> Traced:
    """As a plain traced array of that type. It is the operand itself if that is one."""
    tracer, name = current_tracer(), None if dtype is None else type_name(op, dtype)
    if isinstance(operand, list | tuple):
        flattened(operand, leaves := [])  # type: ignore[var-annotated]
        if any(type(leaf) in (Traced, Size) for leaf in leaves):
            operand = np.stack([lifted(op, part) for part in operand])
    if is_weak(operand):
        with np.errstate(over="ignore"):
            clean = np.array(present(operand), dtype)
        operand = tracer.as_run_time_value(operand, clean) if type(operand) is Size else clean
        operand = operand if type(operand) is Traced else np.array(fixed(operand), clean.dtype)
    if type(operand) is Traced and not operand.blocked and name in (None, type_name(op, operand.dtype)):
        return operand
    if type(operand) is not Traced:
        with np.errstate(invalid="ignore", over="ignore"):
            return Traced(tracer, tracer.value_of(op, operand, name))
    return Traced(tracer, tracer.value_of(op, operand, name))


def applied(op: str, *operands: Any, **options: Any) -> Traced:
    """An entry of the operator table, on arrays that have the types which it should work in."""
    tracer = current_tracer()
    return Traced(tracer, tracer.add(call(op, *(tracer.value_of(op, own) for own in operands), **options)))


def delivered(op: str, result: Any, out: Any, casting: Any = "same_kind", *, broadcasts: bool = False) -> Any:
    """The result, or `out` once that holds it."""
    if out is None:
        return result
    if type(out) is not Traced or out.is_scalar:
        refuse(
            f"{op} into a NumPy array, by out= or by an operator such as `+=`,",
            "Write `a = a + b`, or start from np.zeros_like(x).",
        )
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"{op}: cannot store a {result.dtype} result in {out.dtype}, by the rule {casting!r}."
        )
    if not broadcasts and result.shape != out.shape:
        raise ValueError(f"{op}: out has shape {out.shape}, but the result has shape {result.shape}.")
    current_tracer().write(op, out, result)
    return out


def axis_of(axis: Any, rank: int) -> int:
    return np.lib.array_utils.normalize_axis_index(axis, rank)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, rank)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index, ...)


def positions(count: int) -> Traced:
    return current_tracer().ramp((count,), "int64", 0, 1)


def only_c_order(op: str, order: Any) -> None:
    if order not in ("C", None):
        refuse(f"{op} with order={order!r}")
