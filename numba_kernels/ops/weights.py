"""A constant operand, and its packed forms."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from numba_kernels.kernels.launch.step import run_packing
from numba_kernels.ops import weight_values
from numba_kernels.runtime.shelf import is_shelved, put_back
from shapes.lazy import lazy
from shapes.plan import Program

_MOST_FORMS = 4


class _Forms:
    """A read-only copy of an array, and all that has been made from it. It keeps no `Weights` alive."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array if is_shelved(array) else np.array(array, order="C")
        self.array.flags.writeable = False
        self.derived: dict[Hashable, _Forms] = {}
        self.packed: dict[str, np.ndarray] = {}

    @lazy
    def cleared(self) -> np.ndarray:
        return weight_values.without_subnormals(self.array)

    @lazy
    def counts_or_averages(self) -> bool:
        return weight_values.counts_or_averages(self.array)

    @lazy
    def whole_gain(self) -> float | None:
        return weight_values.whole_gain(self.array)


class Weights:
    """Owns a copy of the plain array, which is what pickles, and packs it when a format is first needed.

    Derived weights keep their origin alive, so that the next trace finds it again. The origin keeps only
    their forms, so there is no cycle, and the arrays are freed with their last user.
    """

    def __init__(
        self, array: np.ndarray | _Forms, *, weak: bool = False, origin: "Weights | None" = None
    ) -> None:
        self._forms = array if isinstance(array, _Forms) else _Forms(array)
        self.array = self._forms.array
        self.weak = weak
        """It was typed as a list, so it takes the type of whatever it meets."""
        self.shape, self.dtype = self.array.shape, self.array.dtype
        self.key = "constant", self.shape, self.dtype, weak
        self._origin = origin

    @lazy
    def _derived(self) -> "WeakValueDictionary[_Forms, Weights]":
        return WeakValueDictionary()

    @property
    def counts_or_averages(self) -> bool:
        """All of one sign, or all whole: a mask, a box filter or a count, whose zeros must stay exact."""
        return self._forms.counts_or_averages

    @property
    def whole_gain(self) -> float | None:
        """The largest sum of one filter's magnitudes, if all the weights are whole numbers."""
        return self._forms.whole_gain

    def packed(self, name: str, program: Program) -> np.ndarray:
        """Without negligible subnormals. A program of no phases leaves the layout as it is."""
        forms = self._forms
        if not program.phases:
            return forms.cleared
        packed = forms.packed.get(name)
        if packed is None:
            packed = _remember(forms.packed, name, run_packing(program, forms.cleared))
            put_back(forms.array)
        return packed

    def derived(self, key: Hashable, make: Callable[[np.ndarray], np.ndarray]) -> "Weights":
        """A cast or a rescaling, kept so that it too is packed only once."""
        known = self._forms.derived
        forms = known.get(key) or _remember(known, key, _Forms(make(self.array)))
        put_back(self.array)
        return self._derived.get(forms) or self._derived.setdefault(forms, Weights(forms, origin=self))


def _remember(forms: dict[Any, Any], key: Hashable, form: Any) -> Any:
    """Two threads may both make a form, which is harmless."""
    forms[key] = form
    for old in list(forms)[:-_MOST_FORMS]:
        forms.pop(old, None)
    return form
