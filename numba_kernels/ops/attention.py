"""Scaled dot-product attention."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_kernels.ops import intake
from numba_kernels.ops.annotations import Out
from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.traits import Trait
from shapes.attention.rules import plan_attention


def _take_in(op: str, q: Any, k: Any, v: Any, mask: Any) -> tuple[Any, ...]:
    operands = (intake.as_operand(op, name, value) for name, value in zip("qkv", (q, k, v), strict=True))
    return *operands, None if mask is None else intake.as_operand(op, "mask", mask)


_ATTENTION = Operator("attention", plan_attention, _take_in, traits=Trait.STRIDED)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    out: Out = None,
) -> np.ndarray:
    """softmax(scale * q @ k.mT + mask) @ v, on (..., heads, length, depth), without storing all the scores.

    `scale` defaults to depth ** -0.5. k and v may have fewer heads, each serving that many neighbours in q.
    A mask of floats is added, and one of bools says which keys may be seen. With `causal` the last query sees
    every key, and each earlier one a key fewer. A query that sees no key gives zeros.

    >>> nk.attention(np.ones((2, 4)), np.ones((2, 4)), [[1.0], [3]], causal=True).ravel()
    array([1., 2.])
    """
    return _ATTENTION((q, k, v, mask), out, {"causal": causal, "scale": scale})
