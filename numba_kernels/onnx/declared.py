"""The type that the file gives each value. It is not always the type that the value is computed in."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from numba_kernels.onnx.bound import Body, BoundNode
from numba_kernels.onnx.ports import Port
from numba_kernels.onnx.schemas import TYPE_STRINGS, OperandType, result_types

Types = dict[str, np.dtype | None]
"""None for what follows from an input of no declared type."""


def declared_types(
    nodes: Sequence[BoundNode], given: Mapping[str, np.dtype | None], outputs: Sequence[Port]
) -> Types:
    """A ValueError if a node's operands, or the model's outputs, have types that they may not."""
    types = dict(given)

    def operand_type(name: str) -> OperandType:
        return name and (None if (dtype := types[name]) is None else TYPE_STRINGS[dtype])

    for node in nodes:
        try:
            operands = tuple(map(operand_type, node.inputs))
            results = result_types(node.op_type, node.opset, operands, len(node.outputs))
            converter, (first, *_) = node.converter, (*map(types.get, node.inputs), None)
            if converter.result_type:
                chosen = converter.result_type(**node.attributes)
                results = (first if chosen is None else chosen,)
            if converter.result_types:
                bodies = {name: partial(_output_types, own, types) for name, own in node.bodies.items()}
                named = {name: own for name, own in node.attributes.items() if name == "output_dtype"}
                stated = converter.result_types(list(map(types.get, node.inputs)), **bodies, **named)
                padded = [*stated, *[None] * len(results)]
                results = tuple(known if known is not None else padded[i] for i, known in enumerate(results))
        except ValueError as error:
            raise ValueError(f"load_onnx: {node.label} is malformed: {error}.") from None
        types.update(zip(node.outputs, results, strict=True))
    for port in outputs:
        if port.dtype is not None and (found := types[port.name]) is not None and found != port.dtype:
            raise ValueError(f"load_onnx: output {port.name!r} is declared as {port.dtype}, but is {found}.")
        if types[port.name] is None:
            types[port.name] = port.dtype
    return types


def body_types(body: Body, around: Mapping[str, np.dtype | None], given: Sequence[np.dtype | None]) -> Types:
    if len(given) != len(body.inputs):
        raise ValueError(f"its graph takes {len(body.inputs)} inputs, but is given {len(given)}")
    types = {name: around[name] for name in body.captured} | {"": None}
    return declared_types(
        body.nodes,
        types | {port.name: own for port, own in zip(body.inputs, given, strict=True)},
        body.outputs,
    )


def _output_types(body: Body, around: Types, *given: np.dtype | None) -> list[np.dtype | None]:
    types = body_types(body, around, given)
    return [types[port.name] for port in body.outputs]
