"""Keeps the graphs of compiled methods in their instance, with no reference back that would outlive it."""

import weakref
from collections.abc import Callable
from typing import Any

_ATTRIBUTE = "_compiled methods"


class _Store(dict[Any, Any]):
    def __init__(self, instance: Any) -> None:
        self.owner: Callable[[], Any]
        try:
            self.owner = weakref.ref(instance)
        except TypeError:
            # A subclass of tuple, say, has no weak references, and is left to the cycle collector.
            self.owner = lambda: instance

    def __reduce__(self) -> Any:
        """A pickled or copied instance traces again."""
        return dict, ()


def store_of(instance: Any) -> dict[Any, Any]:
    store = vars(instance).get(_ATTRIBUTE)
    # A shallow copy of an instance comes with the store of the original.
    if not isinstance(store, _Store) or store.owner() is not instance:
        store = vars(instance)[_ATTRIBUTE] = _Store(instance)
    return store
