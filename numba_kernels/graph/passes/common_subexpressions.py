"""Computes once what the function computes several times."""

from collections.abc import Hashable, Sequence

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.rewrite import Editor, rewrite


def share_common_subexpressions(graph: Graph) -> None:
    seen: dict[Hashable, Node] = {}

    def find_twin(editor: Editor, node: Node) -> Sequence[Value] | None:
        # A label only names the node in an error, which the first twin would raise first.
        options = frozenset(option for option in node.options.items() if option[0] != "label")
        twin = seen.setdefault((node.op, node.operator, node.inputs, options), node)
        return None if twin is node else twin.outputs

    rewrite(graph, find_twin)
