"""The one driver that edits a graph. Nodes and values never change; a rule says what takes a node's place."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from numba_kernels.graph.ir import Graph, Node, Value

Rule = Callable[["Editor", Node], Node | Sequence[Value] | None]
"""It sees each node in order, with earlier replacements made. It returns None to keep the node; or another
node to give the same outputs, which it then sees too; or the values to use instead of the outputs."""


class Editor:
    """What a rule may ask and do. A node is dropped as soon as nothing uses it, which frees its constants."""

    def __init__(self, graph: Graph) -> None:
        self.decline = graph.decline
        self._waiting = deque(graph.live_nodes())
        self._uses = Counter(value for node in self._waiting for value in node.operands)
        self._uses.update(graph.outputs)
        self._kept: dict[Node, None] = {}
        self._just_added: list[Node] = []
        self._producers: dict[Value, Node] = {}
        self._replacements: dict[Value, Value] = {}
        self._unreplaced_uses = Counter[Value]()

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def uses(self, value: Value) -> int:
        """By other nodes, and as a result of the graph."""
        return self._uses[value]

    def add(self, node: Node) -> Value:
        """Puts a node before the one that the rule is looking at, and returns its output."""
        self._uses.update(node.operands)
        self._just_added.append(node)
        self._keep(node)
        return node.output

    def _keep(self, node: Node) -> None:
        self._kept[node] = None
        for value in node.outputs:
            self._producers[value] = node

    def _drop_if_unused(self, node: Node | None) -> list[Value]:
        """Returns the values that have lost a use."""
        if node is None or node not in self._kept or any(value in self._uses for value in node.outputs):
            return []
        del self._kept[node]
        for value in node.outputs:
            del self._producers[value]
        return node.operands

    def _release(self, values: Iterable[Value]) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            self._uses[value] -= 1
            if not self._uses[value]:
                del self._uses[value]
                pending += self._drop_if_unused(self.producer(value))

    def _replaced(self, value: Value) -> Value:
        """For one use of a value."""
        if (new := self._replacements.get(value)) is None:
            return value
        self._unreplaced_uses[value] -= 1
        if not self._unreplaced_uses[value]:
            del self._replacements[value], self._unreplaced_uses[value]
        return new

    def _substitute(self, node: Node, outcome: Node | Sequence[Value]) -> None:
        if isinstance(outcome, Node):
            self._uses.update(outcome.operands)
            self._waiting.appendleft(replace(outcome, outputs=node.outputs))
        else:
            for old, new in zip(node.outputs, outcome, strict=True):
                if count := self._uses.pop(old, 0):
                    self._replacements[old], self._unreplaced_uses[old] = new, count
                    self._uses[new] += count
        self._release(node.operands)

    def _visit(self, node: Node, rule: Rule) -> None:
        if not self._replacements.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=tuple(value and self._replaced(value) for value in node.inputs))
        if (outcome := rule(self, node)) is None:
            self._keep(node)
        else:
            self._substitute(node, outcome)
        while self._just_added:
            self._release(self._drop_if_unused(self._just_added.pop()))


def rewrite(graph: Graph, rule: Rule, restore: Callable[[Editor, Value, Value], Value] | None = None) -> None:
    """If the rule changes types or layouts, `restore(editor, old, new)` gives a result its old form again."""
    editor, graph.nodes = Editor(graph), []
    while editor._waiting:
        editor._visit(editor._waiting.popleft(), rule)
    pairs = [(old, editor._replaced(old)) for old in graph.outputs]
    graph.outputs = [restore(editor, old, new) if restore else new for old, new in pairs]
    graph.nodes = list(editor._kept)
