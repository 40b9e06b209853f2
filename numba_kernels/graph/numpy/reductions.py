"""Reductions. Each keeps its axes and then drops them, so that `mean` and `std` can share a node."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from numba_kernels.graph.numpy.operands import applied, axes_of, axis_of, delivered, lifted, type_name
from numba_kernels.graph.protocol import refuse, traces
from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import current_tracer
from shapes.integers import larger
from shapes.reduce.rules import reduced_dtype
from shapes.view import Shape


def _finished(op: str, kept: Traced, x: Traced, axes: Shape, keepdims: Any, out: Any) -> Any:
    shape = [size for axis, size in enumerate(kept.shape) if keepdims or axis not in axes]
    return delivered(f"np.{op}", kept.reshape(shape).copied(op).as_result(x), out)


def _axes(x: Traced, axis: Any) -> Shape:
    return () if not x.ndim and axis in (0, -1) else axes_of(axis, x.ndim)


def _count(x: Traced, axes: Shape) -> int:
    return prod(x.shape[axis] for axis in axes)


def _kept(op: str, x: Any, axes: Shape, dtype: Any = None) -> Any:
    if op == "mean" and dtype is not None and np.dtype(dtype).kind != "f":
        return (_kept("sum", x, axes, dtype) / _count(x, axes)).astype(dtype)
    return lifted(op, applied(op, lifted(op, x, dtype), axis=axes, keepdims=True), dtype)


def _variance(x: Traced, axes: Shape, dtype: Any, ddof: Any) -> Any:
    deviations = x - _kept("mean", x, axes, dtype)
    if not ddof:
        return _kept("mean", deviations * deviations, axes, dtype)
    return _kept("sum", deviations * deviations, axes, dtype) / larger(_count(x, axes) - ddof, 0)


def _root(total: Any, root: Callable[[Any], Any] = np.sqrt) -> Any:
    """As in PyTorch, a norm or a deviation of 0 has a gradient of 0."""
    if not current_tracer().is_taping:
        return root(total)
    return np.where(total == 0, 0, root(np.where(total == 0, 1, total)))


def _without_nans(x: Traced, filler: Any) -> Any:
    return np.where(np.isnan(x), filler, x) if x.dtype.kind == "f" else x


def _nan_mean(x: Traced, axes: Shape, dtype: Any) -> Any:
    if x.dtype.kind != "f":
        return _kept("mean", x, axes, dtype)
    total = _kept("sum", _without_nans(x, 0), axes, dtype)
    return (total / _kept("sum", ~np.isnan(x), axes)).astype(total.dtype)


def _nan_extreme(op: str, x: Traced, axes: Shape) -> Any:
    extreme = _kept(op, _without_nans(x, -np.inf if op == "max" else np.inf), axes)
    return np.where(_kept("min", np.isnan(x), axes), np.nan, extreme) if x.dtype.kind == "f" else extreme


def _truth(op: str, x: Traced, axes: Shape) -> Any:
    if not _count(x, axes):
        return _kept("sum", lifted(op, x, bool), axes) == int(op == "max")
    return _kept(op, lifted(op, x, bool), axes)


def _with_dtype(op: str, compute: Callable[..., Traced]) -> Callable[..., Any]:
    def form(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Any:
        x = lifted(op, a)
        return _finished(op, compute(x, axes := _axes(x, axis), dtype), x, axes, keepdims, out)

    return form


def _without_dtype(op: str, compute: Callable[..., Traced]) -> Callable[..., Any]:
    typed = _with_dtype(op, lambda x, axes, dtype: compute(x, axes))
    return lambda a, axis=None, out=None, keepdims=False: typed(a, axis, None, out, keepdims)


def _spread(op: str, finish: Callable[[Traced], Any]) -> Callable[..., Any]:
    def form(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: Any = False
    ) -> Any:
        x = lifted(op, a)
        return _finished(
            op, finish(_variance(x, axes := _axes(x, axis), dtype, ddof)), x, axes, keepdims, out
        )

    return form


def _position(op: str) -> Callable[..., Any]:
    def form(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = lifted(op, a)
        if axis is None or not x.ndim:
            found = applied(op, x.reshape(-1), axis=0).reshape([1] * x.ndim)
            return _finished(op, found, x, _axes(x, axis), keepdims, out)
        return _finished(
            op, applied(op, x, axis=axis_of(axis, x.ndim), keepdims=True), x, _axes(x, axis), keepdims, out
        )

    return form


for _op in ("sum", "prod", "mean"):
    traces(getattr(np, _op))(_with_dtype(_op, partial(_kept, _op)))
for _op, _truth_op in (("max", "any"), ("min", "all")):
    traces(getattr(np, _op), getattr(np, f"a{_op}"))(_without_dtype(_op, partial(_kept, _op)))
    traces(getattr(np, f"nan{_op}"))(_without_dtype(f"nan{_op}", partial(_nan_extreme, _op)))
    traces(getattr(np, _truth_op))(_without_dtype(_truth_op, partial(_truth, _op)))
    traces(getattr(np, f"arg{_op}"))(_position(f"arg{_op}"))
traces(np.nansum)(
    _with_dtype("nansum", lambda x, axes, dtype: _kept("sum", _without_nans(x, 0), axes, dtype))
)
traces(np.nanmean)(_with_dtype("nanmean", _nan_mean))
traces(np.var)(_spread("var", lambda variance: variance))
traces(np.std)(_spread("std", _root))
traces(np.ptp)(_without_dtype("ptp", lambda x, axes: _kept("max", x, axes) - _kept("min", x, axes)))


@traces(np.cumsum)
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    x = lifted("cumsum", a)
    x = lifted("cumsum", x, reduced_dtype("sum", type_name("cumsum", x.dtype)) if dtype is None else dtype)
    x, axis = (x.reshape(-1), axis or 0) if axis is None or not x.ndim else (x, axis)
    return delivered("np.cumsum", applied("cumsum", x, axis=axis_of(axis, x.ndim)).as_result(a), out)


def _vector_norm(x: Traced, axes: Shape, order: Any) -> Any:
    if order is None or order == 2:
        return _root(_kept("sum", x * x, axes))
    if order in (np.inf, -np.inf):
        return _kept("max" if order > 0 else "min", abs(x), axes)
    total = _kept("sum", abs(x) ** order if order else (x != 0).astype(x.dtype), axes)
    if order <= 0:
        return total ** (1 / order) if order else total
    return _root(total, lambda own: own ** (1 / order))


@traces(np.linalg.norm)
def norm(x: Traced, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = lifted("norm", x, x.dtype if x.dtype.kind == "f" else np.float64)
    axes = axes_of(axis, x.ndim)
    if len(axes) not in (1, 2) and (ord, axis) != (None, None):
        raise ValueError(f"np.linalg.norm: it takes one axis or two, not {len(axes)}.")
    if ord is None or (len(axes) == 1 and not isinstance(ord, str)) or (len(axes) == 2 and ord == "fro"):
        result = _vector_norm(x, axes, None if isinstance(ord, str) else ord)
    elif len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        summed, compared = axes[:: 1 if abs(ord) == 1 else -1]
        result = _kept("max" if ord > 0 else "min", _kept("sum", abs(x), (summed,)), (compared,))
    else:
        refuse(f"np.linalg.norm with ord={ord!r} over {len(axes)} axes")
    return _finished("linalg.norm", result, x, axes, keepdims, None)
