"""Drops the nodes that no result depends on."""

from numba_kernels.graph.ir import Graph


def drop_dead_nodes(graph: Graph) -> None:
    live, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if live.intersection(node.outputs):
            live.update(node.operands)
            kept.append(node)
    graph.nodes = kept[::-1]
