"""Fuses scales, addends and activations into the convolution or matmul before them.

A host computes activation(scale * product + bias + residual). Each rule either changes the host so that it
also does the follower's work, or returns the reason why it cannot.
"""

from math import prod

import numpy as np

from numba_kernels.graph.ir import BIAS, RESIDUAL, WEIGHT, Graph, Node, Value
from numba_kernels.ops.dispatch import Trait
from shapes.activation import Activation, read_activation
from shapes.dtypes import FLOATS, HALVES

_FULL_FLOATS = ("float32", "float64")


def _activation(node: Node) -> Activation:
    assert node.operator is not None
    return read_activation(node.op, {**node.operator.fixed, **node.options}.get("activation"))


def _per_filter(host: Node, value: Value) -> np.ndarray | None:
    """A constant that varies only with the host's filters or columns, as one value or a vector."""
    if value.constant is None:
        return None
    if prod(value.shape) == 1:
        return value.constant.array.reshape(())
    if host.has(Trait.WINDOW):
        layout = host.options["layout"]
        axis = layout.index("C") - len(layout)
    elif len(host.operands[WEIGHT].shape) > 1:
        axis = -1
    else:
        return None
    varies_there = len(value.shape) >= -axis and value.shape[axis] == prod(value.shape)
    return value.constant.array.reshape(-1) if varies_there else None


def _constant(host: Node, array: np.ndarray) -> Value:
    return Value.of(np.asarray(array, host.output.dtype))


def _fuse_addend(host: Node, addend: Value, sign: int) -> str | None:
    if addend.constant and addend.dtype != host.output.dtype:
        addend = _constant(host, addend.constant.array)
    bias, vector = host.inputs[BIAS], _per_filter(host, addend)
    if vector is not None and (bias is None or bias.constant):
        host.inputs[BIAS] = _constant(
            host, sign * vector + (bias.constant.array if bias and bias.constant else 0)
        )
        return None
    if sign < 0:
        if addend.constant is None:
            return "only a constant can be subtracted"
        addend = _constant(host, -addend.constant.array)
    # A convolution's bias is one value for each filter; a product's may have any pattern.
    for slot in (RESIDUAL,) if host.has(Trait.WINDOW) else (RESIDUAL, BIAS):
        if host.inputs[slot] is None:
            host.inputs[slot] = addend
            return None
    return "it already has a residual"


def _fuse_scale(host: Node, factor: Value, divides: bool) -> str | None:
    vector = _per_filter(host, factor)
    if vector is None:
        return "the factor is not one constant, or one for each filter"
    if not np.all((np.abs(vector) > 2.0**-40) & (np.abs(vector) < 2.0**40)):
        return "a factor so large or so small could overflow or vanish in the weights"
    scale = 1 / vector.astype(np.float64) if divides else vector.astype(np.float64)
    weight, bias, residual = host.inputs[WEIGHT:]
    uses_alpha = not host.has(Trait.WINDOW) and not scale.ndim
    if residual or (bias and not bias.constant):
        return "the factor would have to scale its addends too"
    if uses_alpha:
        host.options["alpha"] = float(host.options.get("alpha", 1) * scale)
    elif weight and weight.constant and weight.type_name in _FULL_FLOATS:
        trailing = (
            len(weight.shape) - 1 if host.has(Trait.WINDOW) else int(host.options.get("transpose_b", False))
        )
        factors, dtype = scale.reshape(-1, *[1] * trailing), host.output.dtype
        key = factors.tobytes(), trailing, dtype
        host.inputs[WEIGHT] = Value.of(weight.constant.derived(key, lambda w: (w * factors).astype(dtype)))
    else:
        return "its weight is not a float32 or float64 constant"
    if bias and bias.constant:
        host.inputs[BIAS] = _constant(host, bias.constant.array * scale)
    return None


def _fuse(host: Node, follower: Node, side: int) -> str | None:
    """`side` is where the follower takes the host's result."""
    value, result = host.output, follower.output
    if _activation(host):
        return "it already ends in an activation"
    if value.type_name != result.type_name or value.type_name not in FLOATS:
        return "only floats that keep their type are fused"
    if value.shape != result.shape:
        return "the other operand enlarges the result"
    reason = None
    if not follower.has(Trait.ACTIVATION):
        other = follower.operands[1 - side]
        if value.type_name in HALVES:
            return "the function rounds to a half float in between, and that would show"
        if other.type_name != value.type_name and not other.constant:
            return "the other operand has another type"
        if side and follower.op in ("subtract", "divide"):
            return "it is on the right of a subtraction or division"
        if follower.op in ("add", "subtract"):
            reason = _fuse_addend(host, other, 1 if follower.op == "add" else -1)
        else:
            reason = _fuse_scale(host, other, follower.op == "divide")
    if reason is None:
        host.options["activation"] = _activation(follower).as_option()
        host.outputs = follower.outputs
    return reason


def _scale_before(product: Node, position: int, scaling: Node) -> bool:
    """(x * c) @ w is c * (x @ w)."""
    if (
        scaling.op not in ("multiply", "divide")
        or _activation(scaling)
        or product.output.type_name not in _FULL_FLOATS
    ):
        return False
    for side in (1,) if scaling.op == "divide" else (0, 1):
        factor, x = scaling.operands[side].constant, scaling.operands[1 - side]
        if factor and factor.array.size == 1 and x.is_like(scaling.output) and x.type_name in _FULL_FLOATS:
            scale = float(factor.array.reshape(()))
            if 2.0**-10 < abs(scale) < 2.0**10:
                product.options["alpha"] = product.options.get("alpha", 1) * (
                    1 / scale if scaling.op == "divide" else scale
                )
                product.inputs[position] = x
                return True
    return False


def _can_host(host: Node, follower: Node) -> bool:
    if follower.has(Trait.ACTIVATION):
        return host.has(Trait.EPILOGUE) or host.has(Trait.BINARY)
    return host.has(Trait.EPILOGUE) and follower.op in ("add", "subtract", "multiply", "divide")


def fuse_epilogues(graph: Graph) -> None:
    consumers, producers = graph.consumers(), graph.producers()
    # A fused host takes its follower's place in the order, where a residual is sure to be ready.
    order: dict[Node, None] = {}
    for node in graph.nodes:
        placed = node
        for side, value in enumerate(node.operands[:2]):
            if (previous := producers.get(value)) is None:
                continue
            alone = len(consumers[value]) == 1
            if node.is_product:
                if alone and _scale_before(node, side, previous):
                    del order[previous]
            elif _can_host(previous, node):
                if reason := _fuse(previous, node, side) if alone else "its result has another use":
                    graph.decline(f"not fused with {node.op}", previous, reason)
                    continue
                del order[previous]
                placed = producers[node.output] = previous
                break
        order[placed] = None
    graph.nodes = list(order)
