"""The loop shared by the passes that replace whole nodes with values."""

from collections.abc import Callable, Sequence

from numba_kernels.graph.ir import Graph, Node, Value, substitute


def replace_nodes(graph: Graph, rule: Callable[[Node], Sequence[Value] | None]) -> None:
    """`rule` sees each node with earlier replacements made, and gives the values to replace it, or None."""
    replacements: dict[Value, Value] = {}
    kept = []
    for node in graph.nodes:
        node.inputs = substitute(node.inputs, replacements)
        if (values := rule(node)) is None:
            kept.append(node)
        else:
            replacements.update(zip(node.outputs, values, strict=True))
    graph.nodes, graph.outputs = kept, substitute(graph.outputs, replacements)
