"""The table of converters. Their positional parameters are inputs, and their keywords attributes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Signature, signature
from typing import Any, TypeVar

import numpy as np

from shapes.lazy import lazy

_Function = TypeVar("_Function", bound=Callable[..., Any])
SUPPLIED = ("outputs", "input_types", "state")
"""Keywords that are no attributes: the count of the node's outputs, the declared types of its inputs, and a
dict that is the node's own. An attribute that is a graph comes as a `Closure`."""


@dataclass(frozen=True)
class Converter:
    """An attribute annotated with a Literal takes only those values."""

    function: Callable[..., Any]
    since: int
    most_outputs: float
    fixed: tuple[int, ...]
    """The inputs whose values decide a shape. They come as arrays or as `Sizes`, and never traced."""
    reads: tuple[int, ...] | None
    """If given, the only inputs whose values matter: of the others it needs the shape or the type."""
    refuses: Callable[..., str] | None
    """Given the inputs that are constants of the file, and None for the rest: what is unsupported."""
    result_type: Callable[..., np.dtype | None] | None
    """Given the attributes, where they and not the operands decide it."""
    result_types: Callable[..., Sequence[np.dtype | None]] | None = None
    """Where the schema cannot say: given the inputs' types, and by name its bodies or `output_dtype`."""

    @lazy
    def signature(self) -> Signature:
        return signature(self.function)

    @lazy
    def supplied(self) -> tuple[str, ...]:
        return tuple(name for name in SUPPLIED if name in self.signature.parameters)


CONVERTERS: defaultdict[str, list[Converter]] = defaultdict(list)


def converts(
    op_type: str,
    *,
    since: int = 1,
    outputs: float = 1,
    fixed: tuple[int, ...] = (),
    reads: tuple[int, ...] | None = None,
    refuses: Callable[..., str] | None = None,
    result_type: Callable[..., np.dtype | None] | None = None,
    result_types: Callable[..., Sequence[np.dtype | None]] | None = None,
) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        converter = Converter(
            function,
            since,
            most_outputs=outputs,
            fixed=fixed,
            reads=reads,
            refuses=refuses,
            result_type=result_type,
            result_types=result_types,
        )
        CONVERTERS[op_type].append(converter)
        return function

    return register


def converter_for(op_type: str, opset: int) -> Converter | None:
    fitting = [converter for converter in CONVERTERS.get(op_type, []) if converter.since <= opset]
    return max(fitting, key=lambda converter: converter.since, default=None)
