"""Turns a graph into a list of planned calls on buffers. Moves become strides, and run nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from numba_kernels.graph.ir import Graph, Move, Node, Value
from numba_kernels.graph.planning import moved, moves_of, plan_of, request_for, shape_after
from numba_kernels.ops.dispatch import OPERATORS, Operator
from numba_kernels.ops.targets import current_target
from numba_kernels.ops.weights import Weights
from shapes.plan import Plan
from shapes.symbolic.frozen import Frozen
from shapes.symbolic.size import present
from shapes.target import Target
from shapes.view import View


@dataclass(frozen=True)
class Call:
    """The `buffer` of each view is its place in the schedule's `buffers`."""

    node: Node | None
    operator: Operator
    request: Frozen
    inputs: tuple[View | None, ...]
    out: View
    target: Target
    overwrites: int | None = None
    """The position of the input whose place the result takes."""

    @property
    def plan(self) -> Plan:
        """For the sizes that the graph was traced at."""
        sizes = tuple(map(present, self.request.sizes))
        return plan_of(self.operator, self.request.data, sizes, self.target)


def _call_of(
    node: Node | None, operator: Operator, inputs: list[View | None], options: Mapping[str, Any], out: View
) -> Call:
    return Call(node, operator, request_for(inputs, options, out), tuple(inputs), out, current_target())


@dataclass
class Buffer:
    """Unless it is an input, a constant or a result, it lives from call `first` to call `last`."""

    view: View
    first: int
    last: int
    constant: Weights | None = None
    is_input: bool = False
    is_updated: bool = False
    """An input that the graph may write to."""
    uses_left: int = 0


class Schedule:
    def __init__(self, graph: Graph) -> None:
        self.calls: list[Call] = []
        self.buffers: list[Buffer] = []
        self._consumers = graph.consumers()
        self._views: dict[Value, View] = {}
        for position, value in enumerate(graph.inputs):
            view = value.view.restrided(value.shape, value.strides) if value.strides else value.view
            self._define(value, self._new_buffer(view, is_input=True, is_updated=position in graph.updated))
        count = len(graph.outputs) - len(graph.updated)
        updates = list(zip(graph.updated, graph.outputs[count:], strict=True))
        self._homes = {value: self.buffers[position] for position, value in updates}
        """The input that each of these values must end up in."""
        for node in reversed(graph.nodes):
            if node.op == "assign" and node.output in self._homes:
                self._homes.setdefault(node.operands[0], self._homes[node.output])
        for node in graph.nodes:
            if node.op == "assign":
                self._add_assignment(node)
            elif node.operator:
                self._add_operator(node, node.operator)
            else:
                self._add_moves(node)
            for value in node.operands:
                self.buffers[self._view(value).buffer].uses_left -= 1
        self.results: list[View] = []
        """Each fills a buffer of its own."""
        for value in graph.outputs[:count]:
            view = self._view(value)
            self.results.append(view if self._can_be_result(view) else self._copy(None, view))
        self._write_back([(self._view(value), self.buffers[position].view) for position, value in updates])

    def _write_back(self, pairs: list[tuple[View, View]]) -> None:
        """What lies in one updated input and belongs in another is first taken out."""
        pending = [
            (self._copy(None, view) if self.buffers[view.buffer].is_updated else view, home)
            for view, home in pairs
            if view != home
        ]
        for view, home in pending:
            self._copy(None, view, home)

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

    def _call(self, call: Call) -> View:
        for view in (*call.inputs, call.out):
            if view:
                self.buffers[view.buffer].last = len(self.calls)
        self.calls.append(call)
        return call.out

    def _copy(self, node: Node | None, view: View, out: View | None = None) -> View:
        out = out or self._new_buffer(View.dense(view.shape, view.dtype, blocked=view.blocked))
        return self._call(_call_of(node, OPERATORS["cast"], [view], {"dtype": view.dtype}, out))

    def _move(self, node: Node, view: View, move: Move) -> View:
        if strided := moved(replace(view, constant=False), move):
            return strided
        if not view.blocked:
            return self._move(node, self._copy(node, view), move)
        out = self._new_buffer(View.dense(shape_after(view.shape, (move,)), view.dtype, blocked=True))
        return self._call(_call_of(node, OPERATORS["channels"], [view], {"channels": move[1][1]}, out))

    def _add_moves(self, node: Node) -> None:
        for value, move in zip(node.outputs, moves_of(node), strict=True):
            if self._consumers[value]:
                self._define(value, self._move(node, self._view(node.operands[0]), move))

    def _is_spent(self, node: Node, buffer: Buffer) -> bool:
        """Whether it may be written to, and nothing reads it after this node."""
        own = sum(self._view(value).buffer == buffer.view.buffer for value in node.operands)
        return buffer.uses_left == own and not buffer.constant and buffer.is_input <= buffer.is_updated

    def _place_to_reuse(self, node: Node, call: Call) -> tuple[View, int | None] | None:
        """The argument that the result updates, or else an input that it can overwrite while in the cache.

        With it comes the position of the input that lies there, if one does.
        """
        spent = (self.buffers[view.buffer] for view in call.inputs if view and not node.moves_out)
        for buffer in filter(
            None, (self._homes.get(node.output), *(own for own in spent if not own.is_input))
        ):
            place = node.output.view.placed(buffer.view.buffer)
            if buffer.is_input and buffer.view != place:
                continue
            there = [i for i, view in enumerate(call.inputs) if view and view.buffer == place.buffer]
            if len(there) > 1 or (there and node.moves_out) or not self._is_spent(node, buffer):
                continue
            if not there and buffer.is_updated:
                return place, None
            if call.plan.may_overwrite(there[0]) and call.inputs[there[0]] == place:
                return place, there[0]
        return None

    def _add_operator(self, node: Node, operator: Operator) -> None:
        inputs = [self._view(value) if value else None for value in node.inputs]
        for position, moves in node.moves_in.items():
            for move in moves:
                inputs[position] = self._move(node, inputs[position], move)  # type: ignore[arg-type]
        written = undone(node.output.view, node) if node.moves_out else node.output.view
        assert written is not None
        call = _call_of(node, operator, inputs, node.options, written)
        out, spent = self._place_to_reuse(node, call) or (self._new_buffer(node.output.view), None)
        self._define(node.output, out)
        self._call(replace(call, out=written.placed(out.buffer), overwrites=spent))

    def _add_assignment(self, node: Node) -> None:
        """In place, if the old value is not needed again."""
        base, *sources = map(self._view, node.operands)
        buffer = self.buffers[base.buffer]
        is_dense = base == node.output.view.placed(base.buffer)
        if not (is_dense and self._is_spent(node, buffer) and (not buffer.is_input or base == buffer.view)):
            base = self._copy(node, base)
        self._define(node.output, part := base)
        for move in node.options["to"]:
            part = self._move(node, part, move)
        options = {"expression": node.options["expression"], "shape": part.shape, "dtype": part.dtype}
        inputs: list[View | None] = [*sources]
        if all(view == part for view in sources if view.buffer == part.buffer):
            self._call(_call_of(node, OPERATORS["map"], inputs, options, part))
        else:
            apart = self._new_buffer(View.dense(part.shape, part.dtype))
            self._copy(node, self._call(_call_of(node, OPERATORS["map"], inputs, options, apart)), part)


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
