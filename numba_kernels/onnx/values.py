"""What converters work with. A value is traced, or an array if it is known before the model runs.

An input that decides a shape may also be `Sizes`.
"""

from collections.abc import Callable
from contextvars import ContextVar
from math import prod, trunc
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import current_tracer
from numba_kernels.onnx.sizes import items_of
from numba_kernels.ops.dispatch import OPERATORS
from numba_kernels.ops.intake import TYPE_NAMES, numpy_type
from shapes.broadcast import broadcast
from shapes.dtypes import ITEM_BYTES
from shapes.symbolic.size import varies

Tensor: TypeAlias = Any
_ONNX_NAMES = {"float32": "float", "float64": "double"}
ELEMENT_TYPES: dict[int, np.dtype] = {
    TensorProto.DataType.Value(_ONNX_NAMES.get(name, name).upper()): numpy_type(name) for name in ITEM_BYTES
}
HALF_TYPES = frozenset(map(numpy_type, ("float16", "bfloat16")))
MOST_FOLDED = 2**22
_LONGEST_TABLE = 2**27


def _truncating_divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b


# Shape arithmetic is thousands of tiny integer operations, for which planning a kernel would be all the cost.
_BOOKKEEPING: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "quotient": _truncating_divide,
    "modulo": np.mod,
    "equal": np.equal,
    "greater_equal": np.greater_equal,
    "not": np.logical_not,
    "where": np.where,
}


node_label: ContextVar[str] = ContextVar("node_label")
"""Of the node that is being converted, for the errors that can arise only when the model runs."""


def is_known(*values: Tensor) -> bool:
    return not any(isinstance(value, Traced) for value in values)


def as_traced(constant: np.ndarray) -> Traced:
    return Traced(current_tracer(), current_tracer().value_of("a constant", constant))


def traced_if_large(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The value, traced if a constant of this shape would be made from it, so that none is."""
    if is_known(value) and (any(map(varies, shape)) or prod(shape) > max(MOST_FOLDED, value.size)):
        return as_traced(value)
    return value


def apply(op: str, *operands: Tensor, **options: Any) -> Tensor:
    """Call an entry of the operator table."""
    return OPERATORS[op](operands, None, options)


def elementwise(op: str, *operands: Tensor) -> Tensor:
    if is_known(*operands):
        largest = max(operands, key=lambda operand: operand.size)
        lifted = traced_if_large(largest, broadcast(op, *(operand.shape for operand in operands)))
        operands = tuple(lifted if operand is largest else operand for operand in operands)
        if (
            op in _BOOKKEEPING
            and lifted is largest
            and all(operand.dtype.kind in "biu" for operand in operands)
        ):
            with np.errstate(divide="ignore", over="ignore"):
                return np.asarray(_BOOKKEEPING[op](*operands))
    return apply(op, *operands)


def cast(x: Tensor, dtype: Any) -> Tensor:
    if x.dtype == dtype:
        return x
    if is_known(x):
        with np.errstate(invalid="ignore", over="ignore"):
            return x.astype(dtype)
    return apply("cast", x, dtype=TYPE_NAMES[np.dtype(dtype)])


def widened(x: Tensor) -> Tensor:
    """Half floats are computed in float32, and passed between nodes in it."""
    return cast(x, np.float32) if x.dtype in HALF_TYPES else x


def check_table_length(length: int) -> None:
    """For an operator that builds a table with an entry for each position on an axis."""
    if length > _LONGEST_TABLE:
        raise ValueError(f"an axis of {length} elements is past this operator's limit of {_LONGEST_TABLE}.")


def positions(count: int, dtype: str, *others: Any) -> Tensor:
    """0, 1 and so on. Each call writes them, if the count or any other number that goes with them varies."""
    if any(map(varies, (count, *others))):
        return current_tracer().ramp((count,), dtype, 0, 1)
    return np.arange(count, dtype=dtype)


def like(x: Tensor, number: Any) -> np.ndarray:
    return np.asarray(number).astype(x.dtype)


def integers(values: Any) -> list[int]:
    """Of an attribute or a known input; empty if absent."""
    return [] if values is None else [trunc(value) for value in items_of(values)]


def in_graph(*values: Tensor) -> list[Tensor]:
    """All traced if any is, so that one can index another."""
    known = is_known(*values)
    return [as_traced(x) if isinstance(x, np.ndarray) and not known else x for x in values]


def along(count: int, axis: int, rank: int, dtype: str = "int64") -> Tensor:
    """The positions on one axis, shaped to broadcast."""
    return positions(count, dtype).reshape([count if own == axis else 1 for own in range(rank)])


def named_type(dtype: int | None = None, **others: Any) -> np.dtype | None:
    """The result type of an operator that has its input's unless an attribute says otherwise."""
    return None if dtype is None else ELEMENT_TYPES[dtype]


def beside(x: Tensor, *sizes: Any) -> Tensor:
    """Traced if a size varies, since NumPy's arithmetic with it would fix it."""
    return as_traced(np.asarray(x)) if is_known(x) and any(map(varies, sizes)) else x


def check_within(what: str, values: Tensor, most: int) -> None:
    """It reads the verdict, which cuts the graph."""
    if ((values < 0) | (beside(values, most) > most)).any():
        raise ValueError(f"{what} must be from 0 to {most}.")
