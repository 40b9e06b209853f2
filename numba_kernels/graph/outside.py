"""Refuses a trace that changes something outside its arrays, since later calls would not change it again."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import is_
from typing import Any

import numpy as np

from numba_kernels.graph.nesting import flattened
from numba_kernels.graph.protocol import refuse
from numba_kernels.graph.rebinding import Source
from numba_kernels.graph.traced import Traced


def keeping_containers(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls it. The lists and dicts that it is given are copies of the caller's."""
    before, after = list[Any](), list[Any]()
    nest, result = flattened((args, kwargs), before), function(*args, **kwargs)
    if flattened((args, kwargs), after) != nest or not all(map(is_, before, after)):
        refuse("A change to a list or dict that is an argument", "Write `p[k] -= step`, or return a new one.")
    return result


def _random_states(source: Source) -> bytes:
    states: list[Any] = [np.random.get_state()] if source.uses("random") and not source.uses("seed") else []
    generators = (own for own in source.named_values() if type(own).__module__.startswith("numpy.random"))
    return pickle.dumps([*states, *generators])


@contextmanager
def keeping_state(source: Source) -> Iterator[None]:
    """Of random generators, and of the arrays that a method's instance has."""
    attributes = getattr(source.instance, "__dict__", {})
    arrays = {name: held for name, held in attributes.items() if isinstance(held, np.ndarray)}
    states = _random_states(source)
    try:
        yield
    finally:
        replaced = [name for name in arrays if type(attributes.get(name)) is Traced]
        for name in replaced:
            attributes[name] = arrays[name]
    if replaced:
        refuse(f"Assignment to self.{replaced[0]}", "Pass the array as an argument, and write to that.")
    if _random_states(source) != states:
        refuse(
            "Drawing random numbers, which every call would then repeat,",
            "Draw them outside, and pass them in.",
        )
