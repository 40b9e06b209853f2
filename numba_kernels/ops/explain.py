"""Shows what the shape engine chooses for a call."""

from collections.abc import Callable
from inspect import isfunction, signature
from typing import Any

from numba_kernels.ops.dispatch import Deferred, Operator, Options
from numba_kernels.ops.layer import Layer
from numba_kernels.ops.out import clean_out
from shapes.plan import Plan


class Probe(Deferred):
    """An operand that makes a call return its plan."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def take_over(self, operator: Operator, operands: tuple[Any, ...], out: Any, options: Options) -> Plan:
        given = [self.value if operand is self else operand for operand in operands]
        return operator.plan(operator.take_in(operator.name, *given), clean_out(operator.name, out), options)


EXPLAINERS: dict[Callable[..., Any], Callable[..., Plan]] = {}
"""For the functions that are not one call of one operator."""


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """The plan for `function(*args, **kwargs)`, where `function` is any of our functions or layers.

    Nothing is compiled or run. Print the plan to see what was chosen and why; `plan.kernel` is the kernel's
    name and `plan.out_shape` the result's shape. Kernel names and reasons may change in any release.

    >>> nk.explain(nk.add, np.ones((100, 3)), np.ones(3)).out_shape
    (100, 3)
    """
    ours = isinstance(function, Layer) or (
        isfunction(function) and function.__module__.startswith("numba_kernels.ops")
    )
    if isfunction(function) and function in EXPLAINERS:
        return EXPLAINERS[function](*args, **kwargs)
    if not ours or function is explain:
        raise TypeError(f"explain: expected a numba_kernels function or layer, not {function!r}.")
    call = signature(function).bind(*args, **kwargs)
    first = next(iter(call.arguments))
    call.arguments[first] = Probe(call.arguments[first])
    return function(*call.args, **call.kwargs)
