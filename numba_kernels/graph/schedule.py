"""Turns a graph into a list of planned calls on buffers. Moves become strides, and run nothing."""

from dataclasses import dataclass, replace
from typing import Any

from numba_kernels.graph.ir import Graph, Move, Node, Value
from numba_kernels.graph.planning import moved, moves_of, plan_for, shape_after
from numba_kernels.ops.dispatch import OPERATORS, Operator
from numba_kernels.ops.weights import Weights
from shapes.plan import Plan
from shapes.view import View


@dataclass(frozen=True)
class Call:
    """The `buffer` of each view is its place in the schedule's `buffers`."""

    node: Node | None
    plan: Plan
    inputs: tuple[View | None, ...]
    out: View


@dataclass
class Buffer:
    """Unless it is an input, a constant or a result, it lives from call `first` to call `last`."""

    view: View
    first: int
    last: int
    constant: Weights | None = None
    is_input: bool = False
    uses_left: int = 0


class Schedule:
    def __init__(self, graph: Graph) -> None:
        self.calls: list[Call] = []
        self.buffers: list[Buffer] = []
        self._consumers = graph.consumers()
        self._views: dict[Value, View] = {}
        for value in graph.inputs:
            self._define(value, self._new_buffer(value.view, is_input=True))
        for node in graph.nodes:
            if node.operator:
                self._add_operator(node, node.operator)
            else:
                self._add_moves(node)
            for value in node.operands:
                self.buffers[self._view(value).buffer].uses_left -= 1
        self.results: list[View] = []
        """Each fills a buffer of its own."""
        for value in graph.outputs:
            view = self._view(value)
            self.results.append(view if self._can_be_result(view) else self._copy(None, view))

    def _new_buffer(self, view: View, **kind: Any) -> View:
        view = view.placed(len(self.buffers))
        self.buffers.append(Buffer(view, len(self.calls), len(self.calls), **kind))
        return view

    def _define(self, value: Value, view: View) -> None:
        self._views[value] = view
        self.buffers[view.buffer].uses_left += len(self._consumers[value])

    def _view(self, value: Value) -> View:
        if value not in self._views:
            self._define(value, self._new_buffer(value.view, constant=value.constant))
        return self._views[value]

    def _can_be_result(self, view: View) -> bool:
        buffer = self.buffers[view.buffer]
        whole = (
            view.shape == buffer.view.shape
            if view.blocked
            else view.is_contiguous and view.size == buffer.view.size
        )
        taken = any(result.buffer == view.buffer for result in self.results)
        return whole and not (buffer.is_input or buffer.constant or taken or view.offset_bytes)

    def _call(self, node: Node | None, plan: Plan, inputs: list[View | None], out: View) -> View:
        for view in inputs:
            if view:
                self.buffers[view.buffer].last = len(self.calls)
        self.calls.append(Call(node, plan, tuple(inputs), out))
        return out

    def _copy(self, node: Node | None, view: View) -> View:
        out = self._new_buffer(View.dense(view.shape, view.dtype, blocked=view.blocked))
        return self._call(node, plan_for(OPERATORS["cast"], [view], {"dtype": view.dtype}, out), [view], out)

    def _move(self, node: Node, view: View, move: Move) -> View:
        if strided := moved(replace(view, constant=False), move):
            return strided
        if not view.blocked:
            return self._move(node, self._copy(node, view), move)
        out = self._new_buffer(View.dense(shape_after(view.shape, (move,)), view.dtype, blocked=True))
        plan = plan_for(OPERATORS["channels"], [view], {"channels": move[1][1]}, out)
        return self._call(node, plan, [view], out)

    def _add_moves(self, node: Node) -> None:
        for value, move in zip(node.outputs, moves_of(node), strict=True):
            if self._consumers[value]:
                self._define(value, self._move(node, self._view(node.operands[0]), move))

    def _spent_input(self, node: Node, plan: Plan, inputs: list[View | None]) -> View | None:
        """An input that nothing reads later, which the result can overwrite while it is in the cache."""
        for position, view in enumerate(inputs):
            if view and plan.may_overwrite(position) and view == node.output.view.placed(view.buffer):
                buffer = self.buffers[view.buffer]
                if buffer.uses_left == 1 and not (buffer.is_input or buffer.constant):
                    return view
        return None

    def _add_operator(self, node: Node, operator: Operator) -> None:
        inputs = [self._view(value) if value else None for value in node.inputs]
        for position, moves in node.moves_in.items():
            for move in moves:
                inputs[position] = self._move(node, inputs[position], move)  # type: ignore[arg-type]
        written = undone(node.output.view, node) if node.moves_out else node.output.view
        assert written is not None
        plan = plan_for(operator, inputs, node.options, written)
        spent = not node.moves_out and self._spent_input(node, plan, inputs)
        self._define(node.output, out := spent or self._new_buffer(node.output.view))
        self._call(node, plan, inputs, written.placed(out.buffer))


def undone(out: View, node: Node) -> View | None:
    """Where a node must write for `out` to hold its result after its moves, if strides can say that."""
    assert node.computed_shape is not None
    view: View | None = out
    for count, (name, to) in reversed(list(enumerate(node.moves_out))):
        inverse = (
            tuple(map(to.index, range(len(to))))
            if name == "transpose"
            else shape_after(node.computed_shape, node.moves_out[:count])
        )
        view = view and moved(view, (name, inverse))
    return view
