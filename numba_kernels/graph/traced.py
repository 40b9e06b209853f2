"""The stand-in for an array while a function is traced."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod, trunc
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from numba_kernels.graph.aliasing import Order, Place, order_after
from numba_kernels.graph.ir import Node, Value
from numba_kernels.graph.protocol import FORMS, call_form, refuse
from numba_kernels.ops import movement
from numba_kernels.ops.dispatch import Deferred, Operator, Options
from shapes.symbolic.size import fixed

_METHODS = frozenset(
    (
        *("all", "any", "argmax", "argmin", "cumsum", "max", "mean", "min", "prod", "std", "sum", "var"),
        *("clip", "diagonal", "dot", "ravel", "repeat", "round", "squeeze", "swapaxes"),
        *("take", "trace"),
    )
)
"""Those that are NumPy's function of the same name, with the array first."""


class Recorder(Protocol):
    """What a traced value asks of its tracer."""

    def add(self, node: Node) -> Value: ...
    def record(
        self, operator: Operator, operands: tuple[Any, ...], out: Any, options: dict[str, Any]
    ) -> "Traced": ...
    def record_move(self, op: str, operands: list[Any], out: Any, options: dict[str, Any]) -> Any: ...
    def record_nested(self, function: Callable[..., Any], args: Any, kwargs: Any, algorithm: Any) -> Any: ...
    def value_of(self, op: str, operand: Any, dtype: str | None = None) -> Value: ...
    def value_at(self, place: Place) -> Value: ...
    def read(self, operand: "Traced") -> list[Any]: ...
    def adopt(self, traced: "Traced") -> None: ...


def order_of(operand: Any, axes: slice = slice(None)) -> Order:
    """Of an array that NumPy makes from this one."""
    if isinstance(operand, Traced):
        return order_after(operand.place.memory.order, operand.shape[axes], operand.place.view.strides[axes])
    if isinstance(operand, np.ndarray):
        return order_after(Order.C, operand.shape[axes], operand.strides[axes])
    return Order.C


def _in_place(ufunc: np.ufunc) -> Callable[["Traced", Any], "Traced"]:
    """A NumPy scalar and a Blocked have none, so their name is bound anew."""
    return lambda x, other: ufunc(x, other) if x.is_scalar or x.blocked else ufunc(x, other, out=(x,))


class Traced(Deferred, NDArrayOperatorsMixin):
    """`value` is always plain. The rest says what the undecorated function would have had here.

    That is a Blocked if `blocked`, a NumPy scalar if `is_scalar`, and otherwise an array at `place`.
    """

    def __init__(
        self, tracer: Recorder, value: Value, blocked: bool = False, place: Place | None = None
    ) -> None:
        self.tracer, self.blocked, self.is_scalar = tracer, blocked, False
        self.place = place or Place.new(value)
        self._value, self._taken_from = value, self.place.memory.value
        tracer.adopt(self)

    @property
    def value(self) -> Value:
        if self._taken_from is not self.place.memory.value:
            self._value, self._taken_from = self.tracer.value_at(self.place), self.place.memory.value
        return self._value

    def forget_value(self) -> None:
        self._taken_from = None  # type: ignore[assignment]

    shape: Any = property(
        lambda self: self._value.shape, lambda self, new: refuse("Setting .shape", "Use .reshape().")
    )
    dtype: Any = property(lambda self: self._value.dtype, lambda self, new: refuse("Setting .dtype"))
    flat = property(lambda self: refuse("ndarray.flat"), lambda self, new: self.flat)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    real = property(lambda self: self, lambda self, new: self.fill(new))
    conj = conjugate = lambda self: self
    T = property(lambda self: self if self.is_scalar else movement.transpose(self))
    mT = property(lambda self: np.swapaxes(self, -1, -2))

    def take_over(self, operator: Operator, operands: tuple[Any, ...], out: Any, options: Options) -> Any:
        return self.tracer.record(operator, operands, out, options or {})

    def take_over_move(self, op: str, operands: list[Any], out: Any, options: dict[str, Any]) -> Any:
        return self.tracer.record_move(op, operands, out, options)

    def copied(self, op: str, order: Order = Order.C) -> "Traced":
        """The same value in memory of its own, which costs the graph nothing."""
        value = self.tracer.value_of(op, self)
        return Traced(self.tracer, value, self.blocked, Place.new(value, order))

    def as_result(self, *operands: Any) -> "Traced":
        """As NumPy would give it: a scalar if it has no axes, and else in the operands' memory order."""
        self.place.memory.order = max(map(order_of, operands), default=Order.C)
        self.is_scalar = not self.shape
        return self

    def as_view_of(self, source: "Traced") -> "Traced":
        """For a copy that NumPy would give as a view. A write that one of them would miss is then refused."""
        self.place = source.place.copied(self.value, is_view=True)
        self._taken_from = self.place.memory.value
        return self

    def __copy__(self) -> "Traced":
        return self if self.is_scalar else self.copied("copy", order_of(self))

    def __deepcopy__(self, memo: Any) -> "Traced":
        return self.__copy__()

    def copy(self, order: str = "C") -> Any:
        return self if self.is_scalar else np.copy(self, order)  # type: ignore[call-overload]

    def flatten(self, order: str = "C") -> Any:
        return np.ravel(self.copy(), order)  # type: ignore[call-overload]

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return call_form(np.reshape, "reshape", self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any, **options: Any) -> Any:
        return call_form(np.astype, "astype", self, dtype, **options)

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return partial(call_form, getattr(np, name), name, self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        refuse(f"ndarray.{name}")

    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, (np.divide, np.floor_divide, np.remainder))
    __ipow__, __imatmul__, __ilshift__ = map(_in_place, (np.power, np.matmul, np.left_shift))
    __irshift__, __iand__ = map(_in_place, (np.right_shift, np.bitwise_and))
    __ior__, __ixor__ = map(_in_place, (np.bitwise_or, np.bitwise_xor))

    def __pow__(self, exponent: Any) -> Any:
        """NumPy's operator squares a bool, as its function does not."""
        is_square = type(exponent) is int and exponent == 2 and not self.is_scalar
        return np.square(self) if is_square else np.power(self, exponent)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return FORMS["ufunc"](ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], options: Any) -> Any:
        return call_form(function, f"{function.__module__}.{function.__name__}", *args, **options)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-D traced value")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return FORMS["getitem"](self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        FORMS["setitem"](self, index, value)

    def item(self) -> Any:
        """Its one element, as a symbolic number. The graph is cut here, and runs this far to find it."""
        if self.size != 1:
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
        return int(self) if self.dtype.kind in "iu" and not self.shape else self.__array__()

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item()) if digits is None else self.round(digits)

    def __float__(self) -> NoReturn:
        refuse(
            "float() of an array, as in the functions of `math`,",
            "Use NumPy's function, or .item(), which has no gradient.",
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(
            "Making a plain NumPy array of a traced value, or indexing or filling one with it,",
            "It has no data yet. Use np.take, write into np.zeros_like(x), or call a layer's function.",
        )

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"Traced({self._value})"
