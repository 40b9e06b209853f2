"""Makes one gather of a chain of moves and joins that only shuffles whole rows of one value.

Swin rolls its tokens along two axes and then cuts them into windows, which would otherwise be three copies.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.planning import call, move_node
from numba_kernels.graph.rewrite import Editor, rewrite
from shapes.axes import Span
from shapes.symbolic.size import all_fixed, fixed, varies
from shapes.view import Shape

_SHORTEST_ROW = 16
_MOST_ROWS = 2**20
_MOVES = ("reshape", "transpose", "slice", "concatenate")


@dataclass(frozen=True)
class _Shuffle:
    """A value as rows of `source`. `rows` has the shape of one image, with the last axis counted in rows.

    Unless the source's first axis is symbolic, all of it is one image.
    """

    source: Value
    rows: np.ndarray
    joins: int = 0

    @property
    def images(self) -> int:
        return _images(self.source)


def _images(source: Value) -> int:
    return source.shape[0] if len(source.shape) > 1 and varies(source.shape[0]) else 1


def _of_one_image(shape: Shape, images: int) -> Shape:
    """A table of rows is for just these sizes, so they are fixed."""
    return all_fixed((shape[0] // images, *shape[1:])) if shape and not shape[0] % images else ()


def _unshuffled(value: Value) -> _Shuffle | None:
    *leading, length = _of_one_image(value.shape, _images(value)) or (0,)
    if length < _SHORTEST_ROW or not 0 < prod(leading) <= _MOST_ROWS:
        return None
    return _Shuffle(value, np.arange(prod(leading)).reshape(*leading, 1))


def _mixes_images(node: Node) -> bool:
    to = node.options.get("to", ())
    if node.op == "slice":
        return to[0] != Span(0, node.operands[0].shape[0])
    return to[0] != 0 if node.op == "transpose" else node.options.get("axis") == 0


def _after(node: Node, operands: list[_Shuffle]) -> _Shuffle | None:
    first, to = operands[0], node.options.get("to", ())
    if varies(first.images) and _mixes_images(node):
        return None
    shape, length = _of_one_image(node.output.shape, first.images), fixed(first.source.shape[-1])
    if not shape or shape[-1] % length or not 0 < prod(shape) <= _MOST_ROWS * length:
        return None
    joins = max(operand.joins for operand in operands)
    if node.op == "reshape":
        rows = first.rows.reshape(*shape[:-1], -1)
    elif node.op == "transpose" and to[-1] == len(to) - 1:
        rows = first.rows.transpose(to)
    elif node.op == "slice" and to[-1] == Span(0, node.operands[0].shape[-1]):
        picks = (
            fixed(span.start) + span.step * np.arange(n) for span, n in zip(to, shape[:-1], strict=False)
        )
        rows = first.rows[np.ix_(*picks)]
    elif node.op == "concatenate" and all(operand.source is first.source for operand in operands):
        rows, joins = np.concatenate([operand.rows for operand in operands], node.options["axis"]), joins + 1
    else:
        return None
    return _Shuffle(first.source, rows, joins)


def _as_gather(editor: Editor, shuffle: _Shuffle, result: Value) -> Node:
    *leading, length = shuffle.source.shape
    shape = shuffle.images, prod(leading) // shuffle.images, length
    matrices = editor.add(move_node("reshape", shuffle.source, shape))
    picked = editor.add(call("gather", matrices, Value.of(shuffle.rows.ravel()), axis=1))
    return move_node("reshape", picked, result.shape)


def _in_long_chains(graph: Graph) -> list[Node]:
    """The moves of the values that are joined to themselves twice. It looks at no size, and so fixes none."""
    origins: dict[Value, tuple[Value, int]] = {}
    for node in graph.nodes:
        if node.op in _MOVES:
            sources, joins = zip(*(origins.get(value, (value, 0)) for value in node.operands), strict=True)
            if len(set(sources)) == 1:
                origins[node.output] = sources[0], max(joins) + (node.op == "concatenate")
    rolled = {source for source, joins in origins.values() if joins > 1}
    return [
        node
        for node in graph.nodes
        if node.op in _MOVES and node.output in origins and origins[node.output][0] in rolled
    ]


def gather_rows(graph: Graph) -> None:
    shuffles: dict[Value, _Shuffle] = {}
    links = set[Node | None]()
    for node in _in_long_chains(graph):
        operands = [shuffles.get(value) or _unshuffled(value) for value in node.operands]
        if all(operands) and (shuffle := _after(node, list(filter(None, operands)))):
            shuffles[node.output] = shuffle
            links.add(node)
    if not links:
        return
    consumers = graph.consumers()

    def gather(editor: Editor, node: Node) -> Node | None:
        ends_chain = node in links and not links.issuperset(consumers[node.output])
        worthwhile = ends_chain and shuffles[node.output].joins > 1
        return _as_gather(editor, shuffles[node.output], node.output) if worthwhile else None

    rewrite(graph, gather)
