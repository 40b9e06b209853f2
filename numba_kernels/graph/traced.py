"""The stand-in for an array while a function is traced."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod, trunc
from typing import Any, NoReturn, Protocol

import numpy as np

from numba_kernels.graph.aliasing import Hazard, Order, Place, order_after
from numba_kernels.graph.ir import Value
from numba_kernels.ops import elementwise, matmul, movement
from numba_kernels.ops.dispatch import OPERATORS, Deferred, Operator, Options
from shapes.movement import strided
from shapes.symbolic.size import fixed
from shapes.view import Shape

_COMPARISONS = {
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
    "==": "equal",
    "!=": "not_equal",
}


def _compare(name: str, a: Any, b: Any) -> Any:
    return OPERATORS[name]((a, b), None)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": elementwise.add,
    "-": elementwise.subtract,
    "*": elementwise.multiply,
    "/": elementwise.divide,
    "@": matmul.matmul,
    **{symbol: partial(_compare, name) for symbol, name in _COMPARISONS.items()},
}
_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "matmul": "@"}
_SYMBOLS |= {name: symbol for symbol, name in _COMPARISONS.items()}
"""By the name of NumPy's ufunc."""


class Recorder(Protocol):
    """What a traced value asks of its tracer."""

    def record(
        self, operator: Operator, operands: tuple[Any, ...], out: Any, options: dict[str, Any]
    ) -> "Traced": ...
    def record_move(self, op: str, operands: list[Any], out: Any, options: dict[str, Any]) -> Any: ...
    def record_nested(self, function: Callable[..., Any], args: Sequence[Any], algorithm: Any) -> Any: ...
    def value_of(self, op: str, operand: Any, dtype: str | None = None) -> Value: ...
    def read(self, operand: "Traced") -> list[Any]: ...
    def adopt(self, traced: "Traced") -> None: ...
    def refuse(self, hazards: list[Hazard]) -> None: ...


def _order_after(operand: Any, axes: slice = slice(None)) -> Order:
    if isinstance(operand, Traced):
        return order_after(operand.place.memory.order, operand.shape[axes], operand.place.view.strides[axes])
    if isinstance(operand, np.ndarray):
        return order_after(Order.C, operand.shape[axes], operand.strides[axes])
    return Order.C


def _operate(symbol: str, a: Any, b: Any) -> "Traced":
    """Undecorated, NumPy runs an operator: a 0-D result is a scalar, and others follow the memory order."""
    result = _FUNCTIONS[symbol](a, b)
    axes = slice(-2 if symbol == "@" else None)
    result.place.memory.order = max(_order_after(a, axes), _order_after(b, axes))
    result.is_scalar = not result.shape
    return result


def _operators(symbol: str) -> tuple[Any, Any, Any]:
    """Plain, reflected and in place."""
    return (
        lambda a, b: _operate(symbol, a, b),
        lambda a, b: _operate(symbol, b, a),
        lambda a, b: a._update(symbol, b),
    )


class Traced(Deferred):
    """`value` is always plain. The rest says what the undecorated function would have had here.

    That is a Blocked if `blocked`, a NumPy scalar if `is_scalar`, and otherwise an array at `place`.
    """

    def __init__(
        self, tracer: Recorder, value: Value, blocked: bool = False, place: Place | None = None
    ) -> None:
        self.tracer, self.value, self.blocked = tracer, value, blocked
        self.place = place or Place.new(value.shape)
        self.is_scalar = False
        tracer.adopt(self)

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Any:
        return self if self.is_scalar else movement.transpose(self)

    def take_over(self, operator: Operator, operands: tuple[Any, ...], out: Any, options: Options) -> Any:
        return self.tracer.record(operator, operands, out, options or {})

    def take_over_move(self, op: str, operands: list[Any], out: Any, options: dict[str, Any]) -> Any:
        return self.tracer.record_move(op, operands, out, options)

    def copied(self, op: str, order: Order = Order.C) -> "Traced":
        """The same value in memory of its own, which costs the graph nothing."""
        return Traced(self.tracer, self.tracer.value_of(op, self), self.blocked, Place.new(self.shape, order))

    def __copy__(self) -> "Traced":
        return self if self.is_scalar else self.copied("copy", _order_after(self))

    __add__, __radd__, __iadd__ = _operators("+")
    __sub__, __rsub__, __isub__ = _operators("-")
    __mul__, __rmul__, __imul__ = _operators("*")
    __truediv__, __rtruediv__, __itruediv__ = _operators("/")
    __matmul__, __rmatmul__, __imatmul__ = _operators("@")

    def _update(self, symbol: str, other: Any) -> "Traced":
        """This object takes the new value, so that all its names see it."""
        if self.blocked or self.is_scalar:
            return _operate(symbol, self, other)
        self.tracer.refuse(self.place.hazards_of_writing(symbol))
        result = _FUNCTIONS[symbol](self, other)
        mend = f"Write `a = a {symbol} b`."
        if result.shape != self.shape:
            raise TypeError(f"`{symbol}=` cannot change the shape {self.shape} to {result.shape}. {mend}")
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"`{symbol}=` cannot store a {result.dtype} result in {self.dtype}. {mend}")
        self.value = self.tracer.value_of(f"{symbol}=", result, self.value.type_name)
        self.place = self.place.written(symbol)
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """The operators of an array on the left come here."""
        symbol = _SYMBOLS.get(ufunc.__name__) if method == "__call__" else None
        if "out" in options:
            what = f"`{symbol}=`, or np.{ufunc.__name__} with out=," if symbol else f"np.{ufunc.__name__}"
            raise TypeError(
                f"{what} cannot write a traced value, which has no data yet, into a NumPy array. "
                f"Write `a = a {symbol or '+'} b`, and return the result."
            )
        if symbol and not options and isinstance(inputs[0], np.ndarray | np.generic):
            return _operate(symbol, *inputs)
        self._refuse()

    def __neg__(self) -> Any:
        return self * -1

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-D traced value")
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        spans, shape = strided.read_index(self.shape, index)
        part: Any = movement.reshape(self.take_over_move("slice", [self], None, {"to": spans}), shape)
        if not shape and not any(item is ... for item in (index if isinstance(index, tuple) else [index])):
            part = part.copied("indexing")
            part.is_scalar = True
        return part

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError(
            "a traced value cannot be assigned to, by `a[i] = b`, `a[i] += b` or the like; build the result "
            "with nk.concatenate or nk.stack."
        )

    def item(self) -> Any:
        """Its one element, as a symbolic number. The graph is cut here, and runs this far to find it."""
        if prod(self.shape) != 1:
            raise TypeError(
                f"a traced value of shape {self.shape} has no data yet, and only a single element can be "
                "branched on or used as a size. Reduce it, or move this step out of the compiled function."
            )
        (number,) = self.tracer.read(self)
        return bool(number) if self.dtype == bool else number

    def __bool__(self) -> bool:
        return (self if self.dtype == bool else self != 0).item()

    def __int__(self) -> int:
        return fixed(trunc(self.item()))

    def __index__(self) -> int:
        return int(self) if self.dtype.kind in "iu" and not self.shape else self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "a traced value has a shape and a type but no data, so it cannot be passed to NumPy or become a "
            "plain float. Use nk functions on it, take one element with .item(), or move this step out of "
            "the compiled function."
        )

    __float__ = __array__ = _refuse
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (_operators(symbol)[0] for symbol in _COMPARISONS)
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"Traced({self.value})"
