"""Runs convolutions and products in bfloat16, with the cheap nodes that follow or feed them.

Each value has at most one twin of the other precision, so no quantize ever follows a dequantize.
"""

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.planning import cast_node
from numba_kernels.ops.dispatch import Trait
from numba_kernels.ops.intake import as_side_operand
from numba_kernels.ops.weights import Weights


def _only_moves(node: Node) -> bool:
    return node.operator is None or node.has(Trait.COPY)


def _obstacle(node: Node) -> str | None:
    if not (_only_moves(node) or node.has(Trait.BFLOAT16)):
        return "the operator needs float32's precision"
    if any(value.type_name != "float32" for value in (*node.operands, *node.outputs)):
        return "not all its values are float32"
    return "Winograd is float32 only" if node.options.get("algorithm") == "winograd" else None


def _mark(graph: Graph) -> set[Node]:
    """Arithmetic joins only after bfloat16: before it, rounding the inputs loses more than the result."""
    producers, consumers = graph.producers(), graph.consumers()
    able = {node for node in graph.nodes if not _obstacle(node)}
    pending = [node for node in able if node.has(Trait.EPILOGUE)]
    marked = set(pending)
    while pending:
        node = pending.pop()
        after = [user for value in node.outputs for user in consumers[value]]
        before = [maker for value in node.operands if (maker := producers.get(value)) and _only_moves(maker)]
        for neighbour in (*after, *before):
            if neighbour is not None and neighbour in able and neighbour not in marked:
                marked.add(neighbour)
                pending.append(neighbour)
    for node in graph.nodes:
        if node not in marked:
            graph.decline(
                "not in bfloat16", node, _obstacle(node) or "it is cheap, and follows no bfloat16 node"
            )
    return marked


def lower_to_bfloat16(graph: Graph) -> None:
    marked, nodes = _mark(graph), []
    lowered: set[Value] = set()
    twins: dict[Value, Value] = {}

    def in_precision(value: Value, low: bool) -> Value:
        if low == (value in lowered):
            return value
        if value not in twins and value.constant:
            weights = as_side_operand("compile", "a constant", value.constant, "bfloat16")
            assert isinstance(weights, Weights)
            twins[value] = Value.of(weights)
        elif value not in twins:
            nodes.append(
                cast_node(value, "bfloat16", "quantize") if low else cast_node(value, "float32", "dequantize")
            )
            twins[value] = nodes[-1].output
        return twins[value]

    for node in graph.nodes:
        node.inputs = [value and in_precision(value, node in marked) for value in node.inputs]
        nodes.append(node)
        for value in node.outputs if node in marked else ():
            value.type_name = "bfloat16"
            lowered.add(value)
    graph.outputs = [in_precision(value, False) for value in graph.outputs]
    graph.nodes = nodes
