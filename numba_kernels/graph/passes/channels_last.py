"""Runs a group of convolutions channels-last if its results are wanted that way, so that transposes cancel.

ConvNeXt and the patch embedding of a vision transformer are written so. Each node of such a group is wrapped
in transposes, and `drop_no_ops` then removes the pairs that meet.
"""

from numba_kernels.graph.ir import IMAGE, RESIDUAL, Graph, Node, Value
from numba_kernels.graph.passes.dead_nodes import drop_dead_nodes
from numba_kernels.graph.passes.fold_constants import fold_constants
from numba_kernels.graph.passes.no_ops import drop_no_ops
from numba_kernels.graph.planning import make_node
from numba_kernels.ops.dispatch import Trait

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def _can_turn(node: Node) -> bool:
    # prelu's slopes do not broadcast as other operands do.
    elementwise = node.has(Trait.ELEMENTWISE) and node.op != "prelu" and len(node.output.shape) == 4
    return elementwise or node.slides_over_nchw


def _groups(graph: Graph) -> list[list[Node]]:
    """The nodes that can turn, joined wherever one feeds another."""
    producers, group_of = graph.producers(), dict[Node, list[Node]]()
    for node in filter(_can_turn, graph.nodes):
        group_of[node] = [node]
        for value in node.operands:
            other = group_of.get(producers.get(value, node), group_of[node])
            if other is not group_of[node]:
                small, large = sorted((other, group_of[node]), key=len)
                large += small
                group_of.update(dict.fromkeys(small, large))
    return list({id(group): group for group in group_of.values()}.values())


def _flatten_after_transposing(graph: Graph) -> None:
    """(N, C, H, W) to (N, C, HW) to (N, HW, C) is also a transpose to channels-last, and then a reshape."""
    producers, nodes = graph.producers(), []
    for node in graph.nodes:
        if node.op == "transpose" and node.options["to"] == (0, 2, 1):
            flatten = producers.get(node.operands[0])
            window = flatten and flatten.op == "reshape" and producers.get(flatten.operands[0])
            if window and _can_turn(window) and window.output.shape[:2] == node.operands[0].shape[:2]:
                nodes.append(make_node("transpose", None, [window.output], to=_TO_LAST))
                node.op, node.inputs, node.options = "reshape", [nodes[-1].output], {"to": node.output.shape}
        nodes.append(node)
    graph.nodes = nodes


def _turned(node: Node) -> list[Node]:
    nodes = []

    def move(op: str, value: Value, to: tuple[int, ...]) -> Value:
        nodes.append(make_node(op, None, [value], to=to))
        return nodes[-1].output

    inputs, options = list(node.inputs), dict(node.options)
    for position, value in enumerate(inputs):
        if value and value.shape and (position in (IMAGE, RESIDUAL) or not node.has(Trait.WINDOW)):
            image = move("reshape", value, (1,) * (4 - len(value.shape)) + value.shape)
            inputs[position] = move("transpose", image, _TO_LAST)
    if node.has(Trait.WINDOW):
        options["layout"] = "NHWC"
    nodes.append(make_node(node.op, node.operator, inputs, **options))
    move("transpose", nodes[-1].output, _TO_FIRST)
    nodes[-1].outputs = node.outputs
    return nodes


def turn_channels_last(graph: Graph) -> None:
    if not any(node.op == "transpose" for node in graph.nodes):
        return
    _flatten_after_transposing(graph)
    consumers, turning = graph.consumers(), set()
    for group in _groups(graph):
        users = (user for node in group for user in consumers[node.output] if user)
        transposes = sum(user.op == "transpose" and user.options["to"] == _TO_LAST for user in users)
        # Between one convolution and the next, the blocked layout is the faster.
        if 0 < sum(node.has(Trait.WINDOW) for node in group) <= 2 * transposes:
            turning.update(group)
    graph.nodes = [new for node in graph.nodes for new in (_turned(node) if node in turning else [node])]
    if turning:
        fold_constants(graph)
        drop_no_ops(graph)
    drop_dead_nodes(graph)
