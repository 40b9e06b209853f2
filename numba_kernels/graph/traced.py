"""The stand-in for an array while a function is traced."""

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from numba_kernels.graph.ir import Value
from numba_kernels.ops import elementwise, matmul, movement
from numba_kernels.ops.dispatch import Deferred, Operator, Options
from shapes import strided
from shapes.view import Shape

if TYPE_CHECKING:
    from numba_kernels.graph.tracer import Tracer


def _operators(function: Any) -> tuple[Any, Any]:
    return lambda a, b: function(a, b), lambda a, b: function(b, a)


class Traced(Deferred):
    """`value` is always plain. `blocked` says that an eager call would have given a Blocked here."""

    # NumPy's operators then defer to ours, and its ufuncs refuse.
    __array_ufunc__ = None

    def __init__(self, tracer: "Tracer", value: Value, blocked: bool = False) -> None:
        self.tracer, self.value, self.blocked = tracer, value, blocked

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
        return movement.transpose(self)

    def take_over(self, operator: Operator, operands: tuple[Any, ...], out: Any, options: Options) -> Any:
        return self.tracer.record(operator, operands, out, options or {})

    def take_over_move(self, op: str, operands: list[Any], out: Any, options: dict[str, Any]) -> Any:
        return self.tracer.record_move(op, operands, out, options)

    __add__, __radd__ = _operators(elementwise.add)
    __sub__, __rsub__ = _operators(elementwise.subtract)
    __mul__, __rmul__ = _operators(elementwise.multiply)
    __truediv__, __rtruediv__ = _operators(elementwise.divide)
    __matmul__, __rmatmul__ = _operators(matmul.matmul)

    def __neg__(self) -> Any:
        return self * -1

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-D traced value")
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        ranges, shape = strided.read_index(self.shape, index)
        return movement.reshape(self.take_over_move("slice", [self], None, {"to": ranges}), shape)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError(
            "a traced value cannot be assigned to; build the result with nk.concatenate or nk.stack."
        )

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "a traced value has a shape and a type but no data, so it cannot be branched on, compared or "
            "passed to NumPy: the graph would keep that one path for every input. Use nk functions on "
            "it, or move this step out of the compiled function."
        )

    __bool__ = __float__ = __int__ = __index__ = __array__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"Traced({self.value})"
