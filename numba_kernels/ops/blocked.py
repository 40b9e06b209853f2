"""The blocked array."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numba_kernels.ops.stored import opened, stamped
from shapes.layout.reorder import LAYOUTS

FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""Those that a Blocked's methods call. Their modules, which import this one, enter them."""
_Operator = Callable[["Blocked", "Blocked | float | Sequence[Any]"], "Blocked"]


def _operators(name: str) -> tuple[_Operator, _Operator]:
    """Plain and reflected. An array's own operator reads a Blocked as NCHW, and programs rely on that."""

    def operate(x: Any, y: Any) -> Any:
        if not {type(x), type(y)} <= {Blocked, bool, int, float, list, tuple}:
            return NotImplemented
        return FUNCTIONS[name](x, y)

    return operate, lambda y, x: operate(x, y)


class Blocked:
    """An NCHW array stored as NCHW16c, the layout that convolution is fastest on. Make one with `to_blocked`.

    Signals (NCL) and volumes (NCDHW) are stored alike.
    `shape` and `dtype` are those of the array that it stands for, and `np.asarray` gives that array.
    `+ - * /` with another Blocked or a Python number give a Blocked, and with an array give an array.

    >>> np.asarray(nk.to_blocked(np.ones((1, 3, 8, 8))) * 2).mean()
    np.float64(2.0)
    """

    __module__ = "numba_kernels"
    __slots__ = ("_data", "_shape")
    _data: np.ndarray
    _shape: tuple[int, ...]

    def __init__(self) -> None:
        raise TypeError("a Blocked is made by to_blocked(x)")

    @classmethod
    def _wrap(cls, data: np.ndarray, channels: int) -> "Blocked":
        """`data` is contiguous (N, blocks, ..., 16), and its spare lanes are zero or about to be."""
        blocked = object.__new__(cls)
        blocked._data, blocked._shape = data, (data.shape[0], channels, *data.shape[2:-1])
        return blocked

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def __repr__(self) -> str:
        return f"Blocked(shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a Blocked cannot be viewed as NCHW without a copy")
        return np.asarray(FUNCTIONS["from_blocked"](self), dtype)

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")

    def __getstate__(self) -> dict[str, Any]:
        return stamped(array=np.asarray(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        array = opened("Blocked", state)["array"]
        made = FUNCTIONS["to_blocked"](array, layout=LAYOUTS[array.ndim - 2][0])
        self._data, self._shape = made._data, made._shape
