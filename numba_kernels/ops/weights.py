"""A constant operand, and its packed forms."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np

from numba_kernels.kernels.step import run_packing
from shapes.plan import Program

_MOST_FORMS = 4


class Weights:
    """Owns a copy of the plain array, which is what pickles, and packs it when a format is first needed."""

    def __init__(self, array: np.ndarray, *, weak: bool = False, origin: "Weights | None" = None) -> None:
        self.array = np.array(array, order="C")
        self.array.flags.writeable = False
        self.weak = weak
        """It was typed as a list, so it takes the type of whatever it meets."""
        self.shape, self.dtype = self.array.shape, self.array.dtype
        self.key = "constant", self.shape, self.dtype, weak
        # What this was derived from stays alive, so that the next trace finds this again.
        self._origin = origin
        self._derived: dict[Hashable, Weights] = {}
        self._packed: dict[str, np.ndarray] = {}

    @cached_property
    def counts_or_averages(self) -> bool:
        """All of one sign, or all whole: a mask, a box filter or a count, whose zeros must stay exact."""
        array = self.array
        return bool((array >= 0).all() or (array <= 0).all() or (np.trunc(array) == array).all())

    def packed(self, name: str, program: Program) -> np.ndarray:
        return _remembered(self._packed, name, lambda: run_packing(program, self.array))

    def derived(self, key: Hashable, make: Callable[[np.ndarray], np.ndarray]) -> "Weights":
        """A cast or a rescaling, kept so that it too is packed only once."""
        return _remembered(self._derived, key, lambda: Weights(make(self.array), origin=self))


def _remembered(forms: dict[Any, Any], key: Hashable, make: Callable[[], Any]) -> Any:
    """Two threads may both make a form, which is harmless."""
    form = forms.get(key)
    if form is None:
        form = forms[key] = make()
        for old in list(forms)[:-_MOST_FORMS]:
            forms.pop(old, None)
    return form
