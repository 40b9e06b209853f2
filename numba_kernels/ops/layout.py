"""To and from the blocked layout."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from numba_kernels.ops.annotations import BlockedOut, Layout, Out
from numba_kernels.ops.blocked import FUNCTIONS, Blocked
from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.intake import arrays
from shapes.layout.reorder import plan_from_blocked, plan_to_blocked

_TO_BLOCKED = Operator("to_blocked", plan_to_blocked, arrays)
_FROM_BLOCKED = Operator("from_blocked", plan_from_blocked, arrays)


def to_blocked(x: ArrayLike, *, layout: Layout = "NCHW", out: BlockedOut = None) -> Blocked:
    """Copy signals, images or volumes to the blocked layout, which stays from one layer to the next.

    >>> nk.to_blocked(np.ones((1, 3, 8, 8))).shape
    (1, 3, 8, 8)
    """
    return _TO_BLOCKED((x,), out, {"layout": layout})


def from_blocked(blocked: Blocked, *, layout: Layout = "NCHW", out: Out = None) -> np.ndarray:
    """Copy a `Blocked` to a plain array, by default with its channels first.

    >>> nk.from_blocked(nk.to_blocked(np.ones((1, 3, 8, 8))), layout="NHWC").shape
    (1, 8, 8, 3)
    """
    return _FROM_BLOCKED((blocked,), out, {"layout": layout})


FUNCTIONS.update(to_blocked=to_blocked, from_blocked=from_blocked)
