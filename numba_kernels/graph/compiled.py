"""`compile`: a function as a graph, traced and optimised once for a whole range of sizes."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial, update_wrapper
from inspect import signature
from operator import is_
from types import MethodType
from typing import Any, Generic, Literal, Protocol, TypeVar, get_args, overload
from weakref import WeakValueDictionary

import numpy as np
from numpy import ndarray

from numba_kernels.graph.arguments import refuse_unfit, taken_in
from numba_kernels.graph.boundary import Ending
from numba_kernels.graph.executor import Linked
from numba_kernels.graph.ir import Graph
from numba_kernels.graph.lock import ProcessLock
from numba_kernels.graph.passes import passes_for
from numba_kernels.graph.per_instance import store_of
from numba_kernels.graph.profile import Profile, profile
from numba_kernels.graph.rebinding import Source, Wrapper
from numba_kernels.graph.recording import FreeAxes, Given, Part, Recipe, record
from numba_kernels.graph.segments import Segment, Stage, handed_over
from numba_kernels.graph.tracer import Algorithm, Constants, Tracer, constant_key, enclosing_tracer
from numba_kernels.kernels.launch.step import NO_SCRATCH
from numba_kernels.ops import targets
from numba_kernels.ops.prepared import remember
from numba_kernels.ops.weights import Weights
from numba_kernels.runtime.memory import allocator
from shapes import options

Precision = Literal["float32", "bfloat16", "int8", "int4"]
_PRECISIONS = get_args(Precision)
_ALGORITHMS = get_args(Algorithm)
_Result = TypeVar("_Result")


_Last = tuple[Ending, Linked, list[Any]]
"""A call's last segment, and its inputs."""
_TRACES_FOR_ONE_SIZE = 3
"""After so many, sizes are taken to keep changing, and no pass fixes them for the sake of speed."""
_MOST_SHORTCUTS = 32


def _shortcut(ending: Ending, linked: Linked) -> Callable[..., Any]:
    """The whole of a call, for arguments that need no intake."""
    if (
        ending.nest
        or len(linked.results) != 1
        or linked.results[0][2] is not None
        or linked.step.scratch_bytes
    ):
        return lambda arrays: ending.returned(linked(arrays))
    (shape, dtype, _), entry = linked.results[0], linked.step.entry
    allocate = allocator(shape, dtype)

    def call(arrays: Any, owner: Linked = linked) -> np.ndarray:
        """`owner` keeps alive what the entry points to."""
        entry(NO_SCRATCH, out := allocate(shape, dtype), *arrays)
        return out

    return call


class Compiled(Wrapper, Generic[_Result]):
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
        self._function, self._precision = function, precision
        self._trace_count = [0]  # in a list, which a method's twins share
        options.choice("compile", "algorithm", algorithm, _ALGORITHMS)
        self._algorithm, self._free_axes, self._traces = algorithm, free_axes, Stage()
        self._constants: Constants = WeakValueDictionary()
        self._lock = ProcessLock()
        self._shortcuts: OrderedDict[Hashable, Callable[[Any], Any]] = OrderedDict()
        self._intakes: OrderedDict[Hashable, tuple[Any, ...]] = OrderedDict()

    def _share(self, weights: Weights) -> None:
        """Let traces use these weights wherever they meet their array, rather than copy it."""
        self._constants[constant_key(weights.array)] = weights

    def _given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Given:
        if kwargs:
            call = signature(self._function).bind(*args, **kwargs)
            args, kwargs = call.args, call.kwargs
        return taken_in(args, kwargs)

    def _given_plain(self, arrays: tuple[np.ndarray, ...], shortcut: Hashable) -> Given:
        """For C-contiguous arrays, the intake depends on nothing but what is in `shortcut`."""
        if known := self._intakes.get(shortcut):
            key, nest, numbers = known
            return Given(key, nest, inputs := list(arrays), inputs, numbers, inputs)
        given = taken_in(arrays, {})
        if all(own is x and x.flags.c_contiguous for own, x in zip(given.inputs, arrays, strict=True)):
            remember(self._intakes, shortcut, (given.key, given.nest, given.numbers), _MOST_SHORTCUTS)
        return given

    def _record(self, given: Given, *, runnable: bool) -> list[Part]:
        with self._lock.here():
            self._trace_count[0] += runnable
            passes = passes_for(self._precision, may_fix_sizes=self._trace_count[0] <= _TRACES_FOR_ONE_SIZE)
            recipe = Recipe(self._function, self._constants, self._algorithm, passes, self._free_axes)
            return record(recipe, given, runnable=runnable)

    def _add_trace(self, given: Given) -> _Last:
        """It branches off from the segments that earlier traces have in common with it."""
        stage = self._traces
        for part in (parts := self._record(given, runnable=True)):
            assert part.executable
            found = stage.find(part.key, part.numbers)
            if not found or found[0].ending != part.ending:
                if any(axes is None or any(axes) for axes in self._free_axes or ()):
                    part.executable.compile_siblings()
                stage.add(Segment(part.key, part.executable, part.ending))
                found = stage.find(part.key, part.numbers)
            assert found
            stage = found[0].following
        refuse_unfit(parts[-1].ending, given)
        return parts[-1].ending, found[1], parts[-1].inputs  # type: ignore[index]

    def _known_last(self, given: Given) -> _Last | None:
        stage, key, inputs, numbers = self._traces, given.key, given.inputs, given.numbers
        while found := stage.find(key, numbers):
            (segment, linked), ending = found, found[0].ending
            refuse_unfit(ending, given)
            if ending.carried is None:
                return ending, linked, inputs
            key, more, carried, made, _ = handed_over(ending, linked(inputs))
            stage, inputs, numbers = segment.following, inputs + carried + made, numbers + more
        return None

    def _last(self, given: Given) -> _Last:
        """Runs every segment but the last, and traces if it must."""
        if last := self._known_last(given):
            return last
        with self._lock.here():
            return self._known_last(given) or self._add_trace(given)

    def _nested(self, tracer: Tracer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Result:
        function = Source(self._function).rebound(traces_new_arrays=tracer.traces_new_arrays)
        return tracer.record_nested(function, args, kwargs, self._algorithm)

    def __call__(self, *args: Any, **kwargs: Any) -> _Result:
        # Plain arrays that were met lately skip the intake, which would be most of a small call.
        shortcut: Any = (id(targets.forced),)
        for x in args:
            if type(x) is not ndarray:
                shortcut = None
                break
            shortcut += x.shape, x.strides, x.dtype
        if not kwargs and (found := self._shortcuts.get(shortcut)):
            return found(args)
        given = self._given_plain(args, shortcut) if shortcut and not kwargs else self._given(args, kwargs)
        if given.tracer:
            return self._nested(given.tracer, args, kwargs)
        try:
            ending, linked, inputs = self._last(given)
        except TypeError:
            if not (outer := enclosing_tracer()):
                raise
            # It may close over a value of the trace that calls it. Any other fault is raised again.
            return self._nested(outer, args, kwargs)
        is_whole = inputs is given.inputs and not ending.updated and all(map(is_, inputs, given.originals))
        if shortcut and is_whole and not kwargs:
            remember(self._shortcuts, shortcut, _shortcut(ending, linked), _MOST_SHORTCUTS)
        results = linked(inputs)
        for position in ending.updated:
            if inputs[position] is not given.originals[position]:
                given.originals[position][...] = inputs[position]
        return ending.returned(results)

    def _prepare(self, *args: Any) -> None:
        """All that a call would trace, plan and compile. It runs only the segments whose data is read."""
        self._last(self._given(args, {}))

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
        parts = self._record(given := self._given(args, kwargs), runnable=False)
        refuse_unfit(parts[-1].ending._replace(updated=()), given)
        return parts

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """The graph for these arguments, traced anew. Its contents may change in any release."""
        *earlier, last = self._shown(args, kwargs)
        graph = last.graph
        for part in reversed(earlier):
            purpose = f"call {host.name}" if (host := part.ending.host) else f"read a {part.graph.outputs[0]}"
            cut = f"cut after {len(part.graph.nodes)} more nodes, to {purpose}"
            graph.nodes, graph.notes = part.graph.nodes + graph.nodes, [*part.graph.notes, cut, *graph.notes]
        return graph

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """A table of the time, kernel and GFLOP/s of each node."""
        return profile(self._shown(args, kwargs))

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

    `fn` uses NumPy, our functions and layers, and arrays that it closes over, which are copied when it is
    traced. In any `precision`, inputs and results stay float32. `algorithm` is for
    every convolution that does not name its own. Also a decorator.

    >>> standardise = nk.compile(lambda x: (x - x.mean()) / x.std())
    >>> standardise(np.array([1.0, 5]))
    array([-1.,  1.])
    """
    options.choice("compile", "precision", precision, _PRECISIONS)
    options.choice("compile", "algorithm", algorithm, _ALGORITHMS)
    if fn is None:
        return partial(compile, precision=precision, algorithm=algorithm)
    if not callable(fn):
        raise TypeError(f"compile: fn must be a function or a layer, not {type(fn).__name__}.")
    return Compiled(fn, precision, algorithm)


compile.__module__ = "numba_kernels"
