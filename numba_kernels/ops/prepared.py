"""Plans that are bound to code, and the cache in which calls look them up."""

from collections.abc import Hashable
from contextlib import suppress
from math import prod

import numpy as np
from numpy import ndarray

from numba_kernels.kernels.launch.record import Extent
from numba_kernels.kernels.launch.step import Step
from numba_kernels.ops import intake
from numba_kernels.runtime.memory import aligned_empty
from shapes.plan import FIRST_INPUT, RESULT, Plan
from shapes.view import View

_MOST_STEPS = 2048
# Below this, aligning a result costs more than it saves.
_ALIGNED_FROM_BYTES = 16384


class Prepared:
    """A plan bound to code, for operands of one set of shapes, strides and types."""

    def __init__(self, plan: Plan, inputs: list[View | None]) -> None:
        result = plan.result
        self.dtype, self.shape = intake.numpy_type(result.dtype), result.storage().shape
        self.channels = result.shape[1] if result.blocked else None
        self.small = not result.blocked and prod(self.shape) * result.item_bytes < _ALIGNED_FROM_BYTES
        self.packings = [(p.buffer - FIRST_INPUT, p.name, p.program) for p in plan.packings]

        def coincides(view: View) -> bool:
            same_form = (view.shape, view.item_bytes, view.blocked) == (
                result.shape,
                result.item_bytes,
                result.blocked,
            )
            return (
                same_form and view.broadcast_to(view.shape).strides == result.broadcast_to(view.shape).strides
            )

        extents = [
            Extent(FIRST_INPUT + i, *view.extent_bytes(), plan.may_overwrite(i) and coincides(view))
            for i, view in enumerate(inputs)
            if view and view.size and result.size
        ]
        self.step = Step(plan.program, Extent(RESULT, *result.extent_bytes()), extents)

    def allocate(self) -> ndarray:
        return np.empty(self.shape, self.dtype) if self.small else aligned_empty(self.shape, self.dtype)


steps: dict[Hashable, Prepared] = {}


def remember(signature: Hashable, prepared: Prepared) -> Prepared:
    steps[signature] = prepared
    if len(steps) > _MOST_STEPS:
        # Another thread may be evicting too.
        with suppress(KeyError, RuntimeError, StopIteration):
            del steps[next(iter(steps))]
    return prepared
