"""The table of rules, and the sweep that takes a gradient back along a tape.

A rule is `rule(g, y, *operands, **options)`: the gradient of a node's result, that result, and the node's own
inputs and options. It returns a gradient, or None, for each of the first few operands. One that is still
broadcast, or of another type, is summed and cast here. Rules are traced code, so they have gradients too.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.numpy.operands import applied, lifted
from numba_kernels.graph.planning import move_node
from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import current_tracer
from shapes.dtypes import FLOATS

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
"""By an operator's name in its table, or by a move's."""


def differentiates(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def is_float(array: Traced) -> bool:
    return array.value.type_name in FLOATS


def traced(value: Value) -> Traced:
    return Traced(current_tracer(), value)


def watched(array: Traced) -> Traced:
    """The same values under a name of their own, so that no other use of them counts."""
    tracer = current_tracer()
    return traced(tracer.add(move_node("reshape", tracer.value_of("grad", array), array.shape)))


def _fitted(gradient: Any, value: Value) -> Traced:
    gradient = lifted("grad", gradient)
    if gradient.shape != value.shape:
        gradient = applied("sum_to_shape", gradient, shape=value.shape)
    return lifted("grad", gradient, value.dtype)


def _by_rule(node: Node, gradients: list[Traced | None]) -> Sequence[Any]:
    name = node.operator.name + node.operator.variant if node.operator else node.op
    if name not in RULES:
        raise TypeError(f"grad: {name} has no gradient.")
    results = list(map(traced, node.outputs))
    g, y = (gradients, results) if node.op == "split" else (gradients[0], results[0])
    found = RULES[name](g, y, *(value and traced(value) for value in node.inputs), **node.options)
    return found if isinstance(found, tuple | list) else [found]


def pulled_back(tape: list[Node], sources: Sequence[Value], result: Value, seed: Traced) -> list[Traced]:
    """The gradient of each source, given that of the result."""
    tracer, active, totals = current_tracer(), set(sources), {result: seed}
    tracer.refuse_stale_results(Graph(nodes=tape, outputs=[result]))
    for node in tape:
        if not active.isdisjoint(node.operands):
            active.update(value for value in node.outputs if value.type_name in FLOATS)
    with tracer.taping() as made:
        for node in reversed(tape):
            if not any(value in totals and value in active for value in node.outputs):
                continue
            found = _by_rule(node, [totals.pop(value, None) for value in node.outputs])
            for value, gradient in zip(node.inputs, found, strict=False):
                if value in active and gradient is not None:
                    own = _fitted(gradient, value)
                    totals[value] = totals[value] + own if value in totals else own
        gradients: Any = [totals[own] if own in totals else np.zeros_like(traced(own)) for own in sources]
    tracer.graph.gradients.update(value for node in made for value in node.outputs)
    return [lifted("grad", gradient).copied("grad") for gradient in gradients]


def through(function: Callable[..., Any], g: Traced, *operands: Traced | None) -> list[Traced | None]:
    """The gradients of a plainer function that gives the same result, which is itself never computed."""
    own = [watched(array) if array is not None and is_float(array) else array for array in operands]
    sources = {i: array.value for i, array in enumerate(own) if array is not None and is_float(array)}
    with current_tracer().taping() as tape:
        result = lifted("grad", function(*own), g.dtype).value
    found = dict(zip(sources, pulled_back(tape, list(sources.values()), result, g), strict=True))
    return [found.get(i) for i in range(len(own))]
