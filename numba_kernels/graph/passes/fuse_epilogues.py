"""Fuses scales, addends and activations into the convolution or matmul before them.

That node, the anchor, computes activation(scale * product + bias + residual). Each rule gives an anchor that
also does the follower's work, or the reason why there is none.
"""

from collections.abc import Callable
from math import prod

import numpy as np

from numba_kernels.graph.ir import BIAS, IMAGE, RESIDUAL, WEIGHT, Graph, Node, Value
from numba_kernels.graph.patterns import Made, Named, Pattern, apply_fusions, fuses, scalar_of
from numba_kernels.graph.planning import call
from numba_kernels.graph.rewrite import Editor
from numba_kernels.ops.traits import Trait
from shapes.dtypes import FLOATS, HALVES
from shapes.elementwise.expression import X

_FULL_FLOATS = ("float32", "float64")
_REPACKING_COST = 8
"""Of scaling and packing a weight in each call, over that of scaling an element of an image."""


def _per_filter(anchor: Node, value: Value) -> np.ndarray | None:
    """A constant that varies only with the anchor's filters or columns, as one value or a vector."""
    if value.constant is None:
        return None
    if prod(value.shape) == 1:
        return value.constant.array.reshape(())
    if anchor.has(Trait.WINDOW):
        layout = anchor.options["layout"]
        axis = layout.index("C") - len(layout)
    elif len(anchor.operands[WEIGHT].shape) > 1:
        axis = -1
    else:
        return None
    varies_there = len(value.shape) >= -axis and value.shape[axis] == prod(value.shape)
    return value.constant.array.reshape(-1) if varies_there else None


def _constant(anchor: Node, array: np.ndarray) -> Value:
    return Value.of(np.asarray(array, anchor.output.dtype))


def _with_addend(anchor: Node, addend: Value, sign: int) -> Node | str:
    if addend.constant and addend.dtype != anchor.output.dtype:
        addend = _constant(anchor, addend.constant.array)
    bias, vector = anchor.inputs[BIAS], _per_filter(anchor, addend)
    if vector is not None and (bias is None or bias.constant):
        total = sign * vector + (bias.constant.array if bias and bias.constant else 0)
        return anchor.with_input(BIAS, _constant(anchor, total))
    if sign < 0:
        if addend.constant is None:
            return "only a constant can be subtracted"
        addend = _constant(anchor, -addend.constant.array)
    # A convolution's bias is one value for each filter; a product's may have any pattern.
    for position in (RESIDUAL,) if anchor.has(Trait.WINDOW) else (RESIDUAL, BIAS):
        if anchor.inputs[position] is None:
            return anchor.with_input(position, addend)
    return f"the {anchor.op} already has a residual"


def _with_scale(anchor: Node, factor: Value, power: int) -> Node | str:
    vector = _per_filter(anchor, factor)
    if vector is None:
        return "the factor is not one constant, or one for each filter"
    if not np.all((np.abs(vector) > 2.0**-40) & (np.abs(vector) < 2.0**40)):
        return "a factor so large or so small could overflow or vanish in the weights"
    scale = vector.astype(np.float64) if power > 0 else 1 / vector.astype(np.float64)
    weight, bias, residual = anchor.inputs[WEIGHT:]
    if residual or (bias and not bias.constant):
        return f"the factor would have to scale the addends of the {anchor.op} too"
    if bias and bias.constant:
        anchor = anchor.with_input(BIAS, _constant(anchor, bias.constant.array * scale))
    if anchor.is_product and not scale.ndim:
        return anchor.with_options(alpha=anchor.options["alpha"] * float(scale))
    if not (weight and weight.constant and weight.type_name in _FULL_FLOATS):
        return "the weight is not a float32 or float64 constant"
    trailing = int(anchor.options["transpose_b"]) if anchor.is_product else len(weight.shape) - 1
    factors, dtype = scale.reshape(-1, *[1] * trailing), anchor.output.dtype
    if anchor.has(Trait.TRANSPOSED) and scale.size > 1:
        by_group = scale.reshape(anchor.options["groups"], -1, *[1] * (trailing - 1))
        factors = np.repeat(by_group, weight.shape[0] // len(by_group), axis=0)
    scaled = weight.constant.derived(
        (factors.tobytes(), factors.shape, dtype), lambda w: (w * factors).astype(dtype)
    )
    return anchor.with_input(WEIGHT, Value.of(scaled))


def _obstacle(editor: Editor, anchor: Node, follower: Node) -> str | None:
    value, result = anchor.output, follower.output
    if editor.uses(value) > 1:
        return f"the result of the {anchor.op} has another use"
    if anchor.activation != X:
        return f"the {anchor.op} already ends in an activation"
    if value.type_name != result.type_name or value.type_name not in FLOATS:
        return "only floats that keep their type are fused"
    return "the other operand enlarges the result" if value.shape != result.shape else None


def _arithmetic(
    editor: Editor, anchor: Node, root: Node, other: Value, fuse: Callable[[], Node | str]
) -> Node | str:
    if reason := _obstacle(editor, anchor, root):
        return reason
    if anchor.output.type_name in HALVES:
        return "the function rounds to a half float in between, and that would show"
    if other.type_name != anchor.output.type_name and not other.constant:
        return "the other operand has another type"
    fused = fuse()
    return fused if isinstance(fused, str) else fused.with_options(activation=root.activation)


anchor, other = Made(lambda node: node.has(Trait.EPILOGUE), name="anchor"), Named("other")


@fuses(anchor + other)
def addend(editor: Editor, root: Node, anchor: Node, other: Value) -> Node | str:
    return _arithmetic(editor, anchor, root, other, lambda: _with_addend(anchor, other, 1))


@fuses(anchor - other)
def subtrahend(editor: Editor, root: Node, anchor: Node, other: Value) -> Node | str:
    return _arithmetic(editor, anchor, root, other, lambda: _with_addend(anchor, other, -1))


@fuses(anchor * other)
def factor(editor: Editor, root: Node, anchor: Node, other: Value) -> Node | str:
    return _arithmetic(editor, anchor, root, other, lambda: _with_scale(anchor, other, 1))


@fuses(anchor / other)
def divisor(editor: Editor, root: Node, anchor: Node, other: Value) -> Node | str:
    return _arithmetic(editor, anchor, root, other, lambda: _with_scale(anchor, other, -1))


def _activated(operand: Pattern) -> Pattern:
    return Made(lambda node: node.has(Trait.ACTIVATION), (operand,))


@fuses(_activated(anchor), _activated(Made(lambda node: node.has(Trait.BINARY), name="anchor")))
def activation(editor: Editor, root: Node, anchor: Node) -> Node | str:
    return _obstacle(editor, anchor, root) or anchor.with_options(activation=root.activation)


x, number = Named("x", lambda value: value.type_name in _FULL_FLOATS), Named("number", scalar_of)


def _product_of(form: Pattern) -> tuple[Pattern, ...]:
    """On either side."""
    scaled = Named("scaled", form=form)
    return tuple(Made(lambda node: node.is_product, operands) for operands in ((scaled,), (other, scaled)))


def _scaled_after(editor: Editor, product: Node, scaled: Value, x: Value, scale: float) -> Node | None:
    """(x * c) @ w is c * (x @ w)."""
    is_safe = 2.0**-10 < abs(scale) < 2.0**10 and product.output.type_name in _FULL_FLOATS
    if not (is_safe and editor.uses(scaled) == 1 and x.is_like(scaled)):
        return None
    return product.with_input(product.inputs.index(scaled), x).with_options(
        alpha=product.options["alpha"] * scale
    )


@fuses(*_product_of(x * number))
def scaled_operand(editor: Editor, root: Node, scaled: Value, x: Value, number: Value) -> Node | None:
    return _scaled_after(editor, root, scaled, x, scalar_of(number) or 0)


@fuses(*_product_of(x / number))
def divided_operand(editor: Editor, root: Node, scaled: Value, x: Value, number: Value) -> Node | None:
    return _scaled_after(editor, root, scaled, x, 1 / (scalar_of(number) or 1))


_image, _gate = Named("image", lambda value: len(value.shape) == 4), Named("gate")
_gated = Named(
    "gated", form=Made(lambda node: node.op == "multiply", (_image, _gate), commutes=True, op="multiply")
)


@fuses(Made(lambda node: node.op == "conv2d" and node.options["layout"] == "NCHW", (_gated,), op="conv2d"))
def gated_channels(editor: Editor, root: Node, gated: Value, image: Value, gate: Value) -> Node | None:
    """Squeeze and excite: conv(x * gate, w) is conv(x, w * gate), if there is one gate for each channel."""
    weight, per_channel = root.operands[WEIGHT], (1, image.shape[1], 1, 1)
    if gate.shape not in (per_channel, per_channel[1:]) or weight.shape[1:] != per_channel[1:]:
        return None
    if editor.uses(gated) > 1 or gate.constant or gate.blocked or not image.is_like(gated):
        return None
    is_alike = image.type_name == gate.type_name == weight.type_name in _FULL_FLOATS
    if not is_alike or prod(image.shape) < _REPACKING_COST * prod(weight.shape):
        return None
    scaled = editor.add(call("multiply", weight, gate))
    return root.with_input(IMAGE, image).with_input(WEIGHT, scaled)


def fuse_epilogues(graph: Graph) -> None:
    apply_fusions(graph, (addend, subtrahend, factor, divisor, activation, scaled_operand, divided_operand))
    # Afterwards, since a weight takes in constant factors only while it is constant.
    apply_fusions(graph, (gated_channels,))
