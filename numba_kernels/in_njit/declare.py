"""Tells Numba of our functions. The rest of the package is imported when a call is first compiled."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from numba import types
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global

from numba_kernels.ops import activations, attention, convolution, elementwise, matmul, pooling, reductions
from shapes.elementwise.activation import NAMED

_CALLABLE = {
    activations: (*NAMED, "clip", "leaky_relu", "prelu", "relu", "relu6"),
    attention: ("attention",),
    convolution: [f"{name}{axes}d" for name in ("conv", "conv_transpose") for axes in (1, 2, 3)],
    pooling: ("interpolate", *(f"{name}_pool{axes}d" for name in ("avg", "max") for axes in (1, 2, 3))),
    elementwise: ("add", "divide", "maximum", "minimum", "multiply", "subtract"),
    matmul: ("matmul",),
    reductions: ("layer_norm", "log_softmax", "max", "mean", "min", "softmax", "sum", "sum_to_shape"),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(module, name) for module, names in _CALLABLE.items() for name in names
}


def _declare(function: Callable[..., Any]) -> None:
    def generic(template: Any, positional: Any, named: Any) -> Any:
        return import_module(f"{__package__}.signatures").signature_of(function, positional, named)

    def lower(*arguments: Any) -> Any:
        return import_module(f"{__package__}.lowering").lower(function, *arguments)

    members = {"key": staticmethod(function), "generic": generic, "prefer_literal": True}
    infer_global(function, types.Function(type(function.__name__, (AbstractTemplate,), members)))
    lower_builtin(function, types.VarArg(types.Any))(lower)


for _function in FUNCTIONS.values():
    _declare(_function)
