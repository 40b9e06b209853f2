"""`compile`: a function as a graph, traced and optimised once for each set of shapes and types."""

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, update_wrapper
from inspect import signature
from itertools import count
from types import MethodType
from typing import Any, Literal, get_args, overload
from weakref import WeakValueDictionary

import numpy as np

from numba_kernels.graph.executor import Executable
from numba_kernels.graph.ir import Graph
from numba_kernels.graph.passes import optimise, passes_for
from numba_kernels.graph.profile import Profile, profile
from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import Constants, Fixed, constant_key, trace
from numba_kernels.ops import intake
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.dispatch import current_target
from numba_kernels.ops.weights import Weights
from shapes import options

Precision = Literal["float32", "bfloat16"]
Algorithm = Literal["auto", "direct"]
_PRECISIONS = get_args(Precision)
_MOST_TRACES = 32


@dataclass
class _Trace:
    graph: Graph
    sequence: type | None
    last_use: int
    executable: Executable | None = None
    """None until the first run, since looking at a graph compiles nothing."""


class Compiled:
    """Call it like the function. It is safe to call from several threads."""

    def __init__(
        self,
        function: Callable[..., Any],
        precision: Precision,
        algorithm: Algorithm = "auto",
        *,
        sizes_vary: bool = False,
    ) -> None:
        """If `sizes_vary`, the first run also compiles the tiles that other sizes will need."""
        options.choice("compile", "precision", precision, _PRECISIONS)
        update_wrapper(self, function, updated=())
        self._function, self._precision, self._passes = function, precision, passes_for(precision)
        self._algorithm = options.choice("compile", "algorithm", algorithm, get_args(Algorithm))
        self._sizes_vary = sizes_vary
        self._traces: dict[tuple[Any, ...], _Trace] = {}
        self._constants: Constants = WeakValueDictionary()
        self._clock = count()
        self._lock = threading.RLock()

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
                if type(argument) is not Blocked:
                    array: Any = intake.as_array("compile", f"argument {len(arguments)}", argument)
                    argument = np.asarray(array, order="C")
                key.append((type(argument), argument.shape, argument.dtype))
                inputs.append(argument)
            arguments.append(argument)
        traced = self._traces.get(tuple(key)) or self._add_trace(tuple(key), arguments)
        traced.last_use = next(self._clock)
        return traced, inputs

    def _add_trace(self, key: tuple[Any, ...], arguments: list[Any]) -> _Trace:
        with self._lock:
            if key not in self._traces:
                graph, sequence = trace(self._function, arguments, self._constants)
                self._traces[key] = _Trace(optimise(graph, self._passes), sequence, next(self._clock))
                if len(self._traces) > _MOST_TRACES:
                    del self._traces[min(self._traces, key=lambda known: self._traces[known].last_use)]
            return self._traces[key]

    def _executable(self, traced: _Trace) -> Executable:
        if not traced.executable:
            with self._lock:
                if not traced.executable:
                    traced.executable = Executable(traced.graph)
                    if self._sizes_vary:
                        traced.executable.compile_siblings()
        return traced.executable

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = self._positional(args, kwargs)
        if any(type(argument) is Traced for argument in args):
            return self._function(*args)
        traced, inputs = self._trace_for(args)
        results = self._executable(traced)(inputs)
        return traced.sequence(results) if traced.sequence else results[0]

    def __get__(self, instance: Any, owner: type | None = None) -> "Compiled":
        """As a method, it is compiled for each instance, whose arrays are its constants."""
        if instance is None:
            return self
        name = f"_compiled {getattr(self._function, '__qualname__', id(self))}"
        if name not in vars(instance) or vars(instance)[name]._function.__self__ is not instance:
            vars(instance)[name] = Compiled(MethodType(self._function, instance), self._precision)
        return vars(instance)[name]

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
        return compile, (self._function, self._precision)


@overload
def compile(fn: Callable[..., Any], precision: Precision = "float32") -> Compiled: ...
@overload
def compile(*, precision: Precision = "float32") -> Callable[[Callable[..., Any]], Compiled]: ...


def compile(fn: Callable[..., Any] | None = None, precision: Precision = "float32") -> Any:
    """Run `fn` as one fused graph, without the reorders, allocations and Python between its calls.

    `fn` uses our functions and layers, + - * / @, basic indexing, and arrays that it closes over, which are
    copied when it is traced. With precision="bfloat16" inputs and results stay float32. Also a decorator.
    """
    options.choice("compile", "precision", precision, _PRECISIONS)
    if fn is None:
        return partial(compile, precision=precision)
    if not callable(fn):
        raise TypeError(f"compile: fn must be a function or a layer, not {type(fn).__name__}.")
    return Compiled(fn, precision)


compile.__module__ = "numba_kernels"
