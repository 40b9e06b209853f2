"""Folds a file's QuantizeLinear and DequantizeLinear pairs, so that products and moves work on the bytes.

The elementwise steps that are left fuse into the product before them, as any others do.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from numba_kernels.onnx.bound import BoundNode
from numba_kernels.onnx.converters.quantised import (
    dequantise,
    few_bit_matmul,
    note_float32,
    requantised,
    scaled_conv,
    scaled_matmul,
)
from numba_kernels.onnx.registry import CONVERTERS
from numba_kernels.onnx.values import Tensor

_MOVES = "MaxPool", "Gather", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Identity"
_PRODUCTS = "Conv", "ConvTranspose", "MatMul", "Gemm"
_DEEPEST = 2**31 // 255**2
_NOT_BY_OUTPUT = "its weights have neither one constant scale, nor one for each output"
_BYTES = np.dtype(np.uint8), np.dtype(np.int8)


def _changed(node: BoundNode, inputs: Iterable[str], function: Any = None, **changes: Any) -> BoundNode:
    converter, names = replace(node.converter, function=function or node.converter.function), tuple(inputs)
    return replace(node, inputs=names, uses=names, converter=converter, **changes)


def _with_note(reason: str, function: Callable[..., Tensor], /, *inputs: Tensor, **attributes: Any) -> Tensor:
    note_float32(reason)
    return function(*inputs, **attributes)


class _Folder:
    def __init__(self, constants: Mapping[str, np.ndarray], types: Mapping[str, np.dtype | None]) -> None:
        self._constants, self._types = dict(constants), dict(types)
        self._dequantised: dict[str, BoundNode] = {}
        self._products: dict[str, BoundNode] = {}
        self.nodes: list[BoundNode] = []

    def _scale(self, node: BoundNode) -> np.ndarray | None:
        return None if node.attributes.get("block_size") else self._constants.get(node.inputs[1])

    def _is_uniform(self, node: BoundNode) -> bool:
        """It has one positive scale, so it keeps the order of its values wherever they move."""
        return (scale := self._scale(node)) is not None and scale.size == 1 and scale.item() > 0

    def _undoes(self, node: BoundNode, source: BoundNode) -> bool:
        pairs = ([self._constants.get(name) for name in own.inputs[1:]] for own in (node, source))
        is_alike = len(node.inputs) == len(source.inputs) == 3 and self._types[source.inputs[0]] in _BYTES
        return is_alike and all(
            a is not None and b is not None and a.dtype == b.dtype and np.array_equal(a, b)
            for a, b in zip(*pairs, strict=True)
        )

    def _obstacle(self, node: BoundNode, x: BoundNode | None, weight: BoundNode | None) -> str | None:
        if not (x and weight):
            return "only one of its operands is quantised"
        if node.op_type == "ConvTranspose":
            return "a transposed convolution has no integer kernel"
        if any(self._types[own.inputs[0]] not in _BYTES for own in (x, weight)):
            return "its operands are not both of 8 bits"
        if not self._is_uniform(x):
            return "its first operand has not just one constant scale"
        codes, scale = self._constants.get(weight.inputs[0]), self._scale(weight)
        if codes is None or codes.ndim < 2:
            return None if self._is_uniform(weight) else _NOT_BY_OUTPUT
        outputs = 0 if node.op_type == "Conv" or node.attributes.get("transB") else codes.ndim - 1
        if codes.size > _DEEPEST * codes.shape[outputs] and (node.op_type == "Conv" or codes.ndim == 2):
            return f"over {_DEEPEST} terms could overflow 32 bits"
        along_outputs = weight.attributes.get("axis", 1) in (outputs, outputs - codes.ndim)
        by_output = along_outputs and scale is not None and scale.shape == (codes.shape[outputs],)
        return None if by_output or self._is_uniform(weight) else _NOT_BY_OUTPUT

    def _product(self, node: BoundNode) -> BoundNode:
        x, weight = map(self._dequantised.get, node.inputs[:2])
        if not (x or weight):
            return node
        if reason := self._obstacle(node, x, weight):
            return _changed(node, node.inputs, partial(_with_note, reason, node.converter.function))
        operands = (name for own in (x, weight) if own for name in (*own.inputs, "")[:3])
        return _changed(
            node, (*operands, *node.inputs[2:]), scaled_conv if node.op_type == "Conv" else scaled_matmul
        )

    def add(self, node: BoundNode) -> None:
        source = self._dequantised.get(node.inputs[0]) if node.inputs else None
        if node.op_type == "Constant" and isinstance(value := node.attributes.get("value"), np.ndarray):
            self._constants[node.outputs[0]] = value
        elif node.op_type == "DequantizeLinear":
            self._dequantised[node.outputs[0]] = node
        elif node.op_type in _PRODUCTS:
            node = self._product(node)
            if node.converter.function in (scaled_conv, scaled_matmul):
                self._products[node.outputs[0]] = node
        elif node.op_type == "QuantizeLinear" and (product := self._products.get(node.inputs[0])):
            if len(node.inputs) == 3 and self._is_uniform(node):
                function, inputs = (
                    partial(requantised, product.converter.function),
                    (*node.inputs[1:], *product.inputs),
                )
                node = _changed(product, inputs, function, outputs=node.outputs)
        elif source and self._is_uniform(source):
            if node.op_type == "QuantizeLinear" and self._undoes(node, source):
                identity = {"op_type": "Identity", "converter": CONVERTERS["Identity"][0], "attributes": {}}
                node = _changed(replace(node, **identity), source.inputs[:1])  # type: ignore[arg-type]
            elif node.op_type in _MOVES and len(node.outputs) == 1:
                moved = f"{node.outputs[0]}\0, still quantised"
                self._types[moved] = self._types[source.inputs[0]]
                self.nodes.append(_changed(node, (source.inputs[0], *node.inputs[1:]), outputs=(moved,)))
                return self.add(_changed(source, (moved, *source.inputs[1:]), outputs=node.outputs))
        self.nodes.append(node)


def with_pairs_folded(
    nodes: Sequence[BoundNode],
    constants: Mapping[str, np.ndarray],
    types: Mapping[str, np.dtype | None],
    results: Iterable[str],
) -> list[BoundNode]:
    folder = _Folder(constants, types)
    for node in nodes:
        folder.add(node)
    used = {*results, *(name for node in folder.nodes for name in node.uses)}
    return [node for node in folder.nodes if node.op_type != "DequantizeLinear" or node.outputs[0] in used]


def is_quantised(nodes: Iterable[BoundNode]) -> bool:
    return any(node.converter.function in (dequantise, few_bit_matmul) for node in nodes)
