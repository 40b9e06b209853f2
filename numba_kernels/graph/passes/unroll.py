"""Spells out a reduction over a few elements, such as x, y and z, so that it fuses with its neighbours."""

from functools import reduce

import numpy as np

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.planning import call, formula_of, make_node, move_node
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.ops.traits import Trait
from shapes.axes import Span
from shapes.movement.strided import whole
from shapes.symbolic.size import fixed

_LONGEST = 4
_MOST_REPEATED = 12
"""Nodes that are computed anew for each element."""
_COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


class _Slices:
    """Takes one position of an axis, counted from the end, as early in the graph as it can."""

    def __init__(self, editor: Editor, axis: int, position: int) -> None:
        self._editor, self._axis, self._position = editor, axis, position
        self._known: dict[Value, Value] = {}
        self._repeated = 0

    def of(self, value: Value) -> Value:
        if len(value.shape) < -self._axis or value.shape[self._axis] == 1:
            return value
        if value not in self._known:
            self._known[value] = self._editor.add(self._node_for(value))
        return self._known[value]

    def _node_for(self, value: Value) -> Node:
        editor, node = self._editor, self._editor.producer(value)
        formula = formula_of(node) if node and self._repeated < _MOST_REPEATED else None
        if node and formula and (not formula.cycles or editor.uses(value) == 1):
            self._repeated += 1
            return make_node(node.op, node.operator, list(map(self.of, node.operands)), **node.options)
        spans = list(whole(value.shape))
        spans[self._axis] = Span(self._position, 1)
        return move_node("slice", value, tuple(spans))


def _unroll(editor: Editor, node: Node) -> Node | list[Value] | None:
    if node.op not in _COMBINERS or len(node.options["axis"]) != 1:
        return None
    (x,), (axis,) = node.operands, node.options["axis"]
    source = editor.producer(x)
    if not (source and source.has(Trait.ELEMENTWISE)) or x.blocked or x.type_name != node.output.type_name:
        return None
    if x.type_name in ("float16", "bfloat16") or not 1 < x.shape[axis] <= _LONGEST:
        return None
    parts = [_Slices(editor, axis - len(x.shape), i).of(x) for i in range(fixed(x.shape[axis]))]
    if node.op == "sum":
        # NumPy's sum starts from 0, which makes -0.0 positive.
        parts.insert(0, Value.of(np.zeros((), x.dtype)))
    total = reduce(lambda a, b: editor.add(call(_COMBINERS[node.op], a, b)), parts)
    return [total] if node.options["keepdims"] else move_node("reshape", total, node.output.shape)


def unroll_short_reductions(graph: Graph) -> None:
    rewrite(graph, _unroll)
