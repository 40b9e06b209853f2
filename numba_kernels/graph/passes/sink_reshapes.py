"""Puts off a reshape that only adds or drops axes of size 1, where it would part two elementwise nodes."""

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.planning import formula_of, make_node, move_node
from numba_kernels.graph.rewrite import Editor, rewrite
from shapes.view import Shape, long_axes


def _before_reshape(editor: Editor, node: Node, value: Value) -> Value | None:
    reshape = editor.producer(value)
    if not (reshape and reshape.op == "reshape"):
        return None
    (source,) = reshape.operands
    earlier = editor.producer(source)
    if not (earlier and formula_of(earlier) and value.shape == node.output.shape):
        return None
    before, after = ([own.shape[axis] for axis in long_axes(own.shape)] for own in (source, value))
    return source if len(before) == len(after) and before == after else None


def _sink(editor: Editor, node: Node) -> Node | None:
    if not formula_of(node) or any(value.blocked for value in node.operands):
        return None
    if not (
        source := next(filter(None, (_before_reshape(editor, node, own) for own in node.operands)), None)
    ):
        return None
    shape = node.output.shape
    new_axis = dict(zip(long_axes(source.shape), long_axes(shape), strict=True))

    def as_before(value: Value) -> Value:
        if (
            (own := _before_reshape(editor, node, value))
            and len(own.shape) == len(source.shape)
            and own.shape == source.shape
        ):
            return own
        padded: Shape = (1,) * (len(shape) - len(value.shape)) + value.shape
        to = tuple(padded[new_axis[axis]] if axis in new_axis else 1 for axis in range(len(source.shape)))
        return editor.add(move_node("reshape", value, to)) if value.shape else value

    operands = {value: as_before(value) for value in dict.fromkeys(node.operands)}
    earlier = make_node(node.op, node.operator, [operands[value] for value in node.operands], **node.options)
    return move_node("reshape", editor.add(earlier), shape)


def sink_reshapes(graph: Graph) -> None:
    rewrite(graph, _sink)
