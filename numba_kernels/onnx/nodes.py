"""Binds each node of a model to its converter, and lists all that cannot be bound."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf
from typing import Any, Literal, get_args, get_origin

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from numba_kernels.onnx import converters  # noqa: F401  They register themselves.
from numba_kernels.onnx.bound import Body, BoundNode
from numba_kernels.onnx.expansion import expander_for
from numba_kernels.onnx.inlining import FlatGraph, FlatNode, flat_nodes
from numba_kernels.onnx.ordering import in_running_order
from numba_kernels.onnx.ports import Port, read_port
from numba_kernels.onnx.registry import SUPPLIED, Converter, converter_for
from numba_kernels.onnx.schemas import OLDEST_OPSET, check_attribute, unchanged_until_oldest
from numba_kernels.onnx.sizes import is_shape_arithmetic
from numba_kernels.onnx.tensors import is_element_type, read_tensor, type_name
from numba_kernels.onnx.values import ELEMENT_TYPES

_MOST_NAMES = 5
_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")


def _trimmed(names: Any) -> tuple[str, ...]:
    """Optional inputs and outputs may be empty strings."""
    names = list(names)
    while names and not names[-1]:
        names.pop()
    return tuple(names)


class _NodeBinder:
    """Without `attribute_arrays`, the tensors in attributes hold their own data."""

    def __init__(
        self, arrays: Mapping[str, np.ndarray], attribute_arrays: Mapping[str, np.ndarray] | None
    ) -> None:
        self._lacking: defaultdict[str, list[str]] = defaultdict(list)
        self._constants, self._attribute_arrays, self._ranks = (
            dict(arrays),
            attribute_arrays,
            dict[str, int](),
        )

    def refuse_what_is_lacking(self) -> None:
        if self._lacking:
            raise NotImplementedError(
                "\n  ".join(["load_onnx: the model needs what we lack:", *self._report()])
            )

    def _report(self) -> list[str]:
        return [
            f"{what}: {', '.join(names[:_MOST_NAMES])}"
            + f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
            for what, names in self._lacking.items()
        ]

    def _attribute_value(self, op_type: str, name: str, attribute: AttributeProto) -> Any:
        """A tensor of an unsupported type stays a proto."""
        check_attribute(op_type, name, attribute)
        value = helper.get_attribute_value(attribute)
        if name in _TYPE_ATTRIBUTES and not is_element_type(value):
            raise ValueError(f"{value} is not an element type")
        if isinstance(value, TensorProto):
            array = (
                read_tensor(value, None)
                if self._attribute_arrays is None
                else self._attribute_arrays.get(value.name)
            )
            return value if array is None else array
        if attribute.type == AttributeProto.STRINGS:
            return [own.decode(errors="replace") for own in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _attribute_problems(self, converter: Converter, attributes: dict[str, Any]) -> list[str]:
        problems = []
        for name, value in attributes.items():
            parameter = converter.signature.parameters.get(name)
            if parameter is None or parameter.kind is not parameter.KEYWORD_ONLY or name in SUPPLIED:
                problems.append(f"attribute {name}")
            elif get_origin(parameter.annotation) is Literal and value not in get_args(parameter.annotation):
                problems.append(f"{name}={value!r}")
            elif (name in _TYPE_ATTRIBUTES and value not in ELEMENT_TYPES) or (
                name == "output_dtype" and value not in (0, *ELEMENT_TYPES)
            ):
                problems.append(f"type {type_name(value)}")
            elif isinstance(value, TensorProto):
                problems.append(f"type {type_name(value.data_type)}")
        return problems

    def _problems(self, node: BoundNode) -> list[str]:
        """What is valid in the node, but unsupported."""
        converter, inputs = node.converter, node.inputs
        problems = self._attribute_problems(converter, node.attributes)
        if node.opset < OLDEST_OPSET and not unchanged_until_oldest(node.op_type, node.opset):
            problems.append(f"opset {node.opset} (the oldest is {OLDEST_OPSET})")
        if len(node.outputs) > converter.most_outputs:
            problems.append(f"{len(node.outputs)} outputs")
        if "auto_pad" in converter.signature.parameters:
            ranks = [self._ranks.get(name, 0) for name in (*inputs, "", "")[:2]]
            axes = len(node.attributes.get("kernel_shape", ())) or ranks[1] - 2
            axes = axes if axes > 0 else ranks[0] - 2
            problems += [f"{axes} spatial axes"] * (axes > 3)
        if converter.refuses and (refusal := converter.refuses(*map(self._constants.get, inputs))):
            problems.append(refusal)
        return problems

    def _bind(self, flat: FlatNode) -> BoundNode | None:
        op_type = f"{flat.domain}{'.' * bool(flat.domain)}{flat.op_type}"
        converter = converter_for(op_type, flat.opset)
        if converter is None and (converter := expander_for(flat, _function_body)):
            flat = replace(flat, attributes={})
        if converter is None:
            self._lacking[f"operator {op_type}"].append(flat.name)
            return None
        # Where any number of outputs may be given, an unnamed one still takes its share.
        outputs = flat.outputs if converter.most_outputs == inf else _trimmed(flat.outputs)
        inputs, bodies = _trimmed(flat.inputs), {name: self.body_of(own) for name, own in flat.graphs.items()}
        try:
            attributes = {n: self._attribute_value(op_type, n, a) for n, a in flat.attributes.items()}
            node = BoundNode(
                flat.label,
                op_type,
                flat.opset,
                converter,
                inputs,
                outputs,
                attributes,
                bodies,
                flat.uses,
                state={},
            )
            if not (problems := self._problems(node)):
                converter.signature.bind(*inputs, **attributes, **bodies, **dict.fromkeys(converter.supplied))
        except (TypeError, ValueError) as error:
            raise ValueError(f"load_onnx: {flat.label} is malformed: {error}.") from None
        if flat.op_type == "Constant" and outputs and isinstance(attributes.get("value"), np.ndarray):
            self._constants[outputs[0]] = attributes["value"]
        for problem in problems:
            self._lacking[f"{flat.op_type} with {problem}"].append(flat.name)
        return node

    def _bind_all(self, nodes: Iterable[FlatNode]) -> list[BoundNode]:
        return [node for node in map(self._bind, nodes) if node and node.outputs]

    def body_of(self, graph: FlatGraph) -> Body:
        given = {*graph.captured, *(port.name for port in graph.inputs)}
        nodes = in_running_order(graph.nodes, given, (port.name for port in graph.outputs if port.name))
        return Body(graph.inputs, self._bind_all(nodes), graph.outputs, graph.captured)


def _function_body(graph: FlatGraph) -> Body:
    body = (binder := _NodeBinder({}, None)).body_of(graph)
    binder.refuse_what_is_lacking()
    return body


class Binder(_NodeBinder):
    """`inputs` must be fed. `defaults` are the inputs that are also initializers, and so may be."""

    def __init__(
        self, structure: bytes, arrays: Mapping[str, np.ndarray], attribute_arrays: Mapping[str, np.ndarray]
    ) -> None:
        model = onnx.load_model_from_string(structure)
        graph = model.graph
        super().__init__(arrays, attribute_arrays)
        listed, self.outputs = ([self._port(v) for v in values] for values in (graph.input, graph.output))
        if repeated := [name for name, uses in Counter(port.name for port in listed).items() if uses > 1]:
            raise ValueError(f"load_onnx: the inputs {repeated} are defined twice.")
        self.inputs = [port for port in listed if port.name not in arrays]
        self.defaults = [port for port in listed if port.name in arrays]
        self._ranks.update((port.name, len(port.shape)) for port in self.inputs if port.shape is not None)
        self._ranks.update((name, array.ndim) for name, array in arrays.items())
        given = {*arrays, *(port.name for port in listed)}
        if "" in given:
            raise ValueError("load_onnx: an input or initializer has no name.")
        unread = [(f"type {type_name(tensor.data_type)}", tensor.name) for tensor in graph.initializer]
        unread += [("a sparse initializer", sparse.values.name) for sparse in graph.sparse_initializer]
        for what, name in unread:
            self._lacking[what].append(repr(name))
            given.add(name)
        ordered = in_running_order(flat_nodes(model), given, (port.name for port in self.outputs))
        self.nodes = self._bind_all(ordered)
        self.refuse_what_is_lacking()

    def _port(self, value: onnx.ValueInfoProto) -> Port:
        code, kind = value.type.tensor_type.elem_type, value.type.WhichOneof("value")
        if kind not in ("tensor_type", None):
            self._lacking[f"a value of {kind}"].append(repr(value.name))
        elif code and not is_element_type(code):
            raise ValueError(f"load_onnx: {value.name!r} has type {code}, which is not an element type.")
        elif code and code not in ELEMENT_TYPES:
            self._lacking[f"type {type_name(code)}"].append(repr(value.name))
        return read_port(value)


def deciding_shapes(nodes: list[BoundNode]) -> set[str]:
    """The values that some shape follows from, by shape arithmetic."""
    fixed: set[str] = set()
    for node in reversed(nodes):
        positions = set(node.converter.fixed)
        if fixed.intersection(node.outputs) and is_shape_arithmetic(node.op_type):
            positions.update(range(len(node.inputs)))
        fixed.update(name for i, name in enumerate(node.inputs) if i in positions and name)
    return fixed
