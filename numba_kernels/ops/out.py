"""Checks of the array that a caller passes as `out=`."""

from typing import Any

from numpy import ndarray

from numba_kernels.ops import intake
from numba_kernels.ops.blocked import Blocked
from shapes.view import Shape


def may_overlap_itself(shape: Shape, strides: Shape, item_size: int) -> bool:
    reach = item_size
    for stride, size in sorted((abs(s), n) for s, n in zip(strides, shape, strict=True) if n > 1):
        if stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def unwrapped(op: str, out: Any) -> Any:
    """As in NumPy's ufuncs, `out` may come in a tuple of one."""
    if not isinstance(out, tuple):
        return out
    if len(out) != 1 or isinstance(out[0], tuple):
        raise TypeError(f"{op}: there is one result, so a tuple given as out must hold exactly one array.")
    return out[0]


def clean_out(op: str, out: Any) -> ndarray | Blocked | None:
    out = unwrapped(op, out)
    if out is None or type(out) is Blocked:
        return out
    if not isinstance(out, ndarray):
        raise TypeError(f"{op}: out must be an ndarray or a Blocked, not {type(out).__name__}.")
    array = intake.as_ndarray(op, "out", out)
    if not array.dtype.isnative:
        raise TypeError(f"{op}: out has type {array.dtype.str}, which is not in native byte order.")
    if not array.flags.writeable:
        raise ValueError(f"{op}: out is read-only.")
    return array
