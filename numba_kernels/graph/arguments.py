"""Takes in the arguments of a compiled function."""

from dataclasses import is_dataclass
from typing import Any

import numpy as np

from numba_kernels.graph.boundary import Ending, Fixed
from numba_kernels.graph.nesting import Nest, flattened
from numba_kernels.graph.recording import Given, strides_of
from numba_kernels.graph.segments import fits_a_tape, sorted_out
from numba_kernels.graph.traced import Traced
from numba_kernels.ops import intake
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.out import may_overlap_itself
from numba_kernels.ops.targets import current_target
from shapes.symbolic.operations import LIMIT
from shapes.symbolic.size import fixed

_MOST_OVERLAP_WORK = 100_000
_OPTIONS = str | type | np.dtype


def _is_data(held: Any) -> bool:
    """A list of numbers, or of such lists, is taken as the array that it spells."""
    if not isinstance(held, list):
        return False
    while isinstance(held, list | tuple) and held:
        held = held[0]
    return isinstance(held, int | float | list)


def _is_read_in_place(array: np.ndarray) -> bool:
    """Others are scattered along their rows, so that one copy costs less than each use would."""
    has_rows = array.ndim < 2 or array.strides[-1] in (0, array.itemsize)
    return has_rows and not (
        array.flags.writeable and may_overlap_itself(array.shape, array.strides, array.itemsize)
    )


def taken_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Given:
    leaves: list[Any] = []
    positional = Nest(tuple, None, tuple(flattened(own, leaves, _is_data) for own in args))
    named = Nest(dict, tuple(kwargs), tuple(flattened(own, leaves, _is_data) for own in kwargs.values()))
    for leaf in leaves:
        if type(leaf) is Traced:
            return Given(None, None, [], [], (), [], leaf.tracer)
    key: list[Any] = [current_target(), nest := Nest(tuple, None, (positional, named))]
    arguments, inputs, originals = list[Any](), list[Any](), list[Any]()
    numbers: tuple[Any, ...] = ()
    for leaf in leaves:
        # Inside another function's trace, a number may be one of its symbolic ones.
        kind = type(argument := fixed(leaf))
        if kind is float and fits_a_tape(argument):
            key.append(float)
            numbers += (argument,)
        elif argument is None or kind in (bool, int, float):
            key.append(repr(argument))
        elif kind is Fixed:
            key.append((argument.array.shape, argument.array.dtype, argument.array.tobytes()))
            argument = Fixed(argument.array.copy())
        elif kind is not np.ndarray and isinstance(argument, _OPTIONS):
            key.append((kind, argument))
        elif kind is not np.ndarray and is_dataclass(kind) and not hasattr(argument, "__array__"):
            raise TypeError(
                f"compile: argument {len(arguments)} is the dataclass {kind.__name__}. "
                "Pass its arrays in a tuple, a NamedTuple, a list or a dict."
            )
        else:
            clean = argument
            if kind is not Blocked:
                array: Any = intake.as_array("compile", f"argument {len(arguments)}", argument)
                clean = (
                    array
                    if array.flags.c_contiguous or _is_read_in_place(array)
                    else np.asarray(array, order="C")
                )
            inputs.append(clean)
            originals.append(argument)
            # `+=` writes to a 0-D array, but not to a NumPy scalar, so the trace must tell them apart.
            argument = argument if isinstance(argument, np.generic) else clean
            key.append((type(argument), len(clean.shape), clean.dtype, bool(strides := strides_of(clean))))
            numbers += clean.shape + strides
        arguments.append(argument)
    if max(numbers, default=0) >= LIMIT:
        huge, numbers = sorted_out(numbers)
        key.append(huge)
    return Given(tuple(key), nest, arguments, inputs, numbers, originals)


def _overlap(a: Any, b: Any) -> bool:
    a, b = (own._data if type(own) is Blocked else own for own in (a, b))
    try:
        return isinstance(b, np.ndarray) and np.shares_memory(a, b, max_work=_MOST_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def refuse_unfit(ending: Ending, given: Given) -> None:
    """Checks what a trace has assumed of the arrays themselves, before anything is written."""
    arrays = given.originals
    if ending.fault_if_strided and not all(
        type(x) is Blocked or np.asarray(x).flags.c_contiguous for x in arrays
    ):
        raise TypeError(ending.fault_if_strided)
    for position in ending.updated:
        if not isinstance(written := arrays[position], np.ndarray | Blocked):
            raise TypeError(
                f"compile: the function writes to an argument that is a {type(written).__name__}."
            )
        if isinstance(written, np.ndarray) and not written.flags.writeable:
            raise ValueError("compile: the function writes to an argument that is read-only.")
        if any(_overlap(written, other) for i, other in enumerate(arrays) if i != position):
            raise TypeError(
                "compile: the function writes to an argument that shares memory with another. Pass a copy, "
                "or pass the whole array and take its parts inside."
            )
