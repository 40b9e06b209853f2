"""The operators that multiply by weights."""

from collections.abc import Sequence
from typing import Any

from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.traits import Trait
from shapes.cleared import reading_cleared
from shapes.plan import Plan
from shapes.view import View


class WeightedOperator(Operator):
    """Its kernels never meet negligible subnormals in constant weights, whether they pack them or not."""

    def plan_views(self, views: Sequence[View | None], *args: Any, **kwargs: Any) -> Plan:
        weights = (1,) if Trait.WINDOW in self.traits else (0, 1)
        constants = tuple(i for i in weights if (view := views[i]) and view.constant)
        return reading_cleared(super().plan_views(views, *args, **kwargs), len(views), constants)
