"""One trace of a function, on symbolic sizes, as a chain of optimised segments."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numba_kernels.graph.boundary import Argument, Ending
from numba_kernels.graph.executor import Executable
from numba_kernels.graph.ir import Graph
from numba_kernels.graph.nesting import Nest, rebuilt
from numba_kernels.graph.outside import keeping_containers, keeping_state
from numba_kernels.graph.passes import Pass, optimise
from numba_kernels.graph.planning import remembering_checks
from numba_kernels.graph.protocol import FORMS
from numba_kernels.graph.rebinding import Source
from numba_kernels.graph.segments import Numbers, fits_a_tape, handed_over
from numba_kernels.graph.tracer import Algorithm, Constants, Tracer
from numba_kernels.ops.blocked import Blocked
from shapes.symbolic.scope import Scope

FreeAxes = Sequence[Sequence[bool] | None]
"""For each of the first arguments, the axes whose sizes may change, or None for all. Later ones have none."""


class Given(NamedTuple):
    """The arguments of a call, taken in."""

    key: Hashable
    """All that is fixed for a trace."""
    nest: Nest | None
    """Of the positional arguments and the named ones, as a pair."""
    arguments: list[Any]
    """Its leaves."""
    inputs: list[Any]
    """The arrays among them."""
    numbers: Numbers
    """The sizes and any strides of those, and the floats, in the order of the arguments."""
    originals: list[Any]
    """What the caller gave for each of the inputs, which may be a copy."""
    tracer: Any = None
    """If an argument is traced, the call is part of that trace, and the rest is unset."""


@dataclass
class Part:
    """A segment, and what this call gave it."""

    key: Hashable
    graph: Graph
    ending: Ending
    inputs: list[Any]
    numbers: Numbers
    executable: Executable | None
    outputs: Sequence[Any] = ()
    """Unless it is the last, which has not run."""


@dataclass(frozen=True)
class Recipe:
    function: Callable[..., Any]
    constants: Constants
    algorithm: Algorithm
    passes: Sequence[Pass]
    free_axes: FreeAxes | None


def strides_of(array: Any) -> tuple[int, ...]:
    """In elements. None are given if it is contiguous."""
    is_strided = type(array) is np.ndarray and not array.flags.c_contiguous
    return tuple(stride // array.itemsize for stride in array.strides) if is_strided else ()


class _Recording:
    def __init__(
        self,
        recipe: Recipe,
        given: Given,
        source: Source,
        traces_new_arrays: bool,
        *,
        general: bool,
        runnable: bool,
    ) -> None:
        function = source.rebound(traces_new_arrays=traces_new_arrays)

        def with_nested_arguments(*leaves: Any) -> Any:
            args, kwargs = rebuilt(given.nest, iter(leaves))
            return keeping_containers(function, args, kwargs)

        self._recipe, self._general, self._scope = recipe, general, Scope()
        self._key, self._inputs, self._numbers = given.key, given.inputs, given.numbers
        self.parts: list[Part] = []
        # A model's converters use NumPy on sizes, and need plain results.
        self._scope.on_ufunc = FORMS["ufunc"] if recipe.free_axes is None else None
        try:
            with remembering_checks():
                arguments = list(map(self._symbolic, range(len(given.arguments)), given.arguments))
                tracer = Tracer(
                    recipe.constants, recipe.algorithm, self._read, traces_new_arrays=traces_new_arrays
                )
                self._finish(*tracer.run(with_nested_arguments, arguments), runnable)
        finally:
            self._scope.is_open, self._scope.on_ufunc = False, None

    def _symbolic(self, position: int, argument: Any) -> Any:
        if type(argument) is float and fits_a_tape(argument):
            return self._scope.number(argument, self._general)
        if not isinstance(argument, np.ndarray | np.generic | Blocked) or isinstance(argument, str):
            return argument
        declared, rank = self._recipe.free_axes, len(argument.shape)
        free = (
            None if declared is None else declared[position] if position < len(declared) else [False] * rank
        )
        sizes = zip(argument.shape, free or [True] * rank, strict=True)
        shape = tuple(self._input(n, self._scope.extent, varies) for n, varies in sizes)
        strides = tuple(self._input(stride, self._scope.number) for stride in strides_of(argument))
        return Argument.like(argument, shape, strides or None)

    def _input(self, value: Any, new: Callable[[Any, bool], Any], varies: bool = True) -> Any:
        """A value that no tape can hold is in the key, and 0 stands for it."""
        if fits_a_tape(value):
            return new(value, varies and self._general)
        self._scope.number(0)
        return value

    def _finish(self, graph: Graph, ending: Ending, runnable: bool) -> Executable | None:
        optimise(graph, self._recipe.passes)
        executable = Executable(graph, self._scope) if runnable else None
        self.parts.append(Part(self._key, graph, ending, self._inputs, self._numbers, executable))
        return executable

    def _read(self, graph: Graph, ending: Ending) -> list[Any]:
        executable = self._finish(graph, ending, runnable=True)
        linked = executable and executable.linked(self._numbers)
        assert linked
        self.parts[-1].outputs = outputs = linked(self._inputs)
        self._key, numbers, carried, made, values = handed_over(ending, outputs)
        self._inputs, self._numbers = self._inputs + carried + made, self._numbers + numbers
        if not ending.host:
            return [self._input(value, self._scope.number) for value in values]
        return [
            Argument.like(own, tuple(self._input(n, self._scope.extent) for n in own.shape)).value
            for own in made
        ]


def trace_of(function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Graph, Ending]:
    """One graph, for fixed sizes."""
    return Tracer({}, "auto", None).run(Source(function).rebound(), arguments)


def record(recipe: Recipe, given: Given, *, runnable: bool) -> list[Part]:
    """Unless it is to be `runnable`, the last segment compiles nothing."""
    with keeping_state(source := Source(recipe.function)):
        return _first_that_works(recipe, given, source, runnable)


def _first_that_works(recipe: Recipe, given: Given, source: Source, runnable: bool) -> list[Part]:
    reason = "the function calls type(), which a symbolic number cannot fool"
    # New arrays stay NumPy's, on which everything works, unless the function turns out to need otherwise.
    ways = (False, True)[: 1 + source.makes_arrays]
    for traces_new_arrays in () if source.uses("type") else ways:
        try:
            return _Recording(recipe, given, source, traces_new_arrays, general=True, runnable=runnable).parts
        except Exception as error:
            # Code in C may refuse a symbolic size. If the fault is any other, a later trace raises it again.
            reason = f"symbolic ones gave {type(error).__name__}: {error}"
    for traces_new_arrays in ways:
        with suppress(*[TypeError, ValueError] * (traces_new_arrays is not ways[-1])):
            parts = _Recording(
                recipe, given, source, traces_new_arrays, general=False, runnable=runnable
            ).parts
            break
    parts[-1].graph.notes.append(f"traced for just these sizes, since {reason}")
    return parts
