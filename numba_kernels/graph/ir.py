"""The typed graph. Its contents may change in any release."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.intake import TYPE_NAMES, numpy_type
from numba_kernels.ops.traits import Trait
from numba_kernels.ops.weights import Weights
from shapes.elementwise.expression import Expression, X
from shapes.lazy import lazy
from shapes.view import Shape, View

Move = tuple[str, Any]
"""A "reshape" or "expand" to a shape, a "transpose" by axes, or a "slice" by spans."""
IMAGE, WEIGHT, BIAS, RESIDUAL = range(4)
"""The inputs of a convolution or a product."""


@dataclass(frozen=True, eq=False)
class Value:
    shape: Shape
    type_name: str
    blocked: bool = False
    constant: Weights | None = None
    strides: Shape | None = None
    """Of an input that is not contiguous. Only the schedule minds."""

    @classmethod
    def of(cls, data: Weights | np.ndarray) -> "Value":
        """A constant. An array is copied."""
        weights = data if isinstance(data, Weights) else Weights(data)
        return cls(weights.shape, TYPE_NAMES[weights.dtype], constant=weights)

    @property
    def dtype(self) -> np.dtype:
        return numpy_type(self.type_name)

    @lazy
    def view(self) -> View:
        strides = View.dense(self.shape, blocked=self.blocked).strides
        return View(self.shape, strides, self.type_name, self.blocked, self.constant is not None)

    def is_like(self, other: "Value") -> bool:
        """Whether one can stand for the other: they have one shape, type and layout."""
        return (self.shape, self.type_name, self.blocked) == (other.shape, other.type_name, other.blocked)

    def __repr__(self) -> str:
        return f"{self.type_name}[{', '.join(map(str, self.shape))}]{' blocked' * self.blocked}"


@dataclass(frozen=True, eq=False)
class Node:
    """Without an `operator` it only changes strides: it is a "split", or a move by its option "to"."""

    op: str
    operator: Operator | None
    inputs: tuple[Value | None, ...]
    options: Mapping[str, Any]
    """Each in the one hashable form that its planner has given it."""
    outputs: tuple[Value, ...]
    moves_in: Mapping[int, tuple[Move, ...]] = field(default_factory=dict)
    """For an input's position, the moves that the operator sees it through."""
    moves_out: tuple[Move, ...] = ()
    """The reshapes and transposes that lead from `computed_shape` to the output."""
    computed_shape: Shape | None = None

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    @property
    def activation(self) -> Expression:
        return self.options.get("activation", X)

    def with_input(self, position: int, value: Value) -> "Node":
        absent = (None,) * (position - len(self.inputs))
        return replace(self, inputs=(*self.inputs[:position], *absent, value, *self.inputs[position + 1 :]))

    def with_options(self, **options: object) -> "Node":
        return replace(self, options={**self.options, **options})

    def has(self, trait: Trait) -> bool:
        return self.operator is not None and trait in self.operator.traits

    @property
    def is_product(self) -> bool:
        return self.has(Trait.EPILOGUE) and not self.has(Trait.WINDOW)

    @property
    def slides_channels_first(self) -> bool:
        """Whether it is a window, or a resizing, of a batch that could be blocked."""
        layout = self.options.get("layout", "") if self.has(Trait.WINDOW) or self.has(Trait.RESIZES) else ""
        return layout.startswith("NC") and len(layout) == len(self.output.shape)

    @property
    def gives_either_layout(self) -> bool:
        return self.has(Trait.WINDOW) and self.slides_channels_first

    def __repr__(self) -> str:
        return f"{self.op} -> {', '.join(map(repr, self.outputs))}"


@dataclass(eq=False)
class Graph:
    """Nodes are in the order they run. `notes` says what the passes declined to do, and why."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    updated: tuple[int, ...] = ()
    """The positions of the inputs that it writes to. Their new values are the last of the outputs."""
    gradients: set[Value] = field(default_factory=set)
    """The values that a backward pass made."""

    def consumers(self) -> defaultdict[Value, list[Node | None]]:
        """One entry for each use. A use as a result of the graph is None."""
        users: defaultdict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.operands:
                users[value].append(node)
        for value in self.outputs:
            users[value].append(None)
        return users

    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def decline(self, what: str, node: Node, reason: str) -> None:
        if (note := f"{what}: {node}: {reason}") not in self.notes:
            self.notes.append(note)

    def live_nodes(self) -> list[Node]:
        """Those that a result depends on."""
        live, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if live.intersection(node.outputs):
                live.update(node.operands)
                kept.append(node)
        return kept[::-1]

    def __repr__(self) -> str:
        defined = [*self.inputs, *(value for node in self.nodes for value in node.outputs)]
        names = {value: f"%{number}" for number, value in enumerate(defined)}

        def declare(values: Sequence[Value]) -> str:
            return ", ".join(f"{names[value]}: {value}" for value in values)

        def mention(value: Value | None) -> str:
            if value is None or value.constant is None:
                return "_" if value is None else names.get(value, "<undefined>")
            return f"constant {value}" if value.shape else str(value.constant.array)

        lines = [f"graph({declare(self.inputs)}):"]
        for node in self.nodes:
            moved = [mention(v) + _describe(node.moves_in.get(i, ())) for i, v in enumerate(node.inputs)]
            while moved[-1:] == ["_"]:
                moved.pop()
            given = [f"{name}={value!r}" for name, value in node.options.items() if _is_notable(name, value)]
            call = f"{node.op}({', '.join(moved + given)}){_describe(node.moves_out)}"
            lines.append(f"  {declare(node.outputs)} = {call}")
        count = len(self.outputs) - len(self.updated)
        lines += [
            f"  %{i}[...] = {mention(new)}" for i, new in zip(self.updated, self.outputs[count:], strict=True)
        ]
        lines.append(f"  return {', '.join(map(mention, self.outputs[:count]))}")
        return "\n".join(lines + [f"  # {note}" for note in self.notes])


_DEFAULTS = {
    "groups": 1,
    "alpha": 1,
    "layout": "NCHW",
    "padding_mode": "zeros",
    "algorithm": "auto",
    "activation": X,
}


def _is_notable(name: str, value: object) -> bool:
    if name in ("stride", "dilation", "padding", "output_padding") and isinstance(value, tuple):
        return bool(np.any(np.not_equal(value, "padding" not in name)))
    return value is not False and value != _DEFAULTS.get(name) and name not in ("blocked", "any_padding")


def _describe(moves: tuple[Move, ...]) -> str:
    return "".join(f".{name}{to}" for name, to in moves)
