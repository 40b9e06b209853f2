"""Runs convolutions and products in bfloat16, with the cheap nodes that follow or feed them.

Each value has at most one twin of the other precision, so no quantize ever follows a dequantize.
"""

from collections.abc import Sequence
from dataclasses import replace

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.planning import call, cast_node
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.ops.dispatch import OPERATORS
from numba_kernels.ops.traits import Trait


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
    able = [node for node in graph.nodes if not _obstacle(node)]
    marked = {node for node in able if node.has(Trait.EPILOGUE)}

    def mark_followers() -> None:
        for node in able:
            if any(producers.get(value) in marked for value in node.operands):
                marked.add(node)

    mark_followers()
    for node in filter(_only_moves, reversed(able)):
        feeds = [user in marked for value in node.outputs for user in consumers[value]]
        # One conversion before a split serves all its pieces. A view gains nothing by rounding for others.
        if any(feeds) and (node.op == "split" or all(feeds)):
            marked.add(node)
    mark_followers()
    for node in graph.nodes:
        if node not in marked:
            graph.decline(
                "not in bfloat16", node, _obstacle(node) or "it is cheap, and follows no bfloat16 node"
            )
    return marked


def lower_to_bfloat16(graph: Graph) -> None:
    marked, quantize = {node.output for node in _mark(graph)}, OPERATORS["quantize"]
    lowered: set[Value] = set()
    twins: dict[Value, Value] = {}

    def in_precision(editor: Editor, value: Value, low: bool) -> Value:
        if low == (value in lowered):
            return value
        if value not in twins and value.constant:
            twins[value] = Value.of(
                value.constant.derived("quantized", lambda array: quantize((array,), None))
            )
        elif value not in twins:
            twins[value] = editor.add(
                call("quantize", value) if low else cast_node(value, "float32", "dequantize")
            )
        return twins[value]

    def lower(editor: Editor, node: Node) -> Node | Sequence[Value] | None:
        low = node.output in marked
        inputs = tuple(value and in_precision(editor, value, low) for value in node.inputs)
        if not low:
            return None if inputs == node.inputs else replace(node, inputs=inputs)
        outputs = tuple(replace(value, type_name="bfloat16") for value in node.outputs)
        editor.add(replace(node, inputs=inputs, outputs=outputs))
        lowered.update(outputs)
        return outputs

    rewrite(graph, lower, restore=lambda editor, old, new: in_precision(editor, new, False))
