"""Makes one kernel of each chain of elementwise nodes, and puts it into the product before it if it can."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.planning import call, formula_of, shape_after
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.ops.traits import Trait
from shapes.dtypes import FLOATS
from shapes.elementwise.expression import Block, Call, Expression, Scalar, Source, X, append_steps, rounded
from shapes.view import Shape, long_axes

_MOST_NODES, _MOST_OPERANDS, _MOST_CYCLES = 48, 24, 24
"""Of one kernel. They bound the time to compile it, and the streams that it reads."""
_MOST_ENDED_INPUTS = 14
_MOST_REPEATS = 3
"""A cheap value is computed again in up to so many kernels, rather than stored."""


@dataclass(eq=False)
class _Kernel:
    shape: Shape
    blocked: bool
    nodes: list[Node] = field(default_factory=list)
    """The last comes first."""
    operands: set[Value] = field(default_factory=set)
    cycles: float = 0


def _arrays(values: Iterable[Value]) -> set[Value]:
    return {value for value in values if value.shape or not value.constant}


def _sources(node: Node) -> list[Value]:
    return node.operands[node.op == "assign" :]


def formula_in_a_map(node: Node) -> Expression | None:
    if node.op == "ramp" and not node.output.shape and node.output.type_name in FLOATS:
        return Scalar(node.options["start"] * 1.0)
    return node.options["expression"] if node.op == "assign" else formula_of(node)


def _is_cheap(node: Node, formula: Expression) -> bool:
    """To compute it takes no more arithmetic to speak of, and no more memory traffic, than to read it."""
    rank = len(long_axes(node.output.shape))
    large = [value for value in set(node.operands) if len(long_axes(value.shape)) == rank]
    return not formula.cycles and len(large) <= 1


def _can_join(node: Node, formula: Expression, kernels: set[_Kernel | None]) -> bool:
    """A value that is broadcast is stored, so that nothing is computed more often than it was."""
    if None in kernels or node.op == "assign":
        return False
    if not node.operands:
        return True
    if len(kernels) > 1 and not (len(kernels) <= _MOST_REPEATS and _is_cheap(node, formula)):
        return False
    return all(
        kernel
        and (kernel.shape, kernel.blocked) == (node.output.shape, node.output.blocked)
        and len(kernel.nodes) < _MOST_NODES
        and len(kernel.operands | _arrays(node.operands)) <= _MOST_OPERANDS
        and kernel.cycles + formula.cycles <= _MOST_CYCLES
        for kernel in kernels
    )


def _group(graph: Graph, formulas: dict[Value, Expression]) -> dict[Value, _Kernel]:
    """The kernel that stores each value. One sweep from the end decides it."""
    users: dict[Value, set[_Kernel | None]] = {value: {None} for value in graph.outputs}
    roots: dict[Value, _Kernel] = {}
    for node in reversed(graph.live_nodes()):
        kernels: set[_Kernel | None] = {None}
        if (formula := formula_in_a_map(node)) is not None:
            formulas[node.output], kernels = formula, users.pop(node.output)
            if not _can_join(node, formula, kernels):
                shape = shape_after(node.output.shape, node.options["to"] if node.op == "assign" else ())
                kernels = {roots.setdefault(node.output, _Kernel(shape, node.output.blocked))}
            for kernel in filter(None, kernels):
                kernel.nodes.append(node)
                kernel.operands = kernel.operands - {node.output} | _arrays(_sources(node))
                kernel.cycles += formula.cycles
        for position, value in enumerate(node.operands):
            users.setdefault(value, set()).update({None} if (node.op, position) == ("assign", 0) else kernels)
    return roots


def fused(nodes: Iterable[Node], formulas: Mapping[Value, Any]) -> tuple[Block, list[Value]]:
    """One expression for these nodes, and its sources. Constant numbers become its scalars."""
    steps: list[Expression] = []
    sources: list[Value] = []
    known: dict[Value, Expression] = {}
    for node in nodes:
        for value in _sources(node):
            if value not in known and value.constant and not value.shape:
                known[value] = Call("identity", (Scalar(value.constant.array.item()),), value.type_name)
            elif value not in known:
                known[value] = Source(len(sources))
                sources.append(value)
        known[node.output] = append_steps(
            steps, formulas[node.output], [known[own] for own in _sources(node)]
        )
        steps[-1] = rounded(steps[-1], node.output.type_name)
    return Block(tuple(steps)), sources


def _is_only_user(editor: Editor, kernel: _Kernel, source: Value) -> bool:
    """If anything else needed a product that the kernel joins, it would be computed twice."""
    own_uses = Counter(value for node in kernel.nodes for value in node.operands)
    follows = {source}
    for node in reversed(kernel.nodes[1:]):
        follows |= {node.output} if follows.intersection(node.operands) else set()
    return all(editor.uses(value) <= own_uses[value] for value in follows)


def _as_ending(
    editor: Editor, root: Node, kernel: _Kernel, formula: Block, sources: list[Value]
) -> Node | None:
    for source in sources:
        anchor = editor.producer(source)
        fits = (source.shape, source.blocked) == (root.output.shape, root.output.blocked)
        if not (anchor and anchor.has(Trait.ENDING) and fits and _is_only_user(editor, kernel, source)):
            continue
        inputs = [*anchor.inputs, *(own for own in sources if own is not source)]
        if len(inputs) <= _MOST_ENDED_INPUTS:
            steps: list[Expression] = []
            product = append_steps(steps, anchor.options["expression"], list(map(Source, range(len(inputs)))))
            others = map(Source, count(len(anchor.inputs)))
            append_steps(steps, formula, [product if own is source else next(others) for own in sources])
            ended = anchor.with_options(expression=Block(tuple(steps)), dtype=root.output.type_name)
            return replace(ended, inputs=tuple(inputs))
    return None


def _as_activation(editor: Editor, root: Node, kernel: _Kernel, formula: Block, source: Value) -> Node | None:
    anchor = editor.producer(source)
    if not (anchor and anchor.has(Trait.EPILOGUE) and source.is_like(root.output)):
        return None
    if source.type_name not in ("float32", "float64") or anchor.operands[0].type_name not in FLOATS:
        return None
    if not _is_only_user(editor, kernel, source):
        return None
    steps: list[Expression] = []
    activated = X if anchor.activation == X else append_steps(steps, anchor.activation, [X])
    append_steps(steps, formula, [activated])
    return anchor.with_options(activation=Block(tuple(steps)))


def fuse_maps(graph: Graph) -> None:
    formulas: dict[Value, Expression] = {}
    roots = _group(graph, formulas)

    def fuse(editor: Editor, root: Node) -> Node | None:
        if not (root.outputs and (kernel := roots.pop(root.output, None))) or not root.operands:
            return None
        formula, sources = fused(reversed(kernel.nodes), formulas)
        if root.op == "assign":
            return replace(root, inputs=(root.inputs[0], *sources)).with_options(expression=formula)
        if len(sources) == 1 and (anchor := _as_activation(editor, root, kernel, formula, sources[0])):
            return anchor
        if anchor := _as_ending(editor, root, kernel, formula, sources):
            return anchor
        if len(kernel.nodes) == 1:
            return None
        return call("map", *sources, expression=formula, shape=kernel.shape, dtype=root.output.type_name)

    rewrite(graph, fuse)
