"""What is known of a call when it is compiled. A user's cached function holds one, pickled."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from numba_kernels.ops.dispatch import Deferred, Operator, Options

_OPERANDS = ("x", "y", "a", "b", "weight", "bias", "residual", "q", "k", "v", "mask", "grad")
_OTHER_OPERANDS = {"prelu": ("alpha",), "clip": ("low", "high", "min", "max", "a_min", "a_max")}


def is_operand(function: str, name: str) -> bool:
    return name in _OPERANDS or name in _OTHER_OPERANDS.get(function, ())


@dataclass(frozen=True)
class Array:
    """At run time it comes as its address, its shape and its strides."""

    dtype: str
    rank: int


@dataclass(frozen=True)
class Number:
    """Compiled code cannot tell a bool, an int64 or a float64 from Python's, so those are weak."""

    dtype: str

    def of(self, value: Any) -> Any:
        scalar = np.dtype(self.dtype).type(value)
        return scalar.item() if self.dtype in ("bool", "int64", "float64") else scalar


def rebuilt(argument: Any, leaf: Callable[[Any], Any]) -> Any:
    """With `leaf` applied to each `Array` and `Number` in it, in order. All else is a constant."""
    if type(argument) is tuple:
        return tuple(rebuilt(item, leaf) for item in argument)
    return leaf(argument) if type(argument) in (Array, Number) else argument


class Caught(NamedTuple):
    operator: Operator
    operands: tuple[Any, ...]
    options: dict[str, Any]


class _Catcher(Deferred):
    def __init__(self, value: Any) -> None:
        self.value = value

    def take_over(self, operator: Operator, operands: tuple[Any, ...], out: Any, options: Options) -> Caught:
        return Caught(operator, tuple(operand and operand.value for operand in operands), dict(options or {}))


@dataclass(frozen=True)
class Call:
    name: str
    arguments: tuple[tuple[str, Any], ...]
    """By name: `out` if it is given, and then the others in the function's order. None of them is None."""
    result: Array
    operand_types: tuple[str | None, ...]
    """Those in which a template reads the operator's operands. Empty if every call goes through Python."""

    @property
    def function(self) -> Callable[..., Any]:
        return getattr(import_module("numba_kernels"), self.name)

    @property
    def looks_at_weights(self) -> bool:
        """Whether its plan, or even its type, depends on their values."""
        given = dict(self.arguments)
        has_integers = "weight" in given and np.dtype(given["x"].dtype).kind != "f"
        chooses = self.name in ("conv2d", "conv3d") and given.get("algorithm", "auto") == "auto"
        return chooses or (self.name.startswith("conv") and has_integers)

    def caught(self, values: dict[str, Any]) -> Caught:
        """The call of an operator that the function would make."""
        wrapped = {name: _Catcher(v) if is_operand(self.name, name) else v for name, v in values.items()}
        return self.function(**wrapped)

    def __call__(self, slot: int, is_serial: bool, *words: Any) -> Any:
        return import_module(f"{__package__}.sites").run_in_python(self, slot, is_serial, words)
