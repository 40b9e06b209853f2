"""`clip`, whose bounds are numbers or arrays, under our names or NumPy's."""

from __future__ import annotations

from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from numba_kernels.ops import intake
from numba_kernels.ops.annotations import BlockedOut, Out
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.dispatch import Deferred, Operator
from numba_kernels.ops.elementwise import maximum, minimum, with_weak_scalars
from numba_kernels.ops.intake import arrays
from numba_kernels.ops.traits import Trait
from shapes import dtypes
from shapes.elementwise.rules import plan_activation, plan_primitive
from shapes.symbolic.size import varies

Bound: TypeAlias = ArrayLike | None
_take_in_weakly = with_weak_scalars("x", "low", "high")


def _take_in_between(op: str, *operands: Any) -> tuple[Any, ...]:
    """As in NumPy, a Python integer that every value of the type already obeys is no overflow."""
    x, low, high = taken = [
        value if intake.is_python_scalar(value) else intake.as_operand(op, name, value)
        for name, value in zip(("x", "low", "high"), operands, strict=True)
    ]
    dtype = dtypes.promote("bool", *(intake.dtype_of(v) for v in taken if not intake.is_python_scalar(v)))
    if dtype not in dtypes.FLOATS and not any(type(value) is float for value in taken):
        least, most = dtypes.integer_range(dtypes.promote_weak(dtype, 0))
        low = max(low, least) if type(low) is int else low
        high = min(high, most) if type(high) is int else high
    return _take_in_weakly(op, x, low, high)


_TRAITS = Trait.ELEMENTWISE | Trait.BFLOAT16
_CLIP = Operator("clip", plan_activation, arrays, traits=_TRAITS | Trait.ACTIVATION)
_CLIP_BETWEEN = Operator(
    "clip", plan_primitive, _take_in_between, {"primitive": "clip"}, variant=" between arrays", traits=_TRAITS
)


def _is_number(bound: Any) -> bool:
    """NumPy's scalars, which have a type, NaN and symbolic numbers all take the loop for arrays."""
    return (
        not (isinstance(bound, Deferred | np.generic) or varies(bound))
        and np.ndim(bound) == 0
        and not isinstance(bound, np.ndarray)
        and bound == bound
    )


def _one_of(**spellings: Any) -> Any:
    given = {name: bound for name, bound in spellings.items() if bound is not None}
    if len(given) > 1:
        raise ValueError(f"clip: {' and '.join(given)} name the same bound; pass one of them.")
    return next(iter(given.values()), None)


@overload
def clip(
    x: Blocked,
    low: Bound = None,
    high: Bound = None,
    *,
    min: Bound = None,
    max: Bound = None,
    a_min: Bound = None,
    a_max: Bound = None,
    out: BlockedOut = None,
) -> Blocked: ...
@overload
def clip(
    x: ArrayLike,
    low: Bound = None,
    high: Bound = None,
    *,
    min: Bound = None,
    max: Bound = None,
    a_min: Bound = None,
    a_max: Bound = None,
    out: Out = None,
) -> np.ndarray: ...
def clip(
    x: ArrayLike,
    low: Bound = None,
    high: Bound = None,
    *,
    min: Bound = None,
    max: Bound = None,
    a_min: Bound = None,
    a_max: Bound = None,
    out: Any = None,
) -> Any:
    """min(max(x, low), high), keeping NaN. A bound is a number, an array that broadcasts, or None.

    `min` and `max`, or `a_min` and `a_max`, are NumPy's names for `low` and `high`.

    >>> nk.clip([-2, 1, 7], 0, 6)
    array([0, 1, 6])
    """
    if min is not None or a_min is not None:
        low = _one_of(low=low, min=min, a_min=a_min)
    if max is not None or a_max is not None:
        high = _one_of(high=high, max=max, a_max=a_max)
    if all(bound is None or _is_number(bound) for bound in (low, high)):
        return _CLIP((x,), out, {"activation": ("clip", low, high)})
    if low is not None and high is not None:
        return _CLIP_BETWEEN((x, low, high), out)
    bound: Any = high if low is None else low
    return (minimum if low is None else maximum)(x, bound, out=out)
