"""Makes one node of a 1 x 1 convolution that expands, a depthwise one, and any 1 x 1 that follows."""

from numba_kernels.graph.ir import BIAS, IMAGE, RESIDUAL, WEIGHT, Graph, Node, Value
from numba_kernels.graph.planning import call
from numba_kernels.graph.rewrite import Editor, rewrite
from shapes.conv.block import Layer
from shapes.conv.choose import FEWEST_BLOCKED_CHANNELS
from shapes.symbolic.size import all_fixed, varies


def _input(node: Node, position: int) -> Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def _is_layer(node: Node) -> bool:
    if node.op != "conv2d" or node.moves_in or node.moves_out or node.options["padding_mode"] != "zeros":
        return False
    x, out, residual = node.operands[IMAGE], node.output, _input(node, RESIDUAL)
    return (
        all(
            own.blocked and own.shape[1] >= FEWEST_BLOCKED_CHANNELS and 0 not in own.shape for own in (x, out)
        )
        and {value.type_name for value in (*node.operands, out)} == {"float32"}
        and node.operands[WEIGHT].constant is not None
        and (residual is None or residual.is_like(out))
    )


def _is_pointwise(node: Node) -> bool:
    geometry = (node.options.get(name) for name in ("groups", "stride", "padding"))
    is_plain = tuple(geometry) == (1, (1, 1), ((0, 0), (0, 0)))
    return is_plain and _is_layer(node) and node.operands[WEIGHT].shape[2:] == (1, 1)


def _is_depthwise(node: Node) -> bool:
    return _is_layer(node) and node.options["groups"] == node.output.shape[1] == node.operands[IMAGE].shape[1]


def _blocks(graph: Graph) -> dict[Value, list[Node]]:
    """By their results."""
    consumers, found, taken = graph.consumers(), {}, set[Node]()

    def follower(node: Node) -> Node | None:
        user, *others = consumers[node.output] or [None]
        is_alone = not others and not _input(node, RESIDUAL)
        return user if is_alone and user and user.inputs[IMAGE] is node.output else None

    for expand in graph.nodes:
        if expand.op != "conv2d" or expand in taken or not _is_pointwise(expand):
            continue
        depthwise = follower(expand)
        if (
            depthwise
            and _is_depthwise(depthwise)
            and expand.output.shape[1] > expand.operands[IMAGE].shape[1]
        ):
            nodes, project = [expand, depthwise], follower(depthwise)
            # One that expands again may start the next block.
            if project and _is_pointwise(project) and project.output.shape[1] < expand.output.shape[1]:
                nodes.append(project)
            found[nodes[-1].output] = nodes
            taken.update(nodes)
    return found


def join_blocks(graph: Graph, *, may_fix_sizes: bool = True) -> None:
    """A block serves one height and width, since its strips would make nearly each a class of its own."""
    blocks = {
        result: nodes
        for result, nodes in _blocks(graph).items()
        if may_fix_sizes or not any(map(varies, nodes[0].output.shape[2:]))
    }
    if not blocks:
        return

    def join(editor: Editor, root: Node) -> Node | None:
        if not (root.outputs and (nodes := blocks.pop(root.output, None))):
            return None
        all_fixed([value.shape[2:] for node in nodes for value in (node.operands[IMAGE], node.output)])
        parameters = (_input(node, position) for node in nodes for position in (WEIGHT, BIAS))
        layers = tuple(Layer(tuple(node.options.items()), node.output.shape) for node in nodes)
        return call("conv_block", nodes[0].inputs[IMAGE], _input(root, RESIDUAL), *parameters, layers=layers)

    rewrite(graph, join)
