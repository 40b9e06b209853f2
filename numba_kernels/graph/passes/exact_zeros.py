"""Keeps a convolution direct where Winograd's rounding would show.

Winograd gives 1e-6 where the sum is exactly 0, and 8.999999 for 9. Most steps do not care. A comparison or a
rounding turns that into another answer, and a root, a logarithm or a division into a NaN or a huge error.
"""

import numpy as np

from numba_kernels.graph.ir import BIAS, WEIGHT, Graph, Node, Value
from numba_kernels.graph.passes.signs import Signs
from numba_kernels.ops.dispatch import Trait
from shapes.conv import winograd
from shapes.conv.geometry import per_axis
from shapes.dtypes import FLOATS

_COMPARISONS = ("equal", "greater", "greater_equal", "less", "less_equal", "not")
_ROUNDINGS = ("floor", "ceil", "quotient", "remainder", "modulo")


def _may_take_winograd(node: Node) -> bool:
    if node.op != "conv2d" or node.options.get("algorithm", "auto") != "auto":
        return False
    filters, channels, *kernel = node.operands[WEIGHT].shape
    stride, dilation = (per_axis(node.op, key, node.options.get(key, 1), 2) for key in ("stride", "dilation"))
    groups, dtype = node.options.get("groups", 1), node.output.type_name
    enough = min(filters, channels) >= winograd.FEWEST_CHANNELS
    return enough and not winograd.obstacle(tuple(kernel), stride, dilation, groups, dtype)


def _is_polynomial(exponent: Value) -> bool:
    if exponent.constant is None:
        return False
    powers = exponent.constant.array
    return bool(np.all((powers >= 0) & (np.trunc(powers) == powers)))


def _magnified(node: Node, signs: Signs) -> tuple[list[Value], str]:
    """The operands in which a node turns a tiny error into a large one, and what kind of step it is."""
    first = node.operands[:1]
    if node.op in _COMPARISONS or node.op == "where":
        return first if node.op == "where" else node.operands, "a comparison"
    if node.op in _ROUNDINGS or (node.op == "cast" and node.output.type_name not in FLOATS):
        return node.operands, "a rounding"
    if node.op == "divide":
        near_zero, kind = node.operands[1:], "a divisor"
    elif node.op == "log":
        near_zero, kind = first, "a logarithm"
    elif node.op == "sqrt" and not signs.is_guarded_deviation(node.output):
        near_zero, kind = first, "a root"
    elif node.op == "power" and not _is_polynomial(node.operands[1]):
        near_zero, kind = first, "a root or a reciprocal"
    else:
        return [], ""
    return [value for value in near_zero if not signs.is_positive(value)], kind


def _passed_on(node: Node) -> list[Value]:
    """The operands whose exact values can survive a node. A product mixes them, but not its addends."""
    if node.has(Trait.EPILOGUE):
        return [value for value in node.inputs[BIAS:] if value]
    return [] if node.op == "matmul_grad" else node.operands


def keep_exact_zeros(graph: Graph) -> None:
    candidates = set(filter(_may_take_winograd, graph.nodes))
    if not candidates:
        return
    signs = Signs(graph)
    reasons: dict[Value, str] = {}
    for node in reversed(graph.nodes):
        reason = next((reasons[value] for value in node.outputs if value in reasons), None)
        if reason:
            reasons.update(dict.fromkeys(_passed_on(node), reason))
        operands, kind = _magnified(node, signs)
        reasons.update(dict.fromkeys(operands, f"its result feeds {kind} ({node.op})"))
        if node in candidates:
            if (weight := node.operands[WEIGHT].constant) and weight.counts_or_averages:
                reason = "its weights are all of one sign or all whole, so its zeros and counts are exact"
            if reason:
                node.options["algorithm"] = "direct"
                graph.decline("direct, not Winograd", node, reason)
