"""Python and NumPy give a stand-in no say in `len`, `isinstance`, `np.asarray` or `np.zeros`.

So a trace runs copies of the user's functions, whose globals have our forms of those.
"""

import dis
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from numba_kernels.graph.numpy import creation
from numba_kernels.graph.traced import Traced
from numba_kernels.ops.blocked import Blocked

_MOST_FUNCTIONS = 64
_LIBRARIES = frozenset(("numba_kernels", "shapes", "numpy", "scipy", "numba", *sys.stdlib_module_names))


def _length(held: Any) -> Any:
    return held.shape[0] if type(held) is Traced and held.shape else len(held)


def _is_instance(held: Any, kinds: Any) -> bool:
    if type(held) is not Traced:
        return isinstance(held, kinds)
    return issubclass(Blocked if held.blocked else held.dtype.type if held.is_scalar else np.ndarray, kinds)


_BUILTINS = {"len": _length, "isinstance": _is_instance}


def _closed_over(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            yield None


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, CodeType) else ()


def _is_users(held: Any) -> bool:
    return (
        type(held) is FunctionType
        and str(held.__globals__.get("__name__")).partition(".")[0] not in _LIBRARIES
    )


class Wrapper:
    """When it is called in a trace, its function joins that trace."""

    _function: Callable[..., Any]


def _callables_in(function: Any) -> Iterator[Any]:
    """Itself, or those that it holds, as the partial of a gradient holds its loss."""
    if issubclass(type(function), Wrapper):
        yield from _callables_in(function._function)
    elif type(function) is partial:
        for held in filter(callable, (function.func, *function.args)):
            yield from _callables_in(held)
    else:
        yield function


class _Numpy:
    def __init__(self, forms: dict[str, Any]) -> None:
        vars(self).update(forms)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


class Source:
    """A function, and the user's other functions that it names as globals or closes over."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._names = function, dict[FunctionType, set[str]]()
        self._is_copyable = True
        roots = list(_callables_in(function))
        self.instance = next((own.__self__ for own in roots if hasattr(own, "__self__")), None)
        pending: list[Any] = [getattr(own, "__func__", own) for own in roots]
        while pending and len(self._names) < _MOST_FUNCTIONS:
            if _is_users(own := pending.pop()) and own not in self._names:
                codes = list(_codes(own.__code__))
                self._names[own] = names = {name for code in codes for name in code.co_names}
                for held in (*map(own.__globals__.get, names), *_closed_over(own)):
                    pending += _callables_in(held)
                steps = (step.opname for code in codes for step in dis.get_instructions(code))
                self._is_copyable &= (
                    not any(step.endswith("E_GLOBAL") for step in steps) and "globals" not in names
                )

    def uses(self, *names: str) -> bool:
        return any(not own.isdisjoint(names) for own in self._names.values())

    def named_values(self) -> Iterator[Any]:
        yield from getattr(self.instance, "__dict__", {}).values()
        for own, names in self._names.items():
            yield from (*map(own.__globals__.get, sorted(names)), *_closed_over(own))

    @property
    def makes_arrays(self) -> bool:
        return self._is_copyable and self.uses(*creation.MAKERS)

    def rebound(self, *, traces_new_arrays: bool = False) -> Callable[..., Any]:
        forms = creation.CONVERTERS | (creation.MAKERS if traces_new_arrays else creation.PLAIN_MAKERS)
        if not (self._is_copyable and self.uses(*_BUILTINS, *forms)):
            return self._function
        numpy, copies = _Numpy(forms), dict[FunctionType, FunctionType]()

        def copy_of(held: Any) -> Any:
            if type(held) is MethodType:
                return MethodType(copy_of(held.__func__), held.__self__)
            if type(held) is partial:
                return partial(copy_of(held.func), *map(copy_of, held.args), **held.keywords)
            return numpy if held is np else copies.get(held, held) if _is_users(held) else held

        def cell_for(cell: CellType, held: Any) -> CellType:
            """Any other is shared, so that `nonlocal` still works."""
            return CellType(held) if held is np or _is_users(held) else cell

        for own in self._names:
            cells = tuple(map(cell_for, own.__closure__ or (), _closed_over(own)))
            copy = copies[own] = FunctionType(
                own.__code__, _BUILTINS | own.__globals__, None, own.__defaults__, cells
            )
            copy.__kwdefaults__, copy.__dict__ = own.__kwdefaults__, own.__dict__
        for own, copy in copies.items():
            names = self._names[own] & own.__globals__.keys()
            copy.__globals__.update((name, copy_of(own.__globals__[name])) for name in names)
            for cell, original in zip(copy.__closure__ or (), own.__closure__ or (), strict=True):
                if cell is not original:
                    cell.cell_contents = copy_of(cell.cell_contents)
        return copy_of(self._function)
