"""A model's nodes as one list, with each call of a local function replaced by its body.

The onnx package's inliner drops default attributes, skips functions of another opset, and has no limit.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto

from numba_kernels.onnx.ports import Port, read_port
from shapes.lazy import lazy

_DEEPEST_CALL = 100
_MOST_INLINED = 2**19
"""Nodes, and the names that they use and define: about 130,000 nodes."""


@dataclass(frozen=True)
class FlatGraph:
    """A branch, or the body of a loop."""

    inputs: tuple[Port, ...]
    nodes: tuple["FlatNode", ...]
    outputs: tuple[Port, ...]

    @lazy
    def captured(self) -> tuple[str, ...]:
        """The names that it takes from the graphs around it."""
        used = (*(name for node in self.nodes for name in node.uses), *(port.name for port in self.outputs))
        own = {
            "",
            *(port.name for port in self.inputs),
            *(name for node in self.nodes for name in node.outputs),
        }
        return tuple(dict.fromkeys(name for name in used if name not in own))


@dataclass(frozen=True)
class FlatNode:
    name: str
    """Such as "node 'conv1'", or "node 3 in function 'Block'"."""
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, AttributeProto]
    domain: str = ""
    overload: str = ""
    opset: int = 1
    """The version of the default domain in the model or function that holds the node."""
    graphs: Mapping[str, FlatGraph] = field(default_factory=dict)
    """The attributes that are graphs."""

    @property
    def uses(self) -> tuple[str, ...]:
        return *self.inputs, *(name for graph in self.graphs.values() for name in graph.captured)

    @property
    def label(self) -> str:
        return f"{self.op_type} {self.name}"

    @property
    def callee(self) -> tuple[str, str, str]:
        return self.domain, self.op_type, self.overload


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opset(owner: onnx.ModelProto | FunctionProto, default: int) -> int:
    return max((entry.version for entry in owner.opset_import if not _domain(entry.domain)), default=default)


def _read_nodes(nodes: Iterable[NodeProto], opset: int, place: str) -> Iterator[FlatNode]:
    for number, node in enumerate(nodes):
        name, attributes = f"node {node.name or number!r}{place}", {a.name: a for a in node.attribute}
        if len(attributes) < len(node.attribute):
            raise ValueError(f"load_onnx: {node.op_type} {name} has two attributes of one name.")
        yield FlatNode(
            name,
            node.op_type,
            inputs=tuple(node.input),
            outputs=tuple(node.output),
            attributes={own: a for own, a in attributes.items() if not a.HasField("g")},
            domain=_domain(node.domain),
            overload=node.overload,
            opset=opset,
            graphs={
                own: _read_graph(a.g, opset, f" in {name}")
                for own, a in attributes.items()
                if a.HasField("g")
            },
        )


def _read_graph(graph: onnx.GraphProto, opset: int, place: str) -> FlatGraph:
    inputs, outputs = (tuple(map(read_port, ports)) for ports in (graph.input, graph.output))
    return FlatGraph(inputs, tuple(_read_nodes(graph.node, opset, place)), outputs)


def _with_inner(nodes: Iterable[FlatNode]) -> Iterator[FlatNode]:
    for node in nodes:
        yield node
        for graph in node.graphs.values():
            yield from _with_inner(graph.nodes)


class _Inliner:
    def __init__(self, functions: Iterable[FunctionProto], opset: int) -> None:
        self._functions: dict[tuple[str, str, str], tuple[FunctionProto, list[FlatNode]]] = {}
        for function in functions:
            key = _domain(function.domain), function.name, function.overload
            if key in self._functions:
                raise ValueError(f"load_onnx: the function {function.name!r} is defined twice.")
            body = _read_nodes(function.node, _opset(function, opset), f" in function {function.name!r}")
            self._functions[key] = function, list(body)
        self._sizes: dict[tuple[str, str, str], int] = {}
        self._calls = count()

    def added_size(self, call: FlatNode, callers: tuple[tuple[str, str, str], ...] = ()) -> int:
        """What inlining this node would make, found without making it."""
        if call.callee not in self._functions:
            return 0
        if call.callee in callers:
            raise ValueError(f"load_onnx: {call.label} is a recursive call.")
        if len(callers) >= _DEEPEST_CALL:
            raise ValueError(f"load_onnx: {call.label} is nested in over {_DEEPEST_CALL} calls.")
        if call.callee not in self._sizes:
            self._sizes[call.callee] = sum(
                1 + len(node.inputs) + len(node.outputs) + self.added_size(node, (*callers, call.callee))
                for node in _with_inner(self._functions[call.callee][1])
            )
        return self._sizes[call.callee]

    def inlined(self, nodes: Sequence[FlatNode]) -> Iterator[FlatNode]:
        pending = list(nodes)[::-1]
        while pending:
            if (node := pending.pop()).callee in self._functions:
                pending += reversed(self._body_for(node))
            else:
                graphs = {
                    name: replace(own, nodes=tuple(self.inlined(own.nodes)))
                    for name, own in node.graphs.items()
                }
                yield replace(node, graphs=graphs) if graphs else node

    def _body_for(self, call: FlatNode) -> list[FlatNode]:
        """The function's nodes, with this call's names and attributes."""
        function, body = self._functions[call.callee]
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise ValueError(
                f"load_onnx: {call.label} has {len(call.inputs)} inputs and {len(call.outputs)} outputs, "
                f"but the function has {len(function.input)} and {len(function.output)}."
            )
        if len(set(function.input)) < len(function.input):
            raise ValueError(f"load_onnx: the function {function.name!r} has two inputs of one name.")
        outer = dict.fromkeys(["", *function.input], "") | dict(
            zip(function.input, call.inputs, strict=False)
        )
        scope = f" (in call {next(self._calls)}, of {function.name})"
        given = {default.name: default for default in function.attribute_proto} | dict(call.attributes)
        copies = []
        for formal, actual in zip(function.output, call.outputs, strict=False):
            if actual and formal in outer:
                # An input that is returned, or a value that is returned twice.
                copies.append(
                    FlatNode(call.name, "Identity", inputs=(outer[formal],), outputs=(actual,), attributes={})
                )
            elif actual:
                outer[formal] = actual

        def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(outer.get(name, f"{name}{scope}") for name in names)

        def resolved(attributes: Mapping[str, AttributeProto]) -> dict[str, AttributeProto]:
            """A reference to an attribute with neither a value nor a default leaves the attribute out."""
            found = {n: given.get(a.ref_attr_name) if a.ref_attr_name else a for n, a in attributes.items()}
            return {name: attribute for name, attribute in found.items() if attribute is not None}

        def ports(own: tuple[Port, ...]) -> tuple[Port, ...]:
            return tuple(port._replace(name=renamed((port.name,))[0]) for port in own)

        def placed(node: FlatNode) -> FlatNode:
            graphs = {
                name: FlatGraph(ports(own.inputs), tuple(map(placed, own.nodes)), ports(own.outputs))
                for name, own in node.graphs.items()
            }
            inputs, outputs = renamed(node.inputs), renamed(node.outputs)
            return replace(
                node, inputs=inputs, outputs=outputs, attributes=resolved(node.attributes), graphs=graphs
            )

        return [*map(placed, body), *copies]


def called(function: FunctionProto, call: FlatNode) -> list[FlatNode]:
    """The nodes of one call of a function that is not the model's."""
    return _Inliner([function], call.opset)._body_for(
        replace(call, op_type=function.name, domain=_domain(function.domain))
    )


def flat_nodes(model: onnx.ModelProto) -> list[FlatNode]:
    opset = _opset(model, 0)
    nodes, inliner, size = list(_read_nodes(model.graph.node, opset, "")), _Inliner(model.functions, opset), 0
    for node in _with_inner(nodes):
        if (size := size + inliner.added_size(node)) > _MOST_INLINED:
            raise ValueError(
                f"load_onnx: with {node.label}, the local functions expand to over {_MOST_INLINED} nodes, "
                "inputs and outputs."
            )
    return list(inliner.inlined(nodes))
