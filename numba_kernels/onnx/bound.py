"""Nodes that have found their converters, and graphs of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numba_kernels.onnx.ports import Port
from numba_kernels.onnx.registry import Converter


@dataclass(frozen=True, eq=False)
class Body:
    """A branch, a loop's body or an operator's function. Its nodes are in running order."""

    inputs: tuple[Port, ...]
    nodes: list["BoundNode"]
    outputs: tuple[Port, ...]
    captured: tuple[str, ...]


@dataclass(frozen=True)
class BoundNode:
    label: str
    op_type: str
    opset: int
    converter: Converter
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    bodies: Mapping[str, Body]
    uses: tuple[str, ...]
    """Its inputs, and what its bodies capture."""
    state: dict[Any, Any]
    """For its converter to keep things in, from one trace to the next."""
