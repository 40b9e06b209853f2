"""Keeps a convolution direct where Winograd's rounding would show.

Winograd gives 1e-6 where the sum is exactly 0, and 8.999999 for 9. Most nodes do not care. A comparison or a
rounding turns that into another answer, and a root, a logarithm or a division into a NaN or a huge error.
"""

import numpy as np

from numba_kernels.graph.ir import BIAS, WEIGHT, Graph, Node, Value
from numba_kernels.graph.passes.signs import Signs
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.ops.traits import Trait
from shapes.conv import winograd
from shapes.dtypes import FLOATS
from shapes.elementwise.primitives import PRIMITIVES


def _may_take_winograd(node: Node) -> bool:
    if not node.has(Trait.EPILOGUE) or node.options.get("algorithm") != "auto":
        return False
    filters, channels, *kernel = node.operands[WEIGHT].shape
    stride, dilation, groups = (node.options[name] for name in ("stride", "dilation", "groups"))
    enough = min(filters, channels) >= winograd.FEWEST_CHANNELS
    return enough and not winograd.obstacle(tuple(kernel), stride, dilation, groups, node.output.type_name)


def _is_polynomial(exponent: Value) -> bool:
    if exponent.constant is None:
        return False
    powers = exponent.constant.array
    return bool(np.all((powers >= 0) & (np.trunc(powers) == powers)))


def _magnified(node: Node, signs: Signs) -> tuple[list[Value], str]:
    """The operands in which a node turns a tiny error into a large one, and what kind of node it is."""
    if node.op == "cast" and node.output.type_name not in FLOATS:
        return node.operands, "a rounding"
    if node.op in ("argmax", "argmin"):
        return node.operands, "a comparison"
    if not ((primitive := PRIMITIVES.get(node.op)) and (magnifies := primitive.magnifies)):
        return [], ""
    if node.op == "power" and _is_polynomial(node.operands[1]):
        return [], ""
    if node.op == "sqrt" and signs.is_guarded_deviation(node.output):
        return [], ""
    operands = [value for i, value in enumerate(node.operands) if i in magnifies.operands]
    return [v for v in operands if not (magnifies.only_near_zero and signs.is_positive(v))], magnifies.as_what


def _passed_on(node: Node) -> list[Value]:
    """The operands whose exact values can survive a node. A product mixes them, but not its addends."""
    if node.has(Trait.EPILOGUE):
        return [value for value in node.inputs[BIAS:] if value]
    return [] if node.op == "matmul_grad" else node.operands


def keep_exact_zeros(graph: Graph) -> None:
    if not any(map(_may_take_winograd, graph.nodes)):
        return
    signs = Signs(graph)
    reasons: dict[Value, str] = {}
    for node in reversed(graph.live_nodes()):
        # A gradient's own tests only choose a slope, and an optimiser's root is of no exact zero.
        if node.output in graph.gradients:
            continue
        if reason := next((reasons[value] for value in node.outputs if value in reasons), None):
            reasons.update(dict.fromkeys(_passed_on(node), reason))
        operands, kind = _magnified(node, signs)
        reasons.update(dict.fromkeys(operands, f"its result feeds {kind} ({node.op})"))

    def keep_direct(editor: Editor, node: Node) -> Node | None:
        if not _may_take_winograd(node) or node.output in graph.gradients:
            return None
        reason = reasons.get(node.output)
        if (weight := node.operands[WEIGHT].constant) and weight.counts_or_averages:
            reason = "its weights are all of one sign or all whole, so its zeros and counts are exact"
        if reason:
            editor.decline("direct, not Winograd", node, reason)
        return node.with_options(algorithm="direct") if reason else None

    rewrite(graph, keep_direct)
