"""Puts nodes in an order in which they can run, and checks that each name is defined once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

from numba_kernels.onnx.inlining import FlatNode


def _check_definitions(nodes: Sequence[FlatNode], given: Iterable[str], results: Iterable[str]) -> None:
    definers = dict.fromkeys(given, "an input or initializer")
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in definers:
                raise ValueError(
                    f"load_onnx: {name!r} is defined twice: by {definers[name]}, and by {node.label}."
                )
            definers[name] = node.label
    uses = [(node.label, filter(None, node.uses)) for node in nodes]
    for user, names in [*uses, ("the model's output", results)]:
        if missing := [name for name in names if name not in definers]:
            raise ValueError(f"load_onnx: {user} uses {missing}, which nothing defines.")


def in_running_order(nodes: Sequence[FlatNode], given: set[str], results: Iterable[str]) -> list[FlatNode]:
    """A topological sort, which leaves nodes that are already in order as they are."""
    _check_definitions(nodes, given, results)
    awaited = [{name for name in node.uses if name and name not in given} for node in nodes]
    users = defaultdict(list)
    for number, names in enumerate(awaited):
        for name in names:
            users[name].append(number)
    ready, ordered = [number for number, names in enumerate(awaited) if not names], []
    while ready:
        ordered.append(node := nodes[heappop(ready)])
        for name in node.outputs:
            for user in users[name]:
                awaited[user].remove(name)
                if not awaited[user]:
                    heappush(ready, user)
    for node, names in zip(nodes, awaited, strict=True):
        if names:
            raise ValueError(f"load_onnx: {node.label} waits for {list(names)}: the nodes form a cycle.")
    return ordered
