"""Shape arithmetic, on small tensors of symbolic sizes. It is done on the tape, and not in the graph."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import current_tracer
from numba_kernels.ops import movement
from numba_kernels.ops.intake import TYPE_NAMES
from shapes import dtypes
from shapes.symbolic.operations import SINGLE, VALUES
from shapes.symbolic.size import Size, all_fixed, varies

MOST_ITEMS = 64


@dataclass(frozen=True, eq=False)
class Sizes:
    items: list[Any]
    """In C order."""
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """For the converters that need plain values. It fixes them."""
        return np.array(all_fixed(self.items), dtype or self.dtype).reshape(self.shape)

    def traced(self) -> Traced:
        """As a value that each call writes."""
        elements = [current_tracer().ramp((1,), TYPE_NAMES[self.dtype], item) for item in self.items]
        return movement.reshape(movement.concatenate(elements), self.shape)  # type: ignore[return-value]


def tensor_of(items: Sequence[Any], shape: tuple[int, ...], dtype: Any) -> Sizes | np.ndarray:
    sizes = Sizes(list(items), all_fixed(shape), np.dtype(dtype))
    return sizes if any(map(varies, items)) else np.asarray(sizes)


def items_of(tensor: Any) -> list[Any]:
    return tensor.items if type(tensor) is Sizes else np.ravel(tensor).tolist()


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return a / b
    return a // b if (a >= 0) == (b >= 0) else -(-a // b)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Neg": operator.neg,
    "Abs": abs,
    "Floor": math.floor,
    "Ceil": math.ceil,
    "Min": lambda *items: reduce(min, items),
    "Max": lambda *items: reduce(max, items),
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Where": lambda condition, a, b: a if condition else b,
    "Cast": lambda item: item,
    "Mod": operator.mod,
}
_MOVES = ("Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze")


def is_shape_arithmetic(op_type: str) -> bool:
    return op_type in _FORMULAS or op_type in _MOVES


def in_type(item: Any, dtype: str) -> Any:
    if dtype == "bool":
        return bool(item)
    if dtype == "float32":
        return item.scope.apply(SINGLE, item * 1.0) if type(item) is Size else VALUES[SINGLE](float(item))
    if dtype == "float64":
        return item * 1.0
    low, high = dtypes.integer_range(dtype)
    if not low <= (item := math.trunc(item)) <= high:
        raise OverflowError
    return item


def computed(op_type: str, inputs: Sequence[Any], dtype: np.dtype) -> Any:
    """None where a kernel must say what the result is, as for an overflow, or the sign of a zero."""
    if op_type not in _FORMULAS or (name := TYPE_NAMES[dtype]) in dtypes.HALVES:
        return None
    places = np.broadcast_arrays(*(np.arange(math.prod(x.shape)).reshape(x.shape) for x in inputs))
    columns = [[items_of(x)[i] for i in own.flat] for x, own in zip(inputs, places, strict=True)]
    try:
        items = [in_type(item, name) for item in map(_FORMULAS[op_type], *columns)]
    except (ArithmeticError, ValueError):
        return None
    if name in dtypes.FLOATS and op_type != "Cast" and 0 in items:
        return None
    return tensor_of(items, places[0].shape, dtype)


def moved(op_type: str, inputs: Sequence[Any], convert: Callable[..., Any]) -> list[Any] | None:
    """The converter moves the positions of the items. None if a size says where they go."""
    data, others = (inputs, []) if op_type == "Concat" else (inputs[:1], inputs[1:])
    if op_type not in _MOVES or Sizes in map(type, others):
        return None
    items: list[Any] = []
    places = []
    for tensor in data:
        places.append(len(items) + np.arange(math.prod(tensor.shape)).reshape(tensor.shape))
        items += items_of(tensor)
    results = convert(*places, *others)
    results = results if isinstance(results, list) else [results]
    return [tensor_of([items[i] for i in np.ravel(own)], np.shape(own), data[0].dtype) for own in results]
