"""The type that the file gives each value. It is not always the type that the value is computed in."""

from collections.abc import Mapping, Sequence

import numpy as np

from numba_kernels.onnx.nodes import BoundNode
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
            if node.converter.result_type:
                results = (node.converter.result_type(**node.attributes),)
        except ValueError as error:
            raise ValueError(f"load_onnx: {node.label} is malformed: {error}.") from None
        types.update(zip(node.outputs, results, strict=True))
    for port in outputs:
        if port.dtype is not None and (found := types[port.name]) is not None and found != port.dtype:
            raise ValueError(f"load_onnx: output {port.name!r} is declared as {port.dtype}, but is {found}.")
    return types
