"""Takes in an `activation=` that is a function."""

from collections import OrderedDict
from collections.abc import Hashable
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from numba_kernels.ops.prepared import remember
from shapes.elementwise.activation import as_option

_UNCHANGING = ("math", "numba_kernels", "numpy", "scipy")
_MOST_KEPT = 64
_known: OrderedDict[Hashable, Any] = OrderedDict()


def _token(held: Any) -> Hashable:
    """What stands for something that a function reads, or None if that could change unseen."""
    if type(held) in (bool, int, float, type(None)) or isinstance(held, np.number):
        return repr(held)
    home = held.__name__ if isinstance(held, ModuleType) else getattr(held, "__module__", None) or ""
    is_function = isinstance(held, ModuleType | FunctionType) and home.partition(".")[0] in _UNCHANGING
    return held if is_function or isinstance(held, np.ufunc) else None


def _fingerprint(function: Any) -> Hashable:
    """A lambda is a new object each time, but has the same code."""
    if (own := _token(function)) or type(function) is not FunctionType:
        return own
    code, scope = function.__code__, function.__globals__
    read = [scope[name] for name in code.co_names if name in scope]
    read += [cell.cell_contents for cell in function.__closure__ or ()]
    tokens = list(
        map(_token, (*read, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()))
    )
    has_inner_code = any(type(constant) is type(code) for constant in code.co_consts)
    return None if None in tokens or has_inner_code else (code, *tokens)


def traced_activation(op: str, activation: Any) -> Any:
    """A function as the plain value that stands for its formula. Any other option stays as it is."""
    if not callable(activation):
        return activation
    if known := _known.get(key := _fingerprint(activation)):
        return known
    # The tracer lies above this package, and most programs never need it.
    option = as_option(import_module("numba_kernels.graph.activation").expression_of(op, activation))
    return remember(_known, key, option, _MOST_KEPT) if key else option
