"""The gradient of pooling, with channels in the lanes. A task is one block of one image."""

from dataclasses import dataclass
from math import prod
from typing import Any

from shapes import dtypes
from shapes.conv.geometry import Window
from shapes.conv.operands import as_blocked
from shapes.conv.pooling import read_pool
from shapes.conv.problem import Pooling, result_shape
from shapes.elementwise.map import emit_copy
from shapes.layout.reorder import emit_from_blocked
from shapes.operands import Input, Operands, Result
from shapes.plan import Draft, spec
from shapes.view import View


@dataclass(frozen=True)
class PoolGradOperands(Operands):
    """All are blocked and dense. An average needs no x."""

    x: Input
    grad: Input
    out: Result


@dataclass(frozen=True)
class PoolGradJob:
    """It always has three axes."""

    windows: tuple[Window, ...]
    outputs: tuple[int, ...]
    count_padding: bool


def plan_pool_grad(
    draft: Draft,
    x: View,
    grad: View,
    *,
    pooling: Pooling,
    picks: bool = False,
    blocked: bool | None = None,
    **given: Any,
) -> None:
    """A maximum's goes to the first of its largest inputs.

    With `picks` it is the transpose of that: `grad` is shaped as x, and each window takes that input's.
    """
    form, windows, count_padding = read_pool(draft, x, **given)
    x, grad, sums = form.to_standard(x), form.to_standard(grad), dtypes.working(grad.dtype)
    pooled = result_shape(x, x.shape[1], windows)
    assert grad.shape == (x.shape if picks else pooled)
    out = form.result(draft, pooled if picks else x.shape, grad.dtype, blocked=bool(blocked))
    if not draft.needs_kernel:
        return
    is_direct = out.blocked and out.dtype == sums
    destination = out if is_direct else draft.temporary(out.shape, sums, blocked=True)
    windows = (Window(1),) * (3 - len(windows)) + windows
    draft.run(
        spec("conv.pool_grad", "picks" if picks else pooling, sums),
        PoolGradJob(windows, tuple(window.outputs for window in windows), count_padding),
        PoolGradOperands(
            as_blocked(draft, x, sums) if pooling == "max" else None,
            as_blocked(draft, grad, sums),
            destination,
        ),
        tasks=prod(destination.storage().shape[:2]),
        cycles=prod(pooled) * prod(window.kernel for window in windows) * draft.target.costs.copied_element,
    )
    if not out.blocked:
        emit_from_blocked(draft, destination, out)
    elif not is_direct:
        emit_copy(draft, destination.storage(), out.storage())
    draft.choose("pool.grad", "each lane spreads its own channel's gradient over the window")
