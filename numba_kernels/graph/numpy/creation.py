"""New arrays, and the conversions that leave an array as it is."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numba_kernels.graph.aliasing import Order
from numba_kernels.graph.nesting import flattened
from numba_kernels.graph.numpy.operands import is_weak, lifted
from numba_kernels.graph.protocol import call_form, traces
from numba_kernels.graph.traced import Traced, order_of
from numba_kernels.graph.tracer import current_tracer
from numba_kernels.ops import movement
from shapes.broadcast import read_shape
from shapes.symbolic.size import all_fixed, present, varies


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Order = Order.C) -> Traced:
    value = lifted("full", lifted("full", fill_value, dtype if is_weak(fill_value) else None), dtype)
    return movement.expand(value, read_shape("full", shape)).copied("full", order)  # type: ignore[attr-defined]


@traces(np.full_like)
def full_like(a: Traced, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    return _full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype, order_of(a)
    )


def _like(filler: int) -> Callable[..., Traced]:
    return lambda a, dtype=None, *, shape=None: full_like(a, filler, dtype, shape=shape)


def _filled(filler: int) -> Callable[..., Traced]:
    return lambda shape, dtype=None: _full(shape, filler, np.dtype(dtype))


traces(np.zeros_like, np.empty_like)(_like(0))
traces(np.ones_like)(_like(1))
traces(np.zeros, np.empty)(_filled(0))
traces(np.ones)(_filled(1))
traces(np.full)(lambda shape, fill_value, dtype=None: _full(shape, fill_value, dtype))


@traces(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Traced:
    array = lifted("asarray", a, dtype)
    return array.copied("asarray", order_of(a)) if copy or array.is_scalar else array


traces(np.array)(lambda object, dtype=None, *, copy=True: asarray(object, dtype, copy=copy))


def _converted(name: str, given: Any, *args: Any, **options: Any) -> Any:
    flattened(given, leaves := [])  # type: ignore[var-annotated]
    if Traced in map(type, leaves):
        return call_form(getattr(np, name), f"np.{name}", given, *args, **options)
    return getattr(np, name)(given, *args, **options)


def _arange(*bounds: Any, **options: Any) -> Any:
    if (
        options
        or len(bounds) > 2
        or not (any(map(varies, bounds)) and all(isinstance(n, int) for n in bounds))
    ):
        return np.arange(*all_fixed(bounds), **options)
    start, stop = (0, *bounds)[-2:]
    return current_tracer().ramp((max(stop - start, 0),), "int64", start, 1)


def _made_by_numpy(name: str, shape: Any, *args: Any, **options: Any) -> Any:
    """The error starts another trace, in which new arrays are traced, and so serve any size."""
    if any(map(varies, shape if isinstance(shape, tuple | list) else [shape])):
        raise TypeError(f"np.{name} would fix a size")
    return getattr(np, name)(shape, *args, **options)


CONVERTERS: dict[str, Callable[..., Any]] = {
    **{name: partial(_converted, name) for name in ("array", "asarray", "asanyarray")},
    "arange": _arange,
    "isscalar": lambda held: held.is_scalar if type(held) is Traced else np.isscalar(present(held)),
}
MAKERS = {
    name: partial(call_form, getattr(np, name), f"np.{name}") for name in ("empty", "full", "ones", "zeros")
}
"""These and the converters are the functions that NumPy never hands to an operand."""
PLAIN_MAKERS = {name: partial(_made_by_numpy, name) for name in MAKERS}
