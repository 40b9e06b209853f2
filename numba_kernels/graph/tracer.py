"""Records the calls that a function makes as a graph of plain values. Layout is chosen later, by a pass."""

import pickle
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import chain
from typing import Any, Literal
from weakref import ref

import numpy as np

from numba_kernels.graph.aliasing import Hazard, Order, Place
from numba_kernels.graph.boundary import Argument, Ending, Fixed, Host, Plain
from numba_kernels.graph.ir import RESIDUAL, Graph, Node, Value
from numba_kernels.graph.nesting import flattened, mapped
from numba_kernels.graph.planning import (
    call,
    cast_node,
    checked,
    make_node,
    move_node,
    moves_of,
    reorder_node,
)
from numba_kernels.graph.protocol import FORMS
from numba_kernels.graph.traced import Traced
from numba_kernels.ops import intake, movement
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.dispatch import OPERATORS, Operator
from numba_kernels.ops.out import unwrapped
from numba_kernels.ops.traits import Trait
from numba_kernels.ops.weights import Weights
from shapes import ShapeError, dtypes
from shapes.broadcast import check_broadcasts_to, trailing_axes
from shapes.elementwise.expression import X
from shapes.symbolic.frozen import frozen, thawed
from shapes.symbolic.size import Size, all_fixed, fixed, present, varies
from shapes.view import Shape, View, storage_shape

_SMALL = 1024
Algorithm = Literal["auto", "direct"]
Constants = MutableMapping[Any, Weights]


_tracer: ContextVar["Tracer"] = ContextVar("tracer")


def current_tracer() -> "Tracer":
    return _tracer.get()


def enclosing_tracer() -> "Tracer | None":
    return _tracer.get(None)


def constant_key(array: np.ndarray) -> tuple[Any, ...]:
    """Finds the likely copy of an array: a small one by its contents, and a large one by its address."""
    return array.shape, array.dtype, array.tobytes() if array.size <= _SMALL else array.ctypes.data


@lru_cache(maxsize=64)
def _stand_in(shape: Shape, dtype: np.dtype, blocked: bool) -> np.ndarray | Blocked:
    """An array without memory, on which an operator's intake can decide types as it does for a real one."""
    array = np.broadcast_to(np.zeros((), dtype), storage_shape(shape) if blocked else shape)
    return Blocked._wrap(array, shape[1]) if blocked else array


def _for_intake(operand: Any) -> Any:
    if isinstance(operand, Traced):
        return _stand_in(tuple(map(present, operand.shape)), operand.dtype, operand.blocked)
    return present(operand)


Reader = Callable[[Graph, Ending], list[Any]]
"""Runs a segment, and gives the elements of its first result, or the values that its host makes."""


class Tracer:
    """`constants` lets the traces of one function share their copies, and so their packed forms."""

    def __init__(
        self,
        constants: Constants,
        algorithm: Algorithm,
        reader: Reader | None,
        *,
        traces_new_arrays: bool = False,
    ) -> None:
        self.graph, self._reader, self.traces_new_arrays = Graph(), reader, traces_new_arrays
        self._born: list[ref[Traced]] = []
        self._numbers: dict[Value, list[Any]] = {}
        self._algorithm = algorithm
        self.fault_if_strided: str | None = None
        self._constants = constants
        self._values: dict[Weights, Value] = {}
        self._stale: dict[Value, list[Hazard]] = {}
        self.finished = False
        self._tapes: list[list[Node]] = []
        self._taped: dict[Value, Traced] = {}

    def add(self, node: Node) -> Value:
        for nodes in (self.graph.nodes, *self._tapes):
            nodes.append(node)
        return node.output

    @property
    def is_taping(self) -> bool:
        return bool(self._tapes)

    @contextmanager
    def taping(self) -> Iterator[list[Node]]:
        """Lists the nodes that are added meanwhile. Their values outlive any cut of the graph."""
        self._tapes.append(tape := list[Node]())
        try:
            yield tape
        finally:
            self._tapes.pop()

    def _move(self, op: str, value: Value, to: Any) -> Value:
        return self.add(move_node(op, value, to))

    def adopt(self, traced: Traced) -> None:
        self._born.append(ref(traced))

    def ramp(self, shape: Shape, dtype: str, start: Any, step: Any = 0) -> Traced:
        """Evenly spaced numbers, where any of the arguments may be symbolic."""
        return Traced(self, self.add(call("ramp", shape=shape, dtype=dtype, start=start, step=step)))

    def read(self, operand: Traced) -> list[Any]:
        """Its elements, as symbolic numbers. This ends a segment, which hands on every value still in use."""
        value = self.value_of("item", operand)
        if value.constant:
            return value.constant.array.ravel().tolist()
        if value not in self._numbers:
            all_fixed(value.shape)
            self._numbers[value] = self._cut([value], None)
        return self._numbers[value]

    def on_host(self, name: str, function: Callable[..., Any], *operands: Any) -> list[Traced]:
        """The arrays that a function gives in each call, with symbolic sizes. This too ends a segment."""
        made = self._cut([self.value_of(name, own) for own in operands], Host(name, function, len(operands)))
        self.graph.inputs += made
        return [Traced(self, value) for value in made]

    def _cut(self, first: list[Value], host: Host | None) -> list[Any]:
        if not self._reader:
            raise TypeError(
                "bind: a step is one graph, so it cannot branch on its data or take a size from it."
            )
        graph, inputs, alive = self.graph, set(self.graph.inputs), {}
        for node in chain(*self._tapes[:1]):
            self._taped |= {
                own: Traced(self, own) for own in (*node.operands, *node.outputs) if own not in self._taped
            }
        for number, born in enumerate(self._born):
            if (traced := born()) is not None:
                alive[number] = traced.place.memory.value
                traced.forget_value()
        carried = {own: number for number, own in alive.items() if not (own.constant or own in inputs)}
        graph.outputs, self.graph = [*first, *carried], Graph([*graph.inputs, *carried])
        self.refuse_stale_results(graph)
        return self._reader(
            graph, Ending(fault_if_strided=self.fault_if_strided, carried=tuple(carried.values()), host=host)
        )

    def refuse(self, hazards: list[Hazard]) -> None:
        for hazard in hazards:
            if not hazard.only_if_strided:
                raise TypeError(hazard.message)
            self.fault_if_strided = self.fault_if_strided or hazard.message

    def _read(self, op: str, operand: Traced) -> Value:
        """A value that has missed a write is a fault only if a result turns out to depend on this use."""
        if not (hazards := operand.place.hazards(op)):
            return operand.value
        self._stale[use := self._move("reshape", operand.value, operand.shape)] = hazards
        return use

    def value_at(self, place: Place) -> Value:
        value = place.memory.value
        for op, to in place.moves:
            value = self._move(op, value, to)
        return value

    def write(self, op: str, target: Traced, source: Traced) -> None:
        """The source is cast and broadcast."""
        self._check_own(op, target)
        place, memory = target.place, target.place.memory
        if place.read_only:
            raise ValueError(f"{op}: the result of a broadcast is read-only.")
        check_broadcasts_to(op, "the value", source.shape, target.shape, "the array that is written to")
        if source.place.memory is memory and source.place.view == place.view:
            return
        value = self.value_of(op, source, memory.value.type_name)
        if place.view == View.dense(memory.value.shape, "uint8"):
            memory.value = value if value.shape == target.shape else self._move("expand", value, target.shape)
        else:
            memory.value = self.add(call("assign", memory.value, value, to=place.moves, expression=X))
        place.note_write(op)

    def flat(self, x: Traced) -> Traced:
        """As np.ravel, which copies whatever is not contiguous."""
        view = movement.reshape(x, -1)
        is_sure = x.place.memory.order is Order.C or x.ndim != 1
        if x.place.view.is_contiguous and is_sure:
            return view  # type: ignore[return-value]
        if x.place.view.is_contiguous:
            return Traced(self, x.value, place=x.place.doubted())
        return Traced(self, value := self.value_of("ravel", view), place=x.place.copied(value))

    def refuse_stale_results(self, graph: Graph) -> None:
        for node in graph.live_nodes() if self._stale else ():
            self.refuse(self._stale.get(node.output, []))

    def _check_own(self, op: str, operand: Traced) -> None:
        if operand.tracer is not self or self.finished:
            raise TypeError(
                f"{op}: this traced value is from another trace; return values, do not store them."
            )

    def value_of(self, op: str, operand: Any, dtype: str | None = None) -> Value:
        if isinstance(operand, Traced):
            self._check_own(op, operand)
            value = self._read(op, operand)
            return value if dtype in (None, value.type_name) else self.add(cast_node(value, dtype))
        if not isinstance(operand, Weights):
            array = intake.as_array(op, "a constant", operand)
            operand = self._copy_of(array.astype(intake.numpy_type(dtype), copy=False) if dtype else array)
        return self._values.setdefault(operand, Value.of(operand))

    def _copy_of(self, array: np.ndarray) -> Weights:
        key = constant_key(array)
        known = self._constants.get(key)
        if known is None or (known.array is not array and known.array.tobytes() != array.tobytes()):
            known = self._constants[key] = Weights(array)
        return known

    def record(
        self, operator: Operator, operands: tuple[Any, ...], out: Any, options: dict[str, Any]
    ) -> Traced:
        name = operator.name
        for option in (option for option, held in options.items() if type(held) is Traced):
            raise TypeError(f"{name}: {option} must be a number, not a traced array. Write it out in NumPy.")
        taken = operator.take_in(name, *map(_for_intake, operands))
        inputs: list[Value | None] = []
        for given, clean in zip(operands, taken, strict=True):
            if isinstance(given, Traced) and given.dtype.kind in "fV" and clean.dtype.kind in "biu":
                raise TypeError(f"{name}: a traced float cannot be cast into a result of type {clean.dtype}.")
            given = self.as_run_time_value(given, clean) if type(given) is Size else given
            source = given if isinstance(given, Traced) else clean
            inputs.append(None if clean is None else self.value_of(name, source, intake.dtype_of(clean)))
        blocked = [isinstance(clean, Blocked) for clean in taken]
        views = [
            View.dense(v.shape, v.type_name, blocked=b) if v else None
            for v, b in zip(inputs, blocked, strict=True)
        ]
        try:
            options = thawed(*frozen(options))
            result = checked(operator, views, options).result
        except (TypeError, AttributeError, pickle.PicklingError):
            # An option may not even pickle. The planner itself says best what is wrong.
            operator.plan(taken, None, options)
            raise
        value = self._add_plain(operator, inputs, options, blocked)
        return self._into(name, Traced(self, value, result.blocked), out)

    def _into(self, op: str, result: Traced, out: Any) -> Traced:
        if (out := unwrapped(op, out)) is None:
            return result
        if type(out) is not Traced or out.is_scalar:
            raise TypeError(f"{op}: out= must be a traced array, such as an argument or np.empty_like(x).")
        if (out.dtype, out.blocked) != (result.dtype, result.blocked):
            raise TypeError(f"{op}: out has type {out.dtype}, but the result has type {result.dtype}.")
        if out.shape != result.shape:
            raise ShapeError(f"{op}: out has shape {out.shape}, but the result has shape {result.shape}.")
        self.write(op, out, result)
        return out

    def as_run_time_value(self, number: Any, clean: np.ndarray) -> Any:
        """A symbolic number in the type that the intake gave it, or else that number fixed."""
        dtype = intake.dtype_of(clean)
        low, high = dtypes.extremes(dtype)
        fits = dtype in dtypes.FLOATS or (
            isinstance(number, int) and dtype != "bool" and low <= number <= high
        )
        return self.ramp((), dtype, number) if fits and varies(number) else fixed(number)

    def _add_plain(
        self, operator: Operator, inputs: list[Any], options: dict[str, Any], blocked: list[bool]
    ) -> Value:
        """The same call on plain values, in the one spelling that the passes know."""
        channels_last, rank = options.get("layout", "").endswith("C"), len(inputs[0].shape) if inputs else 0
        to_first, to_last = (0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)
        if operator.name in ("to_blocked", "from_blocked"):
            axes = to_last if operator.name == "from_blocked" else to_first
            moves = channels_last and (operator.name == "from_blocked" or not blocked[0])
            return self._move("transpose", inputs[0], axes) if moves else inputs[0]
        if channels_last and blocked[0]:
            options["layout"] = "NC" + options["layout"][1:-1]
        elif channels_last and any(blocked[RESIDUAL:]) and len(inputs[RESIDUAL].shape) == rank:
            inputs[RESIDUAL] = self._move("transpose", inputs[RESIDUAL], to_last)
        if Trait.ELEMENTWISE in operator.traits and "axis" in options:
            short = min((0, 1), key=lambda i: len(inputs[i].shape))
            trailing = trailing_axes(operator.name, inputs[0].shape, inputs[1].shape, options.pop("axis"))
            inputs[short] = self._move("reshape", inputs[short], inputs[short].shape + (1,) * trailing)
        if options.get("algorithm") == "auto":
            options["algorithm"] = self._algorithm
        if operator is OPERATORS["Linear"]:
            operator, options["transpose_b"] = OPERATORS["matmul"], True
        node = make_node(operator.name, operator, inputs, **options)
        if self.is_taping and node.activation != X and not node.has(Trait.ACTIVATION):
            # A gradient needs what the activation was given. Where it does not, a pass fuses them again.
            plain = self.add(make_node(node.op, operator, inputs, **{**node.options, "activation": X}))
            return self.value_of(
                node.op, FORMS["activation"](node.activation, Traced(self, plain)), node.output.type_name
            )
        return self.add(node)

    def record_move(self, op: str, operands: list[Any], out: Any, options: dict[str, Any]) -> Any:
        if op not in ("stack", "concatenate"):
            pieces = self._record_views(op, operands[0], options)
            return pieces if op == "split" else pieces[0]
        values = [self.value_of(op, operand, options["dtype"]) for operand in operands]
        axis = options["axis"]
        if axis is None:
            values, axis = [self._move("reshape", v, (v.view.size,)) for v in values], 0
        if op == "stack":
            values = [self._move("reshape", v, (*v.shape[:axis], 1, *v.shape[axis:])) for v in values]
        joined = self.add(make_node("concatenate", OPERATORS["concatenate"], [*values], axis=axis))
        return self._into(op, Traced(self, joined), out)

    def _record_views(self, op: str, x: Traced, options: dict[str, Any]) -> list[Traced]:
        """A view reads nothing, so it may be of the part of x that no write has touched."""
        self._check_own(op, x)
        node = make_node(op, None, [x.value], **options)
        source = Place.new(x.value) if x.blocked or x.is_scalar else x.place
        views = []
        for value, move in zip(node.outputs, moves_of(node), strict=True):
            if (place := source.viewed(move)) is None:
                node = node.with_input(0, self._read(op, x))
                place = source.copied(value)
            views.append(Traced(self, value, place=place))
        if node.outputs:
            self.add(node)
        return views

    def record_nested(
        self, function: Callable[..., Any], args: Any, kwargs: Any, algorithm: Algorithm
    ) -> Any:
        """Another compiled function joins this graph. As ever, its results are the caller's own."""
        outer = self._algorithm
        self._algorithm = outer if algorithm == "auto" else algorithm
        try:
            returned = function(*args, **kwargs)
        finally:
            self._algorithm = outer
        return mapped(
            lambda own: own.copied("compile") if type(own) is Traced and not own.is_scalar else own, returned
        )

    def _stand_in(self, argument: Any) -> Any:
        if type(argument) is not Argument:
            return argument.array if type(argument) is Fixed else argument
        self.graph.inputs.append(value := argument.value)
        if value.blocked:
            return Traced(self, self.add(reorder_node(value)), blocked=True)
        stand_in = Traced(self, value, place=Place.new(value, Order.C_IF_ARGUMENTS_ARE))
        stand_in.is_scalar = argument.is_scalar
        return stand_in

    def _add_result(self, result: Any) -> Plain | None:
        if not isinstance(result, Traced | Blocked | np.ndarray | np.generic):
            if not (result is None or isinstance(result, int | float | str)):
                raise TypeError(
                    f"compile: fn must return arrays, which may be nested, not {type(result).__name__}."
                )
            return Plain(fixed(result))
        value = self.value_of("compile", result)
        blocked = result.blocked if isinstance(result, Traced) else isinstance(result, Blocked)
        self.graph.outputs.append(self.add(reorder_node(value)) if blocked else value)
        return None

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Graph, Ending]:
        """The last segment. Any before it have gone to the `reader`."""
        stand_ins, token = list(map(self._stand_in, arguments)), _tracer.set(self)
        arrays = [(own, own.value) for own in stand_ins if type(own) is Traced]
        try:
            nest = flattened(function(*stand_ins), results := [])  # type: ignore[var-annotated]
            leaves = tuple(map(self._add_result, results))
            for position, (array, given) in enumerate(arrays):
                self.refuse(array.place.hazards("compile"))
                if array.value is not given:
                    self.graph.outputs.append(
                        self.add(reorder_node(array.value)) if array.blocked else array.value
                    )
                    self.graph.updated += (position,)
        finally:
            self.finished = True
            _tracer.reset(token)
        self.refuse_stale_results(self.graph)
        return self.graph, Ending(nest, leaves, self.fault_if_strided, updated=self.graph.updated)
