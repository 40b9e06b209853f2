"""Recognises a spelled-out GELU or layer normalisation, and moves zero padding into a convolution.

A rule rewrites the last node of its pattern. The others are dropped later, unless something else uses them.
"""

import math

import numpy as np

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.ops.dispatch import OPERATORS, Trait
from shapes.conv.geometry import read_padding
from shapes.dtypes import FLOATS
from shapes.options import axis_indices


def _scalar(value: Value) -> float | None:
    return (
        float(value.constant.array.reshape(())) if value.constant and value.constant.array.size == 1 else None
    )


def _is(value: Value, number: float) -> bool:
    return (scalar := _scalar(value)) is not None and math.isclose(scalar, number, rel_tol=1e-5)


def _become(node: Node, op: str, inputs: list[Value | None], **options: object) -> None:
    node.op, node.operator, node.inputs, node.options = op, OPERATORS[op], inputs, options


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.producers, self.consumers = graph, graph.producers(), graph.consumers()

    def made_by(self, value: Value, op: str) -> list[Value]:
        """The operands of the plain `op` that makes a value, if one does."""
        node = self.producers.get(value)
        return node.operands if node and node.op == op and node.options.get("activation") is None else []

    def either_way(self, value: Value, op: str) -> list[tuple[Value, Value]]:
        pair = self.made_by(value, op)
        return [(pair[0], pair[1]), (pair[1], pair[0])] if pair else []

    def _is_erf_term(self, value: Value, x: Value) -> bool:
        """1 + erf(x / sqrt(2))."""
        for term, one in self.either_way(value, "add"):
            for scaled in self.made_by(term, "erf") if _is(one, 1) else []:
                divided = self.either_way(scaled, "divide")[:1]
                if any(a is x and _is(b, math.sqrt(2)) for a, b in divided):
                    return True
                if any(a is x and _is(b, math.sqrt(0.5)) for a, b in self.either_way(scaled, "multiply")):
                    return True
        return False

    def gelu(self, node: Node) -> None:
        """The product of 0.5, x and the erf term, in any order."""
        for inner, outer in self.either_way(node.output, "multiply"):
            for a, b in self.either_way(inner, "multiply"):
                for half, x, term in ((a, b, outer), (a, outer, b), (outer, a, b)):
                    if _is(half, 0.5) and x.is_like(node.output) and self._is_erf_term(term, x):
                        return _become(node, "gelu", [x])

    def _mean_of(self, value: Value) -> tuple[Value, int] | None:
        """What a value is the mean of over all axes from one on, and that axis."""
        for x in self.made_by(value, "mean"):
            given = self.producers[value].options["axis"]
            axes = sorted(
                range(len(x.shape)) if given in (None, []) else axis_indices("mean", given, x.shape)
            )
            if axes and len(value.shape) == len(x.shape) and axes == list(range(axes[0], len(x.shape))):
                return x, axes[0]
        return None

    def layer_norm(self, node: Node) -> None:
        """d / sqrt(mean(d * d) + eps), where d = x - mean(x)."""
        for deviation, root in self.either_way(node.output, "divide")[:1]:
            for x, mean in self.either_way(deviation, "subtract")[:1]:
                for variance, eps in (
                    p for total in self.made_by(root, "sqrt") for p in self.either_way(total, "add")
                ):
                    first, second, epsilon = self._mean_of(mean), self._mean_of(variance), _scalar(eps)
                    if not (
                        first and second and first == (x, second[1]) and epsilon is not None and epsilon >= 0
                    ):
                        continue
                    if self.made_by(second[0], "multiply") == [deviation] * 2 and x.is_like(node.output):
                        return _become(node, "layer_norm", [x, None, None], axis=first[1], eps=epsilon)

    def norm_weights(self, node: Node) -> None:
        """A constant scale or shift of a layer normalisation."""
        slot = {"multiply": 1, "add": 2}.get(node.op, 0)
        for normed, constant in self.either_way(node.output, node.op) if slot else []:
            norm = self.producers.get(normed)
            if not (norm and norm.op == "layer_norm" and constant.constant and not any(norm.inputs[slot:])):
                continue
            within = len(constant.shape) <= len(normed.shape[norm.options["axis"] :])
            same_types = normed.is_like(node.output) and constant.type_name == normed.type_name
            if within and same_types and len(self.consumers[normed]) == 1:
                inputs = [constant if i == slot else value for i, value in enumerate(norm.inputs)]
                return _become(node, "layer_norm", inputs, **norm.options)

    def padded_convolution(self, node: Node) -> None:
        if not (
            node.has(Trait.WINDOW) and node.has(Trait.EPILOGUE) and self.made_by(node.operands[0], "pad")
        ):
            return
        pad, layout = self.producers[node.operands[0]], node.options["layout"]
        (x, value), pads = pad.operands, pad.options["pads"]
        own = read_padding(node.op, node.options["padding"], len(layout) - 2)
        if not layout.startswith("NC") or len(pads) != len(layout) or isinstance(own, str):
            return self.graph.decline(
                "padding not moved", node, "it is not channels-first with explicit padding"
            )
        if _scalar(value) != 0 or np.any(pads[:2]):
            return self.graph.decline("padding not moved", node, "it is not zeros around the image")
        node.inputs[0], node.options["padding"] = x, tuple(map(tuple, np.add(own, pads[2:]).tolist()))


def recognise_patterns(graph: Graph) -> None:
    matcher = _Matcher(graph)
    for node in graph.nodes:
        if node.outputs and node.output.type_name in FLOATS:
            for rule in (matcher.gelu, matcher.layer_norm, matcher.norm_weights, matcher.padded_convolution):
                rule(node)
