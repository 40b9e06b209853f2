"""Turns a user's function of one array into an expression, which then fuses as our own activations do."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numba_kernels.graph.boundary import Argument
from numba_kernels.graph.ir import Value
from numba_kernels.graph.passes.fold_constants import fold_constants
from numba_kernels.graph.passes.fuse_maps import formula_in_a_map, fused
from numba_kernels.graph.recording import trace_of
from shapes.elementwise.expression import Call, Expression, X

_TRACED_TYPE = "float64"


def _untyped(part: Expression) -> Expression:
    return replace(part, dtype="") if isinstance(part, Call) and part.dtype == _TRACED_TYPE else part


def expression_of(op: str, function: Callable[[Any], Any]) -> Expression:
    """It is traced in float64, so that its numbers lose nothing, and then takes the type of the sums."""
    graph, ending = trace_of(function, [Argument(x := Value((2,), _TRACED_TYPE))])
    fold_constants(graph)
    # It may write to its argument, which is nobody else's.
    results, graph.outputs = graph.outputs[: len(graph.outputs) - len(graph.updated)], graph.outputs[:1]
    nodes = graph.live_nodes()
    formulas = {node.output: formula_in_a_map(node) for node in nodes}
    if others := [node.op for node in nodes if formulas[node.output] is None or node.op == "assign"]:
        raise TypeError(f"{op}: an activation must be elementwise, but this one has a {others[0]}.")
    if ending.nest is not None or len(results) != 1 or results[0].shape != x.shape:
        raise TypeError(f"{op}: an activation must give one array, of the shape that it is given.")
    if results == [x]:
        return X
    expression, sources = fused(nodes, formulas)
    if sources != [x]:
        raise TypeError(f"{op}: an activation may use its argument and numbers, but no other array.")
    return expression.rebuilt(_untyped)
