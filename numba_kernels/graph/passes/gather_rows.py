"""Makes one gather of a chain of moves and joins that only shuffles whole rows of one value.

Swin rolls its tokens along two axes and then cuts them into windows, which would otherwise be three copies.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.planning import call, move_node
from numba_kernels.graph.rewrite import Editor, rewrite

_SHORTEST_ROW = 16
_MOST_ROWS = 2**20


@dataclass(frozen=True)
class _Shuffle:
    """A value as rows of `source`. `rows` has the value's shape, with its last axis counted in rows."""

    source: Value
    rows: np.ndarray
    joins: int = 0


def _unshuffled(value: Value) -> _Shuffle | None:
    if not value.shape or value.shape[-1] < _SHORTEST_ROW or not 0 < prod(value.shape[:-1]) <= _MOST_ROWS:
        return None
    return _Shuffle(value, np.arange(prod(value.shape[:-1])).reshape(*value.shape[:-1], 1))


def _after(node: Node, operands: list[_Shuffle]) -> _Shuffle | None:
    first, to, shape = operands[0], node.options.get("to", ()), node.output.shape
    length = first.source.shape[-1]
    if not shape or shape[-1] % length or not 0 < prod(shape) <= _MOST_ROWS * length:
        return None
    joins = max(operand.joins for operand in operands)
    if node.op == "reshape":
        rows = first.rows.reshape(*shape[:-1], -1)
    elif node.op == "transpose" and to[-1] == len(to) - 1:
        rows = first.rows.transpose(to)
    elif node.op == "slice" and to[-1] == range(node.operands[0].shape[-1]):
        rows = first.rows[np.ix_(*to[:-1])]
    elif node.op == "concatenate" and all(operand.source is first.source for operand in operands):
        rows, joins = np.concatenate([operand.rows for operand in operands], node.options["axis"]), joins + 1
    else:
        return None
    return _Shuffle(first.source, rows, joins)


def _as_gather(editor: Editor, shuffle: _Shuffle, result: Value) -> Node:
    *leading, length = shuffle.source.shape
    matrix = editor.add(move_node("reshape", shuffle.source, (prod(leading), length)))
    picked = editor.add(call("gather", matrix, Value.of(shuffle.rows.ravel()), axis=0))
    return move_node("reshape", picked, result.shape)


def gather_rows(graph: Graph) -> None:
    if not any(node.op == "concatenate" for node in graph.nodes):
        return
    shuffles: dict[Value, _Shuffle] = {}
    links = set[Node | None]()
    for node in graph.nodes:
        if node.op in ("reshape", "transpose", "slice", "concatenate"):
            operands = [shuffles.get(value) or _unshuffled(value) for value in node.operands]
            if all(operands) and (shuffle := _after(node, list(filter(None, operands)))):
                shuffles[node.output] = shuffle
                links.add(node)
    consumers = graph.consumers()

    def gather(editor: Editor, node: Node) -> Node | None:
        ends_chain = node in links and not links.issuperset(consumers[node.output])
        worthwhile = ends_chain and shuffles[node.output].joins > 1
        return _as_gather(editor, shuffles[node.output], node.output) if worthwhile else None

    rewrite(graph, gather)
