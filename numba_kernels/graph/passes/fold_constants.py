"""Computes, once, the nodes whose inputs are all constant, and whose options hold no symbolic size."""

from numba_kernels.graph.executor import Executable
from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.rewrite import Editor, rewrite
from shapes.symbolic.frozen import frozen

_MOST_GROWTH = 2**20


def fold_constants(graph: Graph) -> None:
    def fold(editor: Editor, node: Node) -> list[Value] | None:
        if not all(value.constant for value in node.operands) or node.output.blocked:
            return None
        if frozen(node.options).sizes:
            return None
        growth = sum(value.view.size for value in node.outputs) - sum(
            value.view.size for value in node.operands
        )
        if growth > _MOST_GROWTH:
            graph.decline("not folded", node, f"the constant would grow by {growth} elements")
            return None
        if node.options.get("algorithm") == "auto":
            # It runs once, so Winograd would save little, and what follows may need exact zeros.
            node = node.with_options(algorithm="direct")
        return [Value.of(array) for array in Executable(Graph([], [node], [*node.outputs]))([])]

    rewrite(graph, fold)
