"""Computes once what the function computes several times."""

import pickle
from typing import Any

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.passes.sweep import replace_nodes


def drop_repeats(graph: Graph) -> None:
    seen: dict[Any, Node] = {}

    def find_twin(node: Node) -> list[Value] | None:
        key = (
            node.op,
            node.operator,
            tuple(node.inputs),
            tuple(map(pickle.dumps, sorted(node.options.items()))),
        )
        twin = seen.setdefault(key, node)
        return None if twin is node else twin.outputs

    replace_nodes(graph, find_twin)
