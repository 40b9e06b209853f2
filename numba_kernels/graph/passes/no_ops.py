"""Drops nodes that change nothing, and joins a reshape or transpose with one just before it."""

import numpy as np

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.passes.sweep import replace_nodes
from numba_kernels.ops.dispatch import Trait

# The operand that leaves the other unchanged, and the sides on which it does.
_NEUTRAL = {"add": (0, (0, 1)), "subtract": (0, (1,)), "multiply": (1, (0, 1)), "divide": (1, (1,))}


def _join_with_previous(node: Node, previous: Node | None) -> None:
    if previous and previous.op == node.op and node.op in ("reshape", "transpose"):
        node.inputs = list(previous.inputs)
        if node.op == "transpose":
            node.options["to"] = tuple(previous.options["to"][axis] for axis in node.options["to"])


def _unchanged_operand(node: Node) -> Value | None:
    """The operand that the node only passes on, given that it keeps its shape and type."""
    first, *others = node.operands
    to = node.options.get("to", ())
    if node.op == "transpose":
        return first if to == tuple(range(len(to))) else None
    if node.op == "slice":
        return first if all(part.step > 0 for part in to) else None
    if node.operator is None or node.op in ("cast", "concatenate") or node.has(Trait.REDUCTION):
        return first if len(node.outputs) == 1 and not others else None
    if node.op in _NEUTRAL and node.options.get("activation") is None:
        neutral, sides = _NEUTRAL[node.op]
        for side in sides:
            if (constant := node.operands[side].constant) and np.all(constant.array == neutral):
                return node.operands[1 - side]
    return None


def drop_no_ops(graph: Graph) -> None:
    producers = graph.producers()

    def drop(node: Node) -> list[Value] | None:
        previous = producers.get(node.operands[0])
        _join_with_previous(node, previous)
        undoes = previous and node.op == previous.op == "reorder"
        operand = previous.operands[0] if previous and undoes else _unchanged_operand(node)
        return [operand] if operand and operand.is_like(node.output) else None

    replace_nodes(graph, drop)
