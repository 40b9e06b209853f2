"""`compile`: a function as a graph, traced and optimised once for a whole range of sizes."""

import sys
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from inspect import signature
from types import MethodType
from typing import Any, Generic, Literal, Protocol, TypeVar, get_args, overload
from weakref import WeakValueDictionary

import numpy as np

from numba_kernels.graph.ir import Graph
from numba_kernels.graph.lock import ProcessLock
from numba_kernels.graph.passes import passes_for
from numba_kernels.graph.per_instance import store_of
from numba_kernels.graph.profile import Profile, profile
from numba_kernels.graph.recording import FreeAxes, Given, Part, Recipe, elements, record
from numba_kernels.graph.segments import Segment, Stage, fits_a_tape, sorted_out
from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import Algorithm, Constants, Ending, Fixed, constant_key
from numba_kernels.ops import intake
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.targets import current_target
from numba_kernels.ops.weights import Weights
from shapes import options
from shapes.symbolic.operations import LIMIT
from shapes.symbolic.size import fixed

Precision = Literal["float32", "bfloat16"]
_PRECISIONS = get_args(Precision)
_ALGORITHMS = get_args(Algorithm)
_Result = TypeVar("_Result")


def _is_strided(argument: Any) -> bool:
    return not isinstance(argument, Blocked | Fixed) and not np.asarray(argument).flags.c_contiguous


def _refuse_strided(ending: Ending, args: Sequence[Any]) -> None:
    if ending.fault_if_strided and any(map(_is_strided, args)):
        raise TypeError(ending.fault_if_strided)


class Compiled(Generic[_Result]):
    """Call it like the function. It is safe to call from several threads."""

    def __init__(
        self,
        function: Callable[..., _Result],
        precision: Precision,
        algorithm: Algorithm = "auto",
        *,
        free_axes: FreeAxes | None = None,
    ) -> None:
        """If `free_axes` name any, a trace also compiles the tiles that other sizes will need."""
        options.choice("compile", "precision", precision, _PRECISIONS)
        update_wrapper(self, function, updated=())
        self._function, self._precision, self._passes = function, precision, passes_for(precision)
        options.choice("compile", "algorithm", algorithm, _ALGORITHMS)
        self._algorithm, self._free_axes, self._traces = algorithm, free_axes, Stage()
        self._constants: Constants = WeakValueDictionary()
        self._lock = ProcessLock()

    def _share(self, weights: Weights) -> None:
        """Let traces use these weights wherever they meet their array, rather than copy it."""
        self._constants[constant_key(weights.array)] = weights

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if not kwargs:
            return args
        call = signature(self._function).bind(*args, **kwargs)
        given = set(kwargs)
        call.apply_defaults()
        if unplaced := sorted(given & call.kwargs.keys()):
            raise TypeError(f"compile: {unplaced} can only be named; bind them with functools.partial.")
        return call.args

    def _given(self, args: Sequence[Any]) -> Given:
        key: list[Any] = [current_target()]
        arguments: list[Any] = []
        inputs = []
        numbers: tuple[Any, ...] = ()
        for argument in args:
            # Inside another function's trace, a number may be one of its symbolic ones.
            kind = type(argument := fixed(argument))
            if kind is float and fits_a_tape(argument):
                key.append(float)
                numbers += (argument,)
            elif argument is None or kind in (bool, int, float):
                key.append(repr(argument))
            elif kind is Fixed:
                key.append((argument.array.shape, argument.array.dtype, argument.array.tobytes()))
                argument = Fixed(argument.array.copy())
            else:
                clean = argument
                if kind is not Blocked:
                    array: Any = intake.as_array("compile", f"argument {len(arguments)}", argument)
                    clean = np.asarray(array, order="C")
                inputs.append(clean)
                # `+=` writes to a 0-D array, but not to a NumPy scalar, so the trace must tell them apart.
                argument = argument if isinstance(argument, np.generic) else clean
                key.append((type(argument), len(clean.shape), clean.dtype))
                numbers += clean.shape
            arguments.append(argument)
        if max(numbers, default=0) >= LIMIT:
            huge, numbers = sorted_out(numbers)
            key.append(huge)
        return Given(tuple(key), arguments, inputs, numbers)

    def _record(self, given: Given, *, runnable: bool) -> list[Part]:
        recipe = Recipe(self._function, self._constants, self._algorithm, self._passes, self._free_axes)
        with self._lock.here():
            return record(recipe, given, runnable=runnable)

    def _add_trace(self, given: Given) -> None:
        """It branches off from the segments that earlier traces have in common with it."""
        stage = self._traces
        for part in self._record(given, runnable=True):
            assert part.executable
            found = stage.find(part.key, part.numbers)
            if not found or found[0].ending != part.ending:
                if any(axes is None or any(axes) for axes in self._free_axes or ()):
                    part.executable.compile_siblings()
                stage.add(segment := Segment(part.key, part.executable, part.ending))
            else:
                segment = found[0]
            stage = segment.following

    def _run(self, given: Given, args: Sequence[Any], runs_last: bool = True) -> Any:
        """None if it needs another trace."""
        stage, (key, _, inputs, numbers) = self._traces, given
        while found := stage.find(key, numbers):
            segment, linked = found
            _refuse_strided(segment.ending, args)
            if not runs_last and segment.ending.carried is None:
                return linked
            results = linked(inputs)
            if segment.ending.carried is None:
                return segment.ending.sequence(results) if segment.ending.sequence else results[0]
            key, read = sorted_out(elements(results[0]))
            stage, inputs, numbers = segment.following, inputs + results[1:], numbers + read
        return None

    def __call__(self, *args: Any, **kwargs: Any) -> _Result:
        args = self._positional(args, kwargs)
        for argument in args:
            if type(argument) is Traced:
                return argument.tracer.record_nested(self._function, args, self._algorithm)
        if (result := self._run(given := self._given(args), args)) is None:
            with self._lock.here():
                if (result := self._run(given, args)) is None:
                    self._add_trace(given)
                    result = self._run(given, args)
        if result is None:
            raise RuntimeError(
                "compile: the function took another path when it was run again on the same data."
            )
        return result

    def _prepare(self, *args: Any) -> None:
        """All that a call would trace, plan and compile. It runs only the segments whose data is read."""
        with self._lock.here():
            if self._run(given := self._given(args), args, runs_last=False) is None:
                self._add_trace(given)
                self._run(given, args, runs_last=False)

    def __get__(self, instance: Any, owner: type | None = None) -> "Compiled[_Result]":
        """As a method, it is compiled for each instance, whose arrays are its constants."""
        if instance is None:
            return self
        store = store_of(instance)
        if self not in store:
            store.setdefault(self, Compiled(self._function, self._precision, self._algorithm))
        # The instance holds the traces, and only this short-lived twin holds the instance: no cycle.
        bound = object.__new__(Compiled)
        method = MethodType(self._function, instance)
        vars(bound).update(vars(store[self]), _function=method, __wrapped__=method)
        return bound

    def __eq__(self, other: object) -> bool:
        """Like bound methods, two look-ups of one method on one instance are equal."""
        return isinstance(other, Compiled) and self._lock is other._lock

    def __hash__(self) -> int:
        return hash(self._lock)

    def _shown(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Part]:
        parts = self._record(self._given(args := self._positional(args, kwargs)), runnable=False)
        _refuse_strided(parts[-1].ending, args)
        return parts

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """The graph for these arguments, traced anew. Its contents may change in any release."""
        *earlier, last = (part.graph for part in self._shown(args, kwargs))
        for graph in reversed(earlier):
            cut = f"cut after {len(graph.nodes)} more nodes, to read a {graph.outputs[0]}"
            last.nodes, last.notes = graph.nodes + last.nodes, [*graph.notes, cut, *last.notes]
        return last

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """A table of the time, kernel and GFLOP/s of each node."""
        return profile([(part.graph, part.inputs) for part in self._shown(args, kwargs)])

    def __reduce__(self) -> Any:
        """Like a function, it pickles by name; graphs are traced again."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return compile, (self._function, self._precision, self._algorithm)


class _Decorator(Protocol):
    def __call__(self, fn: Callable[..., _Result], /) -> Compiled[_Result]: ...


# Our overloaded functions and layers match the first, rather than be taken to give a Blocked.
@overload
def compile(
    fn: Callable[..., np.ndarray], precision: Precision = "float32", algorithm: Algorithm = "auto"
) -> Compiled[np.ndarray]: ...
@overload
def compile(
    fn: Callable[..., _Result], precision: Precision = "float32", algorithm: Algorithm = "auto"
) -> Compiled[_Result]: ...
@overload
def compile(*, precision: Precision = "float32", algorithm: Algorithm = "auto") -> _Decorator: ...


def compile(
    fn: Callable[..., Any] | None = None, precision: Precision = "float32", algorithm: Algorithm = "auto"
) -> Any:
    """Run `fn` as one fused graph, without the reorders, allocations and Python between its calls.

    `fn` uses our functions and layers, + - * / @, basic indexing, and arrays that it closes over, which are
    copied when it is traced. With precision="bfloat16" inputs and results stay float32. `algorithm` is for
    every convolution that does not name its own. Also a decorator.
    """
    options.choice("compile", "precision", precision, _PRECISIONS)
    options.choice("compile", "algorithm", algorithm, _ALGORITHMS)
    if fn is None:
        return partial(compile, precision=precision, algorithm=algorithm)
    if not callable(fn):
        raise TypeError(f"compile: fn must be a function or a layer, not {type(fn).__name__}.")
    return Compiled(fn, precision, algorithm)


compile.__module__ = "numba_kernels"
