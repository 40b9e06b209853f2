"""Gradients of elementwise nodes, by the rules in the table of primitives."""

from functools import partial
from math import inf
from typing import Any

import numpy as np

from numba_kernels.graph.gradient.backward import RULES, differentiates, through
from numba_kernels.graph.numpy.operands import applied, lifted
from numba_kernels.graph.protocol import traces
from numba_kernels.graph.traced import Traced
from numba_kernels.ops.dispatch import OPERATORS
from numba_kernels.ops.traits import Trait
from shapes.elementwise.activation import as_option, clamp_bounds
from shapes.elementwise.expression import Block, Call, Expression, Scalar, Step
from shapes.elementwise.primitives import PRIMITIVES, Rule
from shapes.elementwise.rules import aligned_slopes

_OPERATOR_NAMES = {"clip": "clip between arrays"}
"""Of the primitives whose own name is an activation's."""


class _Functions:
    """NumPy's, and the primitives that it lacks or types otherwise."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name) if hasattr(np, name) and name != "ldexp" else partial(applied, name)


@traces("activation")
def spelled_out(activation: Expression, x: Traced) -> Traced:
    """A fused activation, as nodes of its own."""
    if not isinstance(activation, Block):
        option: Any = as_option(activation)
        name = option if isinstance(option, str) else option[0]
        return applied(name, x, activation=activation)
    steps: list[Any] = []

    def value_of(part: Expression) -> Any:
        if not isinstance(part, Call):
            return (
                steps[part.position]
                if isinstance(part, Step)
                else part.value
                if isinstance(part, Scalar)
                else x
            )
        operands = (lifted("activation", value_of(own), part.dtype or x.dtype) for own in part.arguments)
        return applied(_OPERATOR_NAMES.get(part.primitive, part.primitive), *operands)

    steps.extend(map(value_of, activation.arguments))
    return lifted("activation", steps[-1])


def _of_primitive(back: Rule, g: Traced, y: Traced, *operands: Traced, **options: Any) -> Any:
    return back(_Functions(), g, y, *operands)


def _of_activation(g: Traced, y: Traced, x: Traced, *, activation: Any, **options: Any) -> Any:
    back = PRIMITIVES[activation.primitive].back
    assert back
    return back(
        _Functions(), g, y, x, *(lifted("grad", own.value, y.dtype) for own in activation.arguments[1:])
    )


RULES.update(
    {
        _OPERATOR_NAMES.get(name, name): partial(_of_primitive, own.back)
        for name, own in PRIMITIVES.items()
        if own.back
    }
)
RULES.update({name: _of_activation for name, own in OPERATORS.items() if Trait.ACTIVATION in own.traits})


@differentiates("relu", "relu6")
def _of_relu(g: Traced, y: Any, x: Traced, *, activation: Expression) -> Any:
    """It reads only the result, so that the node before can still end in the activation."""
    low, high = clamp_bounds(activation)  # type: ignore[misc]
    return np.where(y <= low if high == inf else (y <= low) | (y >= high), 0, g)


@differentiates("prelu")
def _of_prelu(g: Traced, y: Traced, x: Traced, alpha: Traced, *, layout: str) -> Any:
    shape = aligned_slopes("prelu", x.value.view, alpha.value.view, layout).shape
    return through(lambda x, alpha: applied("leaky", x, alpha.reshape(shape)), g, x, alpha)


differentiates("cast")(lambda g, y, x, dtype: g)
