"""Drops nodes that change nothing, and joins a reshape or transpose with one just before it."""

import numpy as np

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.ops.traits import Trait
from shapes.elementwise.expression import X

# The operand that leaves the other unchanged, and the sides on which it does.
_NEUTRAL = {"add": (-0.0, (0, 1)), "subtract": (0, (1,)), "multiply": (1, (0, 1)), "divide": (1, (1,))}


def _is_neutral(array: np.ndarray, neutral: float) -> bool:
    """Adding 0.0 makes -0.0 positive."""
    is_signed_so = array.dtype.kind != "f" or np.all(np.signbit(array) == np.signbit(neutral))
    return bool(np.all(array == neutral) and is_signed_so)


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
    if node.op in _NEUTRAL and node.activation == X:
        neutral, sides = _NEUTRAL[node.op]
        for side in sides:
            if (constant := node.operands[side].constant) and _is_neutral(constant.array, neutral):
                return node.operands[1 - side]
    return None


def _drop(editor: Editor, node: Node) -> Node | list[Value] | None:
    if not node.operands:
        return None
    previous = editor.producer(node.operands[0])
    repeats = previous if previous and previous.op == node.op else None
    if repeats and node.op == "reshape":
        return node.with_input(0, repeats.operands[0])
    if repeats and node.op == "transpose":
        return repeats.with_options(to=tuple(repeats.options["to"][axis] for axis in node.options["to"]))
    operand = repeats.operands[0] if repeats and node.op == "reorder" else _unchanged_operand(node)
    return [operand] if operand and operand.is_like(node.output) else None


def drop_no_ops(graph: Graph) -> None:
    rewrite(graph, _drop)
