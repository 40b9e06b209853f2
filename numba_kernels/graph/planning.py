"""Asks the shape engine about nodes, and checks a graph against its answers."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

from numba_kernels.graph.ir import Graph, Move, Node, Value
from numba_kernels.ops import unexported  # noqa: F401  Its operators join the table.
from numba_kernels.ops.dispatch import OPERATORS, Operator
from numba_kernels.ops.targets import current_target
from numba_kernels.ops.traits import Trait
from shapes.broadcast import check_broadcasts_to
from shapes.layout.reorder import LAYOUTS
from shapes.movement import strided
from shapes.plan import Plan
from shapes.symbolic.frozen import Frozen, frozen, thawed
from shapes.target import Target
from shapes.view import Shape, View

_checks: ContextVar[dict[Hashable, tuple[Plan, Frozen]] | None] = ContextVar("checks", default=None)


@contextmanager
def remembering_checks() -> Iterator[None]:
    """For one trace and its passes. A check adds guards to their scope, so no other could reuse it."""
    token = _checks.set({})
    try:
        yield
    finally:
        _checks.reset(token)


def request_for(views: Sequence[View | None], options: Mapping[str, Any], out: View) -> Frozen:
    """All that a node's plan depends on. Its views start their buffers, so that equal nodes share it."""
    return frozen(([view and view.placed(0) for view in views], out.placed(0), options))


def symbolic_plan(operator: Operator, request: bytes, sizes: Sequence[Any], target: Target) -> Plan:
    views, out, options = thawed(request, sizes)
    return operator.plan_views(views, out, options, target)


plan_of = lru_cache(maxsize=1024)(symbolic_plan)
"""For a tuple of plain numbers in the request's blanks."""


def checked(operator: Operator, views: Sequence[View | None], options: Mapping[str, Any]) -> Plan:
    """A plan of just the result and the options, which takes a fraction of the time. The views are dense."""
    asked = frozen(
        ([view and (view.shape, view.dtype, view.blocked, view.constant) for view in views], options)
    )
    known = _checks.get()
    known = {} if known is None else known
    if (key := (operator, asked.key)) not in known:
        known[key] = (
            operator.plan_views(views, None, dict(options), current_target(), only_result=True),
            asked,
        )
    return known[key][0]


def moved(view: View, move: Move) -> View | None:
    """None if the move cannot be made by strides alone."""
    name, to = move
    if name == "transpose":
        return view.permuted(to)
    if name == "expand":
        check_broadcasts_to("expand", "x", view.shape, to)
        return view.broadcast_to(to)
    if name == "slice":
        return strided.sliced(view, to)
    assert prod(to) == view.size
    return strided.reshaped(view, to)


def shape_after(shape: Shape, moves: tuple[Move, ...]) -> Shape:
    for name, to in moves:
        shape = (
            tuple(shape[i] for i in to)
            if name == "transpose"
            else tuple(span.count for span in to)
            if name == "slice"
            else to
        )
    return shape


def moves_of(node: Node) -> list[Move]:
    """For a node without an operator, the move that gives each of its outputs."""
    if node.op != "split":
        return [(node.op, node.options["to"])]
    pieces = strided.piece_spans(node.operands[0].shape, node.options["axis"], node.options["sizes"])
    return [("slice", spans) for spans in pieces]


def _inferred(node: Node) -> Node:
    """With its outputs, and its options in their normal form."""
    if node.operator is None:
        (x,) = node.operands
        outputs = (Value(shape_after(x.shape, (move,)), x.type_name, x.blocked) for move in moves_of(node))
        return replace(node, outputs=tuple(outputs))
    views = [value.view if value else None for value in node.inputs]
    for position, moves in node.moves_in.items():
        value = node.inputs[position]
        assert value is not None
        views[position] = View.dense(shape_after(value.shape, moves), value.type_name)
    plan = checked(node.operator, views, node.options)
    output = Value(shape_after(plan.out_shape, node.moves_out), plan.result.dtype, plan.result.blocked)
    return replace(node, options={**node.options, **dict(plan.options)}, outputs=(output,))


def formula_of(node: Node) -> Any:
    """The expression that gives each element from those of its operands, or None."""
    if not (node.operator and node.has(Trait.ELEMENTWISE)):
        return None
    return checked(node.operator, [value.view for value in node.operands], node.options).formula


def make_node(op: str, operator: Operator | None, inputs: Sequence[Value | None], **options: object) -> Node:
    return _inferred(Node(op, operator, tuple(inputs), options, ()))


def call(op: str, *inputs: Value | None, **options: object) -> Node:
    """Of an entry in the operator table."""
    return make_node(OPERATORS[op].name, OPERATORS[op], inputs, **options)


def move_node(op: str, value: Value, to: object) -> Node:
    return make_node(op, None, [value], to=to)


def cast_node(value: Value, dtype: str, op: str = "cast") -> Node:
    return make_node(op, OPERATORS["cast"], [value], dtype=dtype)


def reorder_node(value: Value) -> Node:
    operator = OPERATORS["from_blocked" if value.blocked else "to_blocked"]
    return make_node("reorder", operator, [value], layout=LAYOUTS[len(value.shape) - 2][0])


def verify(graph: Graph) -> None:
    """Every value is defined once and before its uses, with the type that its node gives."""
    defined = set(graph.inputs)

    def check_defined(values: list[Value], user: object) -> None:
        for value in values:
            if value.constant is None and value not in defined:
                raise AssertionError(f"{user} uses a {value} before it is defined")

    for node in graph.nodes:
        check_defined(node.operands, node)
        if repr(expected := _inferred(node).outputs) != repr(node.outputs):
            raise AssertionError(f"{node} should give {expected}")
        if node.operator is None and node.op != "split" and node.output.blocked:
            raise AssertionError(f"{node} cannot take a blocked value")
        if defined.intersection(node.outputs):
            raise AssertionError(f"{node} defines a value again")
        defined.update(node.outputs)
    check_defined(graph.outputs, "the result")
