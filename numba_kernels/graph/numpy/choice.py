"""The elementwise functions that are no ufuncs."""

from typing import Any

import numpy as np

from numba_kernels.graph.aliasing import Order
from numba_kernels.graph.numpy.operands import applied, delivered, is_weak, lifted
from numba_kernels.graph.protocol import refuse, traces
from numba_kernels.graph.traced import Traced, order_of
from numba_kernels.graph.tracer import current_tracer
from shapes import dtypes
from shapes.symbolic.size import present


@traces(np.result_type)
def result_type(*operands: Any) -> np.dtype:
    return np.result_type(*(own.dtype if type(own) is Traced else present(own) for own in operands))


def _promoted(op: str, *operands: Any) -> list[Traced]:
    taken = [own if is_weak(own) else lifted(op, own) for own in operands]
    return [lifted(op, own, result_type(*taken)) for own in taken]


@traces(np.where)
def where(condition: Any, x: Any = None, y: Any = None, /) -> Traced:
    if x is None or y is None:
        refuse("np.where of one argument, whose result has a size that depends on the data,")
    # Unlike a ufunc, it wraps an integer that does not fit.
    common = result_type(*(own if is_weak(own) else lifted("where", own) for own in (x, y)))
    x, y = (np.array(own).astype(common) if type(own) is int else own for own in (x, y))
    result = applied("where", lifted("where", condition, bool), *_promoted("where", x, y))
    result.place.memory.order = max(map(order_of, (condition, x, y)))
    return result


@traces(np.clip)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    a, low, high = lifted("clip", a), min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":
        least, most = dtypes.integer_range(a.dtype.name)
        low = None if type(present(low)) is int and low <= least else low
        high = None if type(present(high)) is int and high >= most else high
    if a.dtype.kind == "f" and current_tracer().is_taping:
        # At a bound, a clip passes on all of its gradient, and a maximum half.
        low, high = -np.inf if low is None else low, np.inf if high is None else high
    if low is None or high is None:
        result = (
            np.positive(a) if low is high else np.maximum(a, low) if high is None else np.minimum(a, high)
        )
    else:
        result = applied("clip between arrays", *_promoted("clip", a, low, high)).as_result(a, low, high)
    return delivered("np.clip", result, out, broadcasts=True)


@traces(np.round, np.around)
def round_to(a: Traced, decimals: int = 0, out: Any = None) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        return delivered("np.round", np.positive(a), out)
    factor = 10.0 ** abs(decimals)
    result = (
        np.rint(a * factor) / factor
        if decimals > 0
        else np.rint(a / factor) * factor
        if decimals
        else np.rint(a)
    )
    return delivered("np.round", result.astype(a.dtype) if a.dtype.kind in "iu" else result, out)


@traces(np.nan_to_num)
def nan_to_num(x: Traced, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = x.copied("nan_to_num")
    if x.dtype.kind == "f":
        largest = float(np.finfo(x.dtype).max)
        fillers = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
        for is_so, filler in zip((np.isnan(x), x == np.inf, x == -np.inf), fillers, strict=True):
            result = where(is_so, lifted("nan_to_num", filler, x.dtype), result)
    return delivered("np.nan_to_num", result.as_result(x), None if copy or x.is_scalar else x)


@traces(np.astype)
def astype(x: Traced, dtype: Any, /, *, copy: bool = True, casting: Any = "unsafe") -> Traced:
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"astype: cannot cast {x.dtype} to {np.dtype(dtype)}, by the rule {casting!r}.")
    if (cast := lifted("astype", x, dtype)) is x and not copy:
        return x
    result = cast.copied("astype", order_of(x))
    result.is_scalar = x.is_scalar
    return result


@traces(np.copy)
def copy(a: Traced, order: str = "K") -> Traced:
    return lifted("copy", a).copied("copy", {"C": Order.C, "K": order_of(a)}.get(order, Order.UNKNOWN))


@traces(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = lifted("copyto", src, result_type(dst, src) if is_weak(src) else None)
    if where is not True and np.can_cast(source.dtype, dst.dtype, casting):
        source = np.where(where, source.astype(dst.dtype), dst)
    delivered("np.copyto", source, dst, casting, broadcasts=True)


@traces(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08) -> Any:
    b = b * 1.0
    return (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)


traces(np.allclose)(lambda a, b, rtol=1e-05, atol=1e-08: bool(isclose(a, b, rtol, atol).all()))
traces(np.real)(lambda val: val)
traces(np.shape)(lambda a: a.shape)
traces(np.ndim)(lambda a: a.ndim)
traces(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])
