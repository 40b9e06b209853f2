"""Runs a group of convolutions channels-last if its results are wanted that way, so that transposes cancel.

ConvNeXt and the patch embedding of a vision transformer are written so. Each node of such a group is wrapped
in transposes, and `drop_no_ops` then removes the pairs that meet.
"""

from numba_kernels.graph.ir import IMAGE, RESIDUAL, Graph, Node, Value
from numba_kernels.graph.passes.fold_constants import fold_constants
from numba_kernels.graph.passes.no_ops import drop_no_ops
from numba_kernels.graph.planning import make_node, move_node
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.ops.traits import Trait

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def _can_turn(node: Node) -> bool:
    # prelu's slopes do not broadcast as other operands do.
    elementwise = node.has(Trait.ELEMENTWISE) and node.op != "prelu"
    return (
        len(node.output.shape) == 4
        and (elementwise or node.gives_either_layout)
        and not node.has(Trait.ENDING)
    )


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


def _flatten_after_transposing(editor: Editor, node: Node) -> Node | None:
    """(N, C, H, W) to (N, C, HW) to (N, HW, C) is also a transpose to channels-last, and then a reshape."""
    if node.op != "transpose" or node.options["to"] != (0, 2, 1):
        return None
    flatten = editor.producer(node.operands[0])
    window = editor.producer(flatten.operands[0]) if flatten and flatten.op == "reshape" else None
    if not (window and _can_turn(window) and window.output.shape[:2] == node.operands[0].shape[:2]):
        return None
    return move_node(
        "reshape", editor.add(move_node("transpose", window.output, _TO_LAST)), node.output.shape
    )


def _turned(editor: Editor, node: Node) -> Node:
    def move(op: str, value: Value, to: tuple[int, ...]) -> Value:
        return editor.add(move_node(op, value, to))

    inputs, options = list(node.inputs), dict(node.options)
    for position, value in enumerate(inputs):
        if value and value.shape and (position in (IMAGE, RESIDUAL) or not node.has(Trait.EPILOGUE)):
            image = move("reshape", value, (1,) * (4 - len(value.shape)) + value.shape)
            inputs[position] = move("transpose", image, _TO_LAST)
    if node.has(Trait.WINDOW):
        options["layout"] = "NHWC"
    return move_node("transpose", editor.add(make_node(node.op, node.operator, inputs, **options)), _TO_FIRST)


def turn_channels_last(graph: Graph) -> None:
    if not any(node.op == "transpose" for node in graph.nodes):
        return
    rewrite(graph, _flatten_after_transposing)
    consumers, turning = graph.consumers(), set()
    for group in _groups(graph):
        users = (user for node in group for user in consumers[node.output] if user)
        transposes = sum(user.op == "transpose" and user.options["to"] == _TO_LAST for user in users)
        # Between one convolution and the next, the blocked layout is the faster.
        if 0 < sum(node.has(Trait.WINDOW) for node in group) <= 2 * transposes:
            turning.update(group)
    if turning:
        rewrite(graph, lambda editor, node: _turned(editor, node) if node in turning else None)
        fold_constants(graph)
        drop_no_ops(graph)
