"""Computes once what the function computes several times."""

from collections.abc import Hashable, Sequence

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.rewrite import Editor, rewrite
from shapes.symbolic.frozen import frozen


def share_common_subexpressions(graph: Graph) -> None:
    seen: dict[Hashable, Node] = {}

    def find_twin(editor: Editor, node: Node) -> Sequence[Value] | None:
        # A label only names the node in an error, which the first twin would raise first.
        options = frozen(sorted(option for option in node.options.items() if option[0] != "label")).key
        twin = seen.setdefault((node.op, node.operator, node.inputs, options), node)
        return None if twin is node else twin.outputs

    rewrite(graph, find_twin)
