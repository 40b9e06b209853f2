"""Makes one node of a formula that an exporter has spelled out, and moves zero padding into a convolution."""

from functools import partial
from math import pi, sqrt

import numpy as np

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.patterns import Made, Named, Pattern, apply_fusions, fuses, op, scalar_of
from numba_kernels.graph.planning import call
from numba_kernels.graph.rewrite import Editor
from numba_kernels.ops.traits import Trait
from shapes.dtypes import FLOATS
from shapes.view import Shape

x = Named("x", lambda value: value.type_name in FLOATS)
other = Named("other")
eps, axes = Named("eps", lambda value: scalar_of(value) is not None), Named("axes")
erf, exp, negative, sigmoid, tanh = (
    partial(op, name) for name in ("erf", "exp", "negative", "sigmoid", "tanh")
)
mean = partial(op, "mean", axis=axes, keepdims=True)


@fuses(x * sigmoid(x), x / (1 + exp(negative(x))), x / (1 + exp(-1 * x)))
def silu(x: Value) -> Node:
    return call("silu", x)


@fuses(0.5 * x * (1 + erf(x / sqrt(2))))
def gelu(x: Value) -> Node:
    return call("gelu", x)


@fuses(
    0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))),
    0.5 * x * (1 + tanh(sqrt(2 / pi) * x * (1 + 0.044715 * x**2))),
)
def gelu_tanh(x: Value) -> Node:
    return call("gelu_tanh", x)


def _over_its_rms(v: Pattern) -> tuple[Pattern, ...]:
    mean_square = mean(v**2) + eps
    return v / op("sqrt", mean_square), v * op("power", mean_square, -0.5)


def _norm(name: str, x: Value, axes: Shape, eps: Value) -> Node | None:
    """The kernel normalises over all the axes from one on."""
    epsilon = scalar_of(eps)
    if not (axes and axes == tuple(range(axes[0], len(x.shape))) and epsilon is not None and epsilon >= 0):
        return None
    return call(name, x, None, None, axis=axes[0], eps=epsilon)


@fuses(*_over_its_rms(x - mean(x)))
def layer_norm(x: Value, axes: Shape, eps: Value) -> Node | None:
    return _norm("layer_norm", x, axes, eps)


@fuses(*_over_its_rms(x))
def rms_norm(x: Value, axes: Shape, eps: Value) -> Node | None:
    return _norm("rms_norm", x, axes, eps)


norm = Made(lambda node: node.op in ("layer_norm", "rms_norm"), name="norm")


def _with_operand(editor: Editor, norm: Node, position: int, other: Value) -> Node | None:
    within = len(other.shape) <= len(norm.output.shape[norm.options["axis"] :])
    fits = within and other.type_name == norm.output.type_name and not any(norm.inputs[position:])
    is_free = editor.uses(norm.output) == 1 and (other.constant or len(other.shape) < len(norm.output.shape))
    return norm.with_input(position, other) if fits and is_free else None


@fuses(norm * other)
def norm_weight(editor: Editor, norm: Node, other: Value) -> Node | None:
    return _with_operand(editor, norm, 1, other)


@fuses(norm + other)
def norm_bias(editor: Editor, norm: Node, other: Value) -> Node | None:
    return _with_operand(editor, norm, 2, other)


def _convolution(image: Pattern) -> Pattern:
    return Made(lambda node: node.has(Trait.WINDOW | Trait.EPILOGUE), (image,))


@fuses(_convolution(op("pad", x, Named("filler"), pads=Named("pads"))))
def padded_convolution(root: Node, x: Value, filler: Value, pads: tuple[tuple[int, int], ...]) -> Node | str:
    layout, own = root.options["layout"], root.options["padding"]
    if not layout.startswith("NC") or len(pads) != len(layout) or isinstance(own, str):
        return "the padding is not moved into a convolution that is not channels-first"
    if root.has(Trait.TRANSPOSED) or root.options["padding_mode"] != "zeros":
        return "the convolution's own padding is of another kind"
    if scalar_of(filler) != 0 or np.any(pads[:2]):
        return "its padding is not zeros around the image"
    return root.with_input(0, x).with_options(padding=tuple(map(tuple, np.add(own, pads[2:]).tolist())))


def recognise_patterns(graph: Graph) -> None:
    fusions = silu, gelu, gelu_tanh, layer_norm, rms_norm, norm_weight, norm_bias, padded_convolution
    apply_fusions(graph, fusions)
