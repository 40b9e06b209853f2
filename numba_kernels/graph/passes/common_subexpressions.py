"""Computes once what the function computes several times."""

from collections.abc import Hashable, Sequence

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.rewrite import Editor, rewrite


def share_common_subexpressions(graph: Graph) -> None:
    seen: dict[Hashable, Node] = {}

    def find_twin(editor: Editor, node: Node) -> Sequence[Value] | None:
        twin = seen.setdefault((node.op, node.operator, node.inputs, frozenset(node.options.items())), node)
        return None if twin is node else twin.outputs

    rewrite(graph, find_twin)
