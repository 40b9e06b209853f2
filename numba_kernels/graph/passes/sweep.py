"""The loop shared by the passes that replace whole nodes with values."""

from collections import Counter, deque
from collections.abc import Callable, Sequence

from numba_kernels.graph.ir import Graph, Node, Value, substitute


def replace_nodes(graph: Graph, rule: Callable[[Node], Sequence[Value] | None]) -> None:
    """`rule` sees each node with earlier replacements made, and gives the values to replace it, or None."""
    replacements: dict[Value, Value] = {}
    # Replaced nodes and spent replacements are let go at once, since they may hold large constants.
    uses_left = Counter(value for node in graph.nodes for value in node.operands if not value.constant)
    uses_left.update(graph.outputs)
    waiting, graph.nodes = deque(graph.nodes), []
    while waiting:
        node = waiting.popleft()
        replaced = [value for value in node.operands if value in replacements]
        node.inputs = substitute(node.inputs, replacements)
        for value in replaced:
            uses_left[value] -= 1
            if not uses_left[value]:
                del replacements[value]
        if (values := rule(node)) is None:
            graph.nodes.append(node)
        else:
            pairs = zip(node.outputs, values, strict=True)
            replacements.update((old, new) for old, new in pairs if uses_left[old])
    graph.outputs = substitute(graph.outputs, replacements)
