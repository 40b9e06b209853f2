"""Finds the values that stay clear of zero by construction, as the divisors in softmax and in norms do."""

from enum import Enum, auto

import numpy as np

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.ops.traits import Trait
from shapes.dtypes import FLOATS
from shapes.elementwise.activation import clamp_bounds
from shapes.elementwise.expression import Call, Expression, X
from shapes.elementwise.primitives import PRIMITIVES

_ALWAYS_POSITIVE = ("softmax", *(name for name, p in PRIMITIVES.items() if p.positive == "always"))
_AVERAGES = ("sum", "mean", "avg_pool1d", "avg_pool2d", "avg_pool3d")
_KEEP_POSITIVE = (
    *(name for name, primitive in PRIMITIVES.items() if primitive.positive == "if its operands are"),
    *("max", "min", "max_pool1d", "max_pool2d", "max_pool3d", "concatenate", *_AVERAGES),
)


class _Kind(Enum):
    SQUARE = auto()
    SPREAD = auto()
    """A variance or a norm: a sum of squares, perhaps scaled, or its root. It is positive with an epsilon."""
    POSITIVE = auto()


def _all_equal(value: Value, number: float) -> bool:
    return value.constant is not None and bool(np.all(value.constant.array == number))


class Signs:
    def __init__(self, graph: Graph) -> None:
        self._consumers = graph.consumers()
        self._kinds: dict[Value, _Kind | None] = {}
        for node in graph.nodes:
            if node.outputs and node.output.type_name in FLOATS:
                kind = self._after_activation(self._before_activation(node), node.activation)
                self._kinds.update(dict.fromkeys(node.outputs, kind))

    def is_positive(self, value: Value) -> bool:
        return self._kind(value) is _Kind.POSITIVE

    def is_guarded_deviation(self, value: Value) -> bool:
        """Whether it is a norm that is used only with an epsilon, as in x / (std + eps)."""
        guarded = all(user and all(map(self.is_positive, user.outputs)) for user in self._consumers[value])
        return guarded and self._kind(value) is _Kind.SPREAD

    def _kind(self, value: Value) -> _Kind | None:
        if value.constant and value not in self._kinds:
            self._kinds[value] = _Kind.POSITIVE if np.all(value.constant.array > 0) else None
        return self._kinds.get(value)

    def _before_activation(self, node: Node) -> _Kind | None:
        op, operands = node.op, node.operands
        if node.has(Trait.EPILOGUE):
            return None
        if op in _ALWAYS_POSITIVE:
            return _Kind.POSITIVE
        kinds = [self._kind(value) for value in operands]
        if node.operator is None or node.has(Trait.ACTIVATION) or op in ("cast", "reorder"):
            return kinds[0]
        if op in _KEEP_POSITIVE and set(kinds) == {_Kind.POSITIVE}:
            return _Kind.POSITIVE
        if op == "power" and kinds[0] is _Kind.POSITIVE:
            return _Kind.POSITIVE
        if (op == "multiply" and operands[0] is operands[1]) or (
            op == "power" and _all_equal(operands[1], 2)
        ):
            return _Kind.SQUARE
        if op in _AVERAGES:
            return _Kind.SPREAD if kinds[0] in (_Kind.SQUARE, _Kind.SPREAD) else None
        return self._from_spread(node, kinds) if _Kind.SPREAD in kinds else None

    def _from_spread(self, node: Node, kinds: list[_Kind | None]) -> _Kind | None:
        op, with_positive = node.op, _Kind.POSITIVE in kinds
        if with_positive and op in ("add", "maximum"):
            return _Kind.POSITIVE
        scaled = with_positive and (op == "multiply" or (op == "divide" and kinds[0] is _Kind.SPREAD))
        # mean(x * x) - mean(x) ** 2, which is often clamped at 0.
        by_moments = op == "subtract" and kinds == [_Kind.SPREAD, _Kind.SQUARE]
        clamped = op == "maximum" and any(_all_equal(value, 0) for value in node.operands)
        return _Kind.SPREAD if scaled or by_moments or clamped or op == "sqrt" else None

    @staticmethod
    def _after_activation(kind: _Kind | None, activation: Expression) -> _Kind | None:
        if isinstance(activation, Call) and activation.primitive in _ALWAYS_POSITIVE:
            return _Kind.POSITIVE
        if (bounds := clamp_bounds(activation)) and bounds[1] > 0:
            return _Kind.POSITIVE if kind is _Kind.SPREAD and bounds[0] > 0 else kind
        return kind if activation == X else None
