"""Binds each node of a model to its converter, and lists all that cannot be bound."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args, get_origin

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from numba_kernels.onnx import converters  # noqa: F401  They register themselves.
from numba_kernels.onnx.registry import Converter, converter_for
from numba_kernels.onnx.values import ELEMENT_TYPES
from numba_kernels.ops.intake import TYPE_NAMES

OLDEST_OPSET = 9
_DEFAULT_DOMAINS = ("", "ai.onnx")
_MOST_NAMES = 5


class Port(NamedTuple):
    """An input or output. An axis is a size, a symbol's name or None. A shape of open rank is None."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: np.dtype | None


@dataclass(frozen=True)
class BoundNode:
    label: str
    converter: Converter
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


def _trimmed(names: Any) -> tuple[str, ...]:
    """Optional inputs and outputs may be empty strings."""
    names = list(names)
    while names and not names[-1]:
        names.pop()
    return tuple(names)


def _attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _type_name(code: int) -> str:
    return TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else str(code)


def _unchanged_until_oldest(op_type: str, opset: int) -> bool:
    """An older file is as good, if the operator meant the same then."""
    return (
        onnx.defs.has(op_type, OLDEST_OPSET)
        and onnx.defs.get_schema(op_type, OLDEST_OPSET).since_version <= opset
    )


class Binder:
    def __init__(self, model: onnx.ModelProto, arrays: dict[str, np.ndarray]) -> None:
        self._lacking: defaultdict[str, list[str]] = defaultdict(list)
        self._opset = max((o.version for o in model.opset_import if o.domain in _DEFAULT_DOMAINS), default=0)
        graph = model.graph
        self.inputs, self.outputs = (
            [self._port(value) for value in ports] for ports in (graph.input, graph.output)
        )
        self._ranks = {port.name: len(port.shape) for port in self.inputs if port.shape is not None}
        self._constants = dict(arrays)
        for name, array in arrays.items():
            self._ranks[name] = array.ndim
            if array.dtype not in TYPE_NAMES:
                self._lacking[f"type {array.dtype}"].append(repr(name))
        for sparse in graph.sparse_initializer:
            self._lacking["a sparse initializer"].append(repr(sparse.values.name))
        bound = [self._bind(node, number) for number, node in enumerate(graph.node)]
        if self._lacking:
            raise NotImplementedError(
                "\n  ".join(["load_onnx: the model needs what we lack:", *self._report()])
            )
        self.nodes = [node for node in bound if node]
        self._check_order({"", *arrays, *(port.name for port in self.inputs)})

    def _report(self) -> list[str]:
        return [
            f"{what}: {', '.join(names[:_MOST_NAMES])}"
            + f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
            for what, names in self._lacking.items()
        ]

    def _check_order(self, defined: set[str]) -> None:
        uses = [(node.label, node.inputs, node.outputs) for node in self.nodes]
        for label, inputs, outputs in [
            *uses,
            ("the model's output", [port.name for port in self.outputs], ()),
        ]:
            if missing := set(inputs) - defined:
                raise ValueError(
                    f"load_onnx: {label} uses {sorted(missing)}, which nothing before it defines."
                )
            defined.update(outputs)

    def _port(self, value: onnx.ValueInfoProto) -> Port:
        tensor, kind = value.type.tensor_type, value.type.WhichOneof("value")
        if kind not in ("tensor_type", None):
            self._lacking[f"a value of {kind}"].append(repr(value.name))
        elif tensor.elem_type and tensor.elem_type not in ELEMENT_TYPES:
            self._lacking[f"type {_type_name(tensor.elem_type)}"].append(repr(value.name))
        sizes = (
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
            for d in tensor.shape.dim
        )
        return Port(
            value.name,
            tuple(sizes) if tensor.HasField("shape") else None,
            ELEMENT_TYPES.get(tensor.elem_type),
        )

    def _attribute_problems(self, converter: Converter, attributes: dict[str, Any]) -> list[str]:
        problems = []
        for name, value in attributes.items():
            parameter = converter.signature.parameters.get(name)
            if parameter is None or parameter.kind is not parameter.KEYWORD_ONLY or name == "outputs":
                problems.append(f"attribute {name}")
            elif get_origin(parameter.annotation) is Literal and value not in get_args(parameter.annotation):
                problems.append(f"{name}={value!r}")
            elif name == "to" and value not in ELEMENT_TYPES:
                problems.append(f"type {_type_name(value)}")
            elif isinstance(value, np.ndarray) and value.dtype not in TYPE_NAMES:
                problems.append(f"type {value.dtype}")
        return problems

    def _bind(self, node: onnx.NodeProto, number: int) -> BoundNode | None:
        name = f"node {node.name!r}" if node.name else f"node {number}"
        converter = converter_for(node.op_type, self._opset) if node.domain in _DEFAULT_DOMAINS else None
        if converter is None:
            self._lacking[f"operator {node.domain}{'.' * bool(node.domain)}{node.op_type}"].append(name)
            return None
        inputs, outputs = _trimmed(node.input), _trimmed(node.output)
        attributes = {attribute.name: _attribute_value(attribute) for attribute in node.attribute}
        problems = self._attribute_problems(converter, attributes)
        if self._opset < OLDEST_OPSET and not _unchanged_until_oldest(node.op_type, self._opset):
            problems.append(f"opset {self._opset} (the oldest is {OLDEST_OPSET})")
        if len(outputs) > converter.most_outputs:
            problems.append(f"{len(outputs)} outputs")
        if "kernel_shape" in converter.signature.parameters:
            axes = len(attributes.get("kernel_shape", ())) or self._ranks.get("".join(inputs[1:2]), 0) - 2
            axes = axes if axes > 0 else self._ranks.get("".join(inputs[:1]), 0) - 2
            problems += [f"{axes} spatial axes"] * (axes > 2)
        if converter.refuses and (refusal := converter.refuses(*map(self._constants.get, inputs))):
            problems.append(refusal)
        if node.op_type == "Constant" and outputs and "value" in attributes:
            self._constants[outputs[0]] = attributes["value"]
        for problem in problems:
            self._lacking[f"{node.op_type} with {problem}"].append(name)
        if "outputs" in converter.signature.parameters:
            attributes["outputs"] = len(outputs)
        try:
            problems or converter.signature.bind(*inputs, **attributes)
        except TypeError as error:
            raise ValueError(f"load_onnx: {node.op_type} {name} is malformed: {error}.") from None
        return BoundNode(f"{node.op_type} {name}", converter, inputs, outputs, attributes)


def fixed_values(nodes: list[BoundNode]) -> set[str]:
    """The values that some shape depends on."""
    fixed: set[str] = set()
    for node in reversed(nodes):
        positions = set(node.converter.fixed)
        if fixed.intersection(node.outputs):
            reads = node.converter.reads
            positions.update(range(len(node.inputs)) if reads is None else reads)
        fixed.update(name for i, name in enumerate(node.inputs) if i in positions and name)
    return fixed
