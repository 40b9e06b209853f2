"""Fuses scales, addends and activations into the convolution or matmul before them.

That host computes activation(scale * product + bias + residual). Each rule gives a host that also does the
follower's work, or the reason why there is none.
"""

from collections.abc import Callable
from math import prod

import numpy as np

from numba_kernels.graph.ir import BIAS, RESIDUAL, WEIGHT, Graph, Node, Value
from numba_kernels.graph.patterns import Made, Named, Pattern, apply_fusions, fuses, scalar_of
from numba_kernels.graph.rewrite import Editor
from numba_kernels.ops.traits import Trait
from shapes.dtypes import FLOATS, HALVES
from shapes.elementwise.expression import X

_FULL_FLOATS = ("float32", "float64")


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


def _with_addend(host: Node, addend: Value, sign: int) -> Node | str:
    if addend.constant and addend.dtype != host.output.dtype:
        addend = _constant(host, addend.constant.array)
    bias, vector = host.inputs[BIAS], _per_filter(host, addend)
    if vector is not None and (bias is None or bias.constant):
        total = sign * vector + (bias.constant.array if bias and bias.constant else 0)
        return host.with_input(BIAS, _constant(host, total))
    if sign < 0:
        if addend.constant is None:
            return "only a constant can be subtracted"
        addend = _constant(host, -addend.constant.array)
    # A convolution's bias is one value for each filter; a product's may have any pattern.
    for position in (RESIDUAL,) if host.has(Trait.WINDOW) else (RESIDUAL, BIAS):
        if host.inputs[position] is None:
            return host.with_input(position, addend)
    return f"the {host.op} already has a residual"


def _with_scale(host: Node, factor: Value, power: int) -> Node | str:
    vector = _per_filter(host, factor)
    if vector is None:
        return "the factor is not one constant, or one for each filter"
    if not np.all((np.abs(vector) > 2.0**-40) & (np.abs(vector) < 2.0**40)):
        return "a factor so large or so small could overflow or vanish in the weights"
    scale = vector.astype(np.float64) if power > 0 else 1 / vector.astype(np.float64)
    weight, bias, residual = host.inputs[WEIGHT:]
    if residual or (bias and not bias.constant):
        return f"the factor would have to scale the addends of the {host.op} too"
    if bias and bias.constant:
        host = host.with_input(BIAS, _constant(host, bias.constant.array * scale))
    if host.is_product and not scale.ndim:
        return host.with_options(alpha=float(host.options["alpha"] * scale))
    if not (weight and weight.constant and weight.type_name in _FULL_FLOATS):
        return "the weight is not a float32 or float64 constant"
    trailing = int(host.options["transpose_b"]) if host.is_product else len(weight.shape) - 1
    factors, dtype = scale.reshape(-1, *[1] * trailing), host.output.dtype
    scaled = weight.constant.derived(
        (factors.tobytes(), trailing, dtype), lambda w: (w * factors).astype(dtype)
    )
    return host.with_input(WEIGHT, Value.of(scaled))


def _obstacle(editor: Editor, host: Node, follower: Node) -> str | None:
    value, result = host.output, follower.output
    if editor.uses(value) > 1:
        return f"the result of the {host.op} has another use"
    if host.activation != X:
        return f"the {host.op} already ends in an activation"
    if value.type_name != result.type_name or value.type_name not in FLOATS:
        return "only floats that keep their type are fused"
    return "the other operand enlarges the result" if value.shape != result.shape else None


def _arithmetic(
    editor: Editor, host: Node, root: Node, other: Value, fuse: Callable[[], Node | str]
) -> Node | str:
    if reason := _obstacle(editor, host, root):
        return reason
    if host.output.type_name in HALVES:
        return "the function rounds to a half float in between, and that would show"
    if other.type_name != host.output.type_name and not other.constant:
        return "the other operand has another type"
    fused = fuse()
    return fused if isinstance(fused, str) else fused.with_options(activation=root.activation)


host, other = Made(lambda node: node.has(Trait.EPILOGUE), name="host"), Named("other")


@fuses(host + other)
def addend(editor: Editor, root: Node, host: Node, other: Value) -> Node | str:
    return _arithmetic(editor, host, root, other, lambda: _with_addend(host, other, 1))


@fuses(host - other)
def subtrahend(editor: Editor, root: Node, host: Node, other: Value) -> Node | str:
    return _arithmetic(editor, host, root, other, lambda: _with_addend(host, other, -1))


@fuses(host * other)
def factor(editor: Editor, root: Node, host: Node, other: Value) -> Node | str:
    return _arithmetic(editor, host, root, other, lambda: _with_scale(host, other, 1))


@fuses(host / other)
def divisor(editor: Editor, root: Node, host: Node, other: Value) -> Node | str:
    return _arithmetic(editor, host, root, other, lambda: _with_scale(host, other, -1))


def _activated(operand: Pattern) -> Pattern:
    return Made(lambda node: node.has(Trait.ACTIVATION), (operand,))


@fuses(_activated(host), _activated(Made(lambda node: node.has(Trait.BINARY), name="host")))
def activation(editor: Editor, root: Node, host: Node) -> Node | str:
    return _obstacle(editor, host, root) or host.with_options(activation=root.activation)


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


def fuse_epilogues(graph: Graph) -> None:
    apply_fusions(graph, (addend, subtrahend, factor, divisor, activation, scaled_operand, divided_operand))
