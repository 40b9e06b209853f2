"""Converts any standard operator whose schema has a function, by running that function's body."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from onnx import FunctionProto, TypeProto, defs, helper

from numba_kernels.onnx.bound import Body
from numba_kernels.onnx.conversion import run_body
from numba_kernels.onnx.declared import Types, body_types
from numba_kernels.onnx.inlining import FlatGraph, FlatNode, called
from numba_kernels.onnx.ports import Port
from numba_kernels.onnx.registry import Converter
from numba_kernels.onnx.values import ELEMENT_TYPES, Tensor
from shapes.symbolic.size import varies

_CODES = {dtype: code for code, dtype in ELEMENT_TYPES.items()}
_Form = tuple[np.dtype, tuple[int | None, ...] | None] | None
"""An input's type, and the sizes that never change, if it is given."""


def function_versions(schema: Any) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


class _Expansion:
    def __init__(self, node: FlatNode, schema: Any, bind: Callable[[FlatGraph], Body]) -> None:
        inputs, outputs = (
            tuple(name and f"{side} {i}" for i, name in enumerate(names))
            for side, names in (("input", node.inputs), ("output", node.outputs))
        )
        self._node, self._schema, self._bind = replace(node, inputs=inputs, outputs=outputs), schema, bind
        self._bodies: dict[Hashable, tuple[Body, Types]] = {}

    def _function(self, forms: Sequence[_Form]) -> FunctionProto:
        node, schema = self._node, self._schema
        version = max(
            (own for own in function_versions(schema) if own <= node.opset),
            default=min(function_versions(schema)),
        )
        if version in schema.function_opset_versions:
            return FunctionProto.FromString(schema.get_function_with_opset_version(version))
        call = helper.make_node(node.op_type, node.inputs, node.outputs)
        call.attribute.extend(node.attributes.values())
        for attribute, name in zip(call.attribute, node.attributes, strict=True):
            attribute.name = name
        types = (
            TypeProto() if own is None else helper.make_tensor_type_proto(_CODES[own[0]], own[1])
            for own in forms
        )
        data = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), [own.SerializeToString() for own in types]
        )
        return FunctionProto.FromString(data)

    def _body(self, forms: tuple[_Form, ...]) -> tuple[Body, Types]:
        if forms not in self._bodies:
            node, function = (
                self._node,
                self._function((*forms, *[None] * (len(self._node.inputs) - len(forms)))),
            )
            if not function.node:
                raise ValueError("ONNX has no formula for it with these attributes and inputs.")
            function.attribute_proto.extend(
                own.default_value for own in self._schema.attributes.values() if own.default_value.name
            )
            inputs, outputs = (
                tuple(Port(name, None, None) for name in own)
                for own in (node.inputs[: len(forms)], node.outputs)
            )
            call = replace(
                node, inputs=node.inputs[: len(function.input)], outputs=node.outputs[: len(function.output)]
            )
            body = self._bind(FlatGraph(inputs, tuple(called(function, call)), outputs))
            self._bodies[forms] = body, body_types(body, {}, [own and own[0] for own in forms])
        return self._bodies[forms]

    def result_types(self, input_types: Sequence[np.dtype | None]) -> list[np.dtype | None]:
        """It also refuses, at load, a body that we cannot run. Some are made only once ranks are known."""
        with suppress(ValueError):
            body, types = self._body(tuple(None if own is None else (own, None) for own in input_types))
            return [types[port.name] for port in body.outputs]
        return []

    def __call__(self, *inputs: Tensor, input_types: list[np.dtype]) -> list[Tensor]:
        forms = (
            None if x is None else (dtype, tuple(None if varies(size) else int(size) for size in x.shape))
            for x, dtype in zip(inputs, input_types, strict=True)
        )
        body, types = self._body(tuple(forms))
        return run_body(body, types, {port.name: x for port, x in zip(body.inputs, inputs, strict=True)})


def expander_for(node: FlatNode, bind: Callable[[FlatGraph], Body]) -> Converter | None:
    if node.domain or node.graphs or not defs.has(node.op_type):
        return None
    # An older version of an operator may lack the function that a later one with the same attributes has.
    schemas: list[Any] = [
        defs.get_schema(node.op_type, own)
        for own in range(node.opset, defs.onnx_opset_version() + 1)
        if defs.has(node.op_type, own)
    ]
    schema = next((own for own in schemas if function_versions(own)), None)
    if not schema or node.attributes.keys() - schema.attributes.keys():
        return None
    expansion = _Expansion(node, schema, bind)
    return Converter(
        expansion,
        1,
        inf,
        fixed=(),
        reads=(),
        refuses=None,
        result_type=None,
        result_types=expansion.result_types,
    )
