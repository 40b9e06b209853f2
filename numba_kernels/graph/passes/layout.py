"""Keeps values in NCHW16c from one convolution to the next, and reorders only for a consumer that needs it.

A convolution reads and writes either layout, so a chain usually needs no reorder at its ends.
"""

from numba_kernels.graph.ir import IMAGE, RESIDUAL, Graph, Node, Value
from numba_kernels.graph.passes.dead_nodes import drop_dead_nodes
from numba_kernels.graph.planning import reorder_node
from numba_kernels.ops.dispatch import Trait
from shapes.conv.choose import FEWEST_BLOCKED_CHANNELS


def _keeps_layout(node: Node) -> bool:
    if len(node.output.shape) != 4 or node.options.get("layout", "NCHW") != "NCHW":
        return False
    along_channels = node.op in ("split", "concatenate") and node.options["axis"] == 1
    return along_channels or node.has(Trait.ELEMENTWISE)


def _images(node: Node) -> list[int]:
    """The positions of the inputs that the node can take blocked."""
    positions = (
        (IMAGE, RESIDUAL) if node.slides_over_nchw else range(len(node.inputs)) if _keeps_layout(node) else ()
    )
    return [i for i, value in enumerate(node.inputs) if i in positions and value and len(value.shape) == 4]


def _wanted_blocked(graph: Graph) -> set[Value]:
    wanted = set()
    for node in reversed(graph.nodes):
        if node.op == "reorder" and node.output.blocked:
            wanted.update(node.operands)
        elif node.slides_over_nchw or wanted.intersection(node.outputs):
            images = (node.inputs[i] for i in _images(node))
            wanted.update(value for value in images if value and value.shape[1] >= FEWEST_BLOCKED_CHANNELS)
    return wanted


def keep_blocked(graph: Graph) -> None:
    wanted, nodes = _wanted_blocked(graph), []
    twins: dict[Value, Value] = {}
    same: dict[Value, Value] = {}
    result_forms = [value.blocked for value in graph.outputs]

    def in_layout(value: Value, blocked: bool) -> Value:
        value = same.get(value, value)
        if value.blocked != blocked and value not in twins:
            nodes.append(reorder_node(value))
            twins[value] = nodes[-1].output
        return value if value.blocked == blocked else twins[value]

    for node in graph.nodes:
        if node.op == "reorder":
            same[node.output] = same.get(node.operands[0], node.operands[0])
            continue
        node.inputs = [value and same.get(value, value) for value in node.inputs]
        images = _images(node)
        arrives_blocked = any(value.blocked for i, value in enumerate(node.inputs) if value and i in images)
        if node.slides_over_nchw:
            blocked = node.options["blocked"] = node.output in wanted
            if not blocked and node.output.shape[1] < FEWEST_BLOCKED_CHANNELS:
                graph.decline("not blocked", node, "so few channels would leave a block mostly empty")
        else:
            blocked = arrives_blocked
        for i, value in enumerate(node.inputs):
            if value and (i not in images or node.op == "concatenate"):
                node.inputs[i] = in_layout(value, blocked and i in images)
        for value in node.outputs:
            value.blocked = blocked
        nodes.append(node)
    graph.outputs = [in_layout(value, form) for value, form in zip(graph.outputs, result_forms, strict=True)]
    graph.nodes = nodes
    drop_dead_nodes(graph)
