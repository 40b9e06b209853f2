"""Python and NumPy give a stand-in no say in `len`, `np.asarray` or `np.zeros`.

So a trace runs copies of the user's functions, whose globals have our forms of those.
"""

import dis
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from numba_kernels.graph.numpy import creation
from numba_kernels.graph.traced import Traced

_MOST_FUNCTIONS = 64
_LIBRARIES = frozenset(("numba_kernels", "shapes", "numpy", "scipy", "numba", *sys.stdlib_module_names))


def _length(held: Any) -> Any:
    return held.shape[0] if type(held) is Traced and held.shape else len(held)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, CodeType) else ()


def _is_users(held: Any) -> bool:
    return (
        type(held) is FunctionType
        and str(held.__globals__.get("__name__")).partition(".")[0] not in _LIBRARIES
    )


class _Numpy:
    def __init__(self, forms: dict[str, Any]) -> None:
        vars(self).update(forms)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


class Source:
    """A function, and the user's other functions that it names as globals."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._names = function, dict[FunctionType, set[str]]()
        self._is_copyable = True
        pending: list[Any] = [getattr(function, "__func__", function)]
        while pending and len(self._names) < _MOST_FUNCTIONS:
            if _is_users(own := pending.pop()) and own not in self._names:
                codes = list(_codes(own.__code__))
                self._names[own] = names = {name for code in codes for name in code.co_names}
                pending += (own.__globals__.get(name) for name in names)
                stores = any(
                    step.opname.endswith("E_GLOBAL") for code in codes for step in dis.get_instructions(code)
                )
                self._is_copyable &= not (stores or "globals" in names)

    def uses(self, *names: str) -> bool:
        return any(not own.isdisjoint(names) for own in self._names.values())

    @property
    def makes_arrays(self) -> bool:
        return self._is_copyable and self.uses(*creation.MAKERS)

    def rebound(self, *, traces_new_arrays: bool = False) -> Callable[..., Any]:
        forms = creation.CONVERTERS | (creation.MAKERS if traces_new_arrays else {})
        if not (self._is_copyable and self.uses("len", *forms)):
            return self._function
        numpy, copies = _Numpy(forms), {}
        for own in self._names:
            copies[own] = FunctionType(
                own.__code__, {"len": _length} | own.__globals__, None, own.__defaults__, own.__closure__
            )
            copies[own].__kwdefaults__ = own.__kwdefaults__
            vars(copies[own]).update(vars(own))
        for own, copy in copies.items():
            for name in self._names[own] & own.__globals__.keys():
                held = own.__globals__[name]
                copy.__globals__[name] = (
                    numpy if held is np else copies.get(held, held) if _is_users(held) else held
                )
        if isinstance(self._function, MethodType):
            return MethodType(copies[self._function.__func__], self._function.__self__)  # type: ignore[index]
        return copies.get(self._function, self._function)  # type: ignore[call-overload]
