"""`compile`: a function as a graph, traced and optimised once for each set of shapes and types."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, update_wrapper
from inspect import signature
from itertools import count
from types import MethodType
from typing import Any, Generic, Literal, Protocol, TypeVar, get_args, overload
from weakref import WeakValueDictionary

import numpy as np

from numba_kernels.graph.executor import Executable
from numba_kernels.graph.ir import Graph
from numba_kernels.graph.lock import ProcessLock
from numba_kernels.graph.passes import optimise, passes_for
from numba_kernels.graph.per_instance import store_of
from numba_kernels.graph.profile import Profile, profile
from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import Algorithm, Constants, Fixed, constant_key, trace
from numba_kernels.ops import intake
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.targets import current_target
from numba_kernels.ops.weights import Weights
from shapes import options

Precision = Literal["float32", "bfloat16"]
_PRECISIONS = get_args(Precision)
_ALGORITHMS = get_args(Algorithm)
_MOST_TRACES = 32
_Result = TypeVar("_Result")


@dataclass
class _Trace:
    graph: Graph
    sequence: type | None
    fault_if_strided: str | None
    last_use: int
    executable: Executable | None = None
    """None until the first run, since looking at a graph compiles nothing."""


def _is_strided(argument: Any) -> bool:
    return not isinstance(argument, Blocked | Fixed) and not np.asarray(argument).flags.c_contiguous


class Compiled(Generic[_Result]):
    """Call it like the function. It is safe to call from several threads."""

    def __init__(
        self,
        function: Callable[..., _Result],
        precision: Precision,
        algorithm: Algorithm = "auto",
        *,
        sizes_vary: bool = False,
    ) -> None:
        """If `sizes_vary`, the first run also compiles the tiles that other sizes will need."""
        options.choice("compile", "precision", precision, _PRECISIONS)
        update_wrapper(self, function, updated=())
        self._function, self._precision, self._passes = function, precision, passes_for(precision)
        options.choice("compile", "algorithm", algorithm, _ALGORITHMS)
        self._algorithm, self._sizes_vary = algorithm, sizes_vary
        self._traces: dict[tuple[Any, ...], _Trace] = {}
        self._constants: Constants = WeakValueDictionary()
        self._clock = count()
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

    def _trace_for(self, args: Sequence[Any]) -> tuple[_Trace, list[Any]]:
        key: list[Any] = [current_target()]
        arguments: list[Any] = []
        inputs = []
        for argument in args:
            if argument is None or intake.is_python_scalar(argument):
                # It stays a Python scalar, so that it is as weak as in an eager call.
                key.append(repr(argument))
            elif type(argument) is Fixed:
                key.append((argument.array.shape, argument.array.dtype, argument.array.tobytes()))
                argument = Fixed(argument.array.copy())
            else:
                clean = argument
                if type(argument) is not Blocked:
                    array: Any = intake.as_array("compile", f"argument {len(arguments)}", argument)
                    clean = np.asarray(array, order="C")
                inputs.append(clean)
                # `+=` writes to a 0-D array, but not to a NumPy scalar, so the trace must tell them apart.
                argument = argument if isinstance(argument, np.generic) else clean
                key.append((type(argument), clean.shape, clean.dtype))
            arguments.append(argument)
        traced = self._traces.get(tuple(key)) or self._add_trace(tuple(key), arguments)
        traced.last_use = next(self._clock)
        if traced.fault_if_strided and any(map(_is_strided, args)):
            raise TypeError(traced.fault_if_strided)
        return traced, inputs

    def _add_trace(self, key: tuple[Any, ...], arguments: list[Any]) -> _Trace:
        with self._lock.here():
            if key not in self._traces:
                graph, sequence, fault = trace(self._function, arguments, self._constants, self._algorithm)
                self._traces[key] = _Trace(optimise(graph, self._passes), sequence, fault, next(self._clock))
                if len(self._traces) > _MOST_TRACES:
                    del self._traces[min(self._traces, key=lambda known: self._traces[known].last_use)]
            return self._traces[key]

    def _executable(self, traced: _Trace) -> Executable:
        if not traced.executable:
            with self._lock.here():
                if not traced.executable:
                    traced.executable = Executable(traced.graph)
                    if self._sizes_vary:
                        traced.executable.compile_siblings()
        return traced.executable

    def __call__(self, *args: Any, **kwargs: Any) -> _Result:
        args = self._positional(args, kwargs)
        for argument in args:
            if type(argument) is Traced:
                return argument.tracer.record_nested(self._function, args, self._algorithm)
        traced, inputs = self._trace_for(args)
        results = self._executable(traced)(inputs)
        return traced.sequence(results) if traced.sequence else results[0]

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

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """The graph for these arguments, after all passes. Its contents may change in any release."""
        return self._trace_for(self._positional(args, kwargs))[0].graph

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """A table of the time, kernel and GFLOP/s of each node."""
        traced, inputs = self._trace_for(self._positional(args, kwargs))
        return profile(self._executable(traced), inputs)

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
