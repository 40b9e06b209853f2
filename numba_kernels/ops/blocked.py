"""The blocked array."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_kernels.ops.stored import opened, stamped

_ARITHMETIC = ("add", "subtract", "multiply", "divide")


def _is_ours(operand: Any) -> bool:
    """Other operands, such as complex or masked arrays, are left to their own operators."""
    if type(operand) is np.ndarray or isinstance(operand, np.generic):
        dtype = operand.dtype
        return (dtype.kind in "biuf" and dtype.itemsize <= 8) or dtype.name == "bfloat16"
    return type(operand) in (Blocked, bool, int, float, list, tuple)


def _operate(name: str, x: Any, y: Any) -> Any:
    if not (_is_ours(x) and _is_ours(y)):
        return NotImplemented
    # That module imports this one.
    return getattr(import_module("numba_kernels.ops.elementwise"), name)(x, y)


def _as_plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Blocked) else value


class Blocked:
    """An NCHW array stored as NCHW16c, the layout that convolution is fastest on. Make one with `to_blocked`.

    `shape` and `dtype` are those of the NCHW array that it stands for, and `np.asarray` gives that array.
    `+ - * /` are `add`, `subtract`, `multiply` and `divide`.
    """

    __module__ = "numba_kernels"
    __slots__ = ("_data", "_shape")
    _data: np.ndarray
    _shape: tuple[int, ...]

    def __init__(self) -> None:
        raise TypeError("a Blocked is made by to_blocked(x)")

    @classmethod
    def _wrap(cls, data: np.ndarray, channels: int) -> "Blocked":
        """`data` is contiguous (N, blocks, H, W, 16), and its spare lanes are zero or about to be."""
        blocked = object.__new__(cls)
        blocked._data, blocked._shape = data, (data.shape[0], channels, *data.shape[2:4])
        return blocked

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return 4

    def __repr__(self) -> str:
        return f"Blocked(shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        from numba_kernels.ops.layout import from_blocked

        if copy is False:
            raise ValueError("a Blocked cannot be viewed as NCHW without a copy")
        return np.asarray(from_blocked(self), dtype)

    def __add__(self, other: ArrayLike) -> "Blocked":
        return _operate("add", self, other)

    def __radd__(self, other: ArrayLike) -> "Blocked":
        return _operate("add", other, self)

    def __sub__(self, other: ArrayLike) -> "Blocked":
        return _operate("subtract", self, other)

    def __rsub__(self, other: ArrayLike) -> "Blocked":
        return _operate("subtract", other, self)

    def __mul__(self, other: ArrayLike) -> "Blocked":
        return _operate("multiply", self, other)

    def __rmul__(self, other: ArrayLike) -> "Blocked":
        return _operate("multiply", other, self)

    def __truediv__(self, other: ArrayLike) -> "Blocked":
        return _operate("divide", self, other)

    def __rtruediv__(self, other: ArrayLike) -> "Blocked":
        return _operate("divide", other, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """The operators of an array on the left come here. For all else NumPy gets the NCHW array."""
        written = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(array, Blocked) for array in written):
            return NotImplemented
        first = inputs[0]
        is_operator = method == "__call__" and not options and isinstance(first, np.ndarray | np.generic)
        if is_operator and ufunc.__name__ in _ARITHMETIC and _is_ours(first):
            return _operate(ufunc.__name__, *inputs)
        plain_options = {name: _as_plain(value) for name, value in options.items()}
        return getattr(ufunc, method)(*map(_as_plain, inputs), **plain_options)

    def __getstate__(self) -> dict[str, Any]:
        return stamped(array=np.asarray(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        from numba_kernels.ops.layout import to_blocked

        made = to_blocked(opened("Blocked", state)["array"])
        self._data, self._shape = made._data, made._shape
