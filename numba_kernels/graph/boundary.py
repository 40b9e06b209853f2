"""What goes into a trace, and what is known of how it ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numba_kernels.graph.ir import Value
from numba_kernels.graph.nesting import Nest, rebuilt
from numba_kernels.ops import intake
from numba_kernels.ops.blocked import Blocked
from shapes.view import Shape


@dataclass(frozen=True, eq=False)
class Fixed:
    """An argument whose values the trace may look at, so that they are part of what it is for."""

    array: np.ndarray


class Plain(NamedTuple):
    """A result that is no array."""

    value: Any


class Host(NamedTuple):
    """A function of arrays that runs in Python, between two segments. Equal ones must do the same."""

    name: str
    """As `profile` shows it."""
    function: Callable[..., Sequence[np.ndarray]]
    operands: int


class Ending(NamedTuple):
    """How a segment of a trace ends."""

    nest: Nest | None = None
    """The containers that the function returns."""
    leaves: tuple[Plain | None, ...] = ()
    """None for each that is an output of the graph."""
    fault_if_strided: str | None = None
    """Why the graph holds only for C-contiguous arguments, if that is so."""
    carried: tuple[int, ...] | None = None
    """Unless it is the last: the traced values, by their order of birth, that it hands to the next."""
    updated: tuple[int, ...] = ()
    """The inputs that the function writes to."""
    host: Host | None = None
    """It takes the first results, and its own join the next segment's inputs. Otherwise the first is read."""

    def returned(self, outputs: Sequence[Any]) -> Any:
        arrays = iter(outputs)
        return rebuilt(self.nest, (next(arrays) if own is None else own.value for own in self.leaves))


@dataclass(frozen=True, eq=False)
class Argument:
    """An array that the function is given, with sizes that may be symbolic."""

    value: Value
    is_scalar: bool = False

    @classmethod
    def like(
        cls, array: np.ndarray | np.generic | Blocked, shape: Shape, strides: Shape | None = None
    ) -> "Argument":
        dtype = intake.type_name("compile", "an argument", array.dtype)
        return cls(
            Value(shape, dtype, isinstance(array, Blocked), strides=strides), isinstance(array, np.generic)
        )
