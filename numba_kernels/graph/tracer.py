"""Records the calls that a function makes as a graph of plain values. Layout is chosen later, by a pass."""

import pickle
from collections.abc import Callable, MutableMapping, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numba_kernels.graph.ir import RESIDUAL, Graph, Node, Value
from numba_kernels.graph.planning import cast_node, make_node, reorder_node, result_for
from numba_kernels.graph.traced import Traced
from numba_kernels.ops import intake
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.dispatch import OPERATORS, Operator, Trait
from numba_kernels.ops.weights import Weights
from shapes.broadcast import trailing_axes
from shapes.view import Shape, View, storage_shape

_SMALL = 1024
Constants = MutableMapping[Any, Weights]


_tracer: ContextVar["Tracer"] = ContextVar("tracer")


def current_tracer() -> "Tracer":
    return _tracer.get()


def constant_key(array: np.ndarray) -> tuple[Any, ...]:
    """Finds the likely copy of an array: a small one by its contents, and a large one by its address."""
    return array.shape, array.dtype, array.tobytes() if array.size <= _SMALL else array.ctypes.data


@lru_cache(maxsize=64)
def _stand_in(shape: Shape, dtype: np.dtype, blocked: bool) -> np.ndarray | Blocked:
    """An array without memory, on which an operator's intake can decide types as it does for a real one."""
    array = np.broadcast_to(np.zeros((), dtype), storage_shape(shape) if blocked else shape)
    return Blocked._wrap(array, shape[1]) if blocked else array


class Fixed(NamedTuple):
    """An argument whose values the trace may look at, so that they are part of what it is for."""

    array: np.ndarray


class Tracer:
    """`constants` lets the traces of one function share their copies, and so their packed forms."""

    def __init__(self, constants: Constants) -> None:
        self.graph = Graph()
        self._constants = constants
        self._values: dict[Weights, Value] = {}
        self.finished = False

    def add(self, node: Node) -> Value:
        self.graph.nodes.append(node)
        return node.output

    def _move(self, op: str, value: Value, to: Any) -> Value:
        return self.add(make_node(op, None, [value], to=to))

    def value_of(self, op: str, operand: Any, dtype: str | None = None) -> Value:
        if isinstance(operand, Traced):
            if operand.tracer is not self or self.finished:
                raise TypeError(
                    f"{op}: this traced value is from another trace; return values, do not store them."
                )
            if dtype in (None, operand.value.type_name):
                return operand.value
            return self.add(cast_node(operand.value, dtype))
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
        _refuse_out(name, out)
        taken = operator.take_in(
            name, *(_stand_in(v.shape, v.dtype, v.blocked) if isinstance(v, Traced) else v for v in operands)
        )
        inputs: list[Value | None] = []
        for given, clean in zip(operands, taken, strict=True):
            if isinstance(given, Traced) and given.dtype.kind in "fV" and clean.dtype.kind in "biu":
                raise TypeError(f"{name}: a traced float cannot be cast into a result of type {clean.dtype}.")
            source = given if isinstance(given, Traced) else clean
            inputs.append(None if clean is None else self.value_of(name, source, intake.dtype_of(clean)))
        blocked = [isinstance(clean, Blocked) for clean in taken]
        views = [
            View.dense(v.shape, v.type_name, blocked=b) if v else None
            for v, b in zip(inputs, blocked, strict=True)
        ]
        try:
            options = pickle.loads(pickle.dumps(options))
            result = result_for(operator, views, options)
        except (TypeError, AttributeError, pickle.PicklingError):
            # An option may not even pickle. The planner itself says best what is wrong.
            operator.plan(taken, None, options)
            raise
        return Traced(self, self._add_plain(operator, inputs, options, blocked), result.blocked)

    def _add_plain(
        self, operator: Operator, inputs: list[Any], options: dict[str, Any], blocked: list[bool]
    ) -> Value:
        """The same call on plain values, in the one spelling that the passes know."""
        channels_last = options.get("layout") == "NHWC"
        if operator.name in ("to_blocked", "from_blocked"):
            axes = (0, 2, 3, 1) if operator.name == "from_blocked" else (0, 3, 1, 2)
            moves = channels_last and (operator.name == "from_blocked" or not blocked[0])
            return self._move("transpose", inputs[0], axes) if moves else inputs[0]
        if channels_last and blocked[0]:
            options["layout"] = "NCHW"
        elif channels_last and Trait.EPILOGUE in operator.traits and blocked[RESIDUAL]:
            inputs[RESIDUAL] = self._move("transpose", inputs[RESIDUAL], (0, 2, 3, 1))
        if Trait.ELEMENTWISE in operator.traits and "axis" in options:
            short = min((0, 1), key=lambda i: len(inputs[i].shape))
            trailing = trailing_axes(operator.name, inputs[0].shape, inputs[1].shape, options.pop("axis"))
            inputs[short] = self._move("reshape", inputs[short], inputs[short].shape + (1,) * trailing)
        if operator.name == "Linear":
            operator, options["transpose_b"] = OPERATORS["matmul"], True
        return self.add(make_node(operator.name, operator, inputs, **options))

    def record_move(self, op: str, operands: list[Any], out: Any, options: dict[str, Any]) -> Any:
        _refuse_out(op, out)
        values = [self.value_of(op, operand, options.get("dtype")) for operand in operands]
        if op == "split":
            self.add(node := make_node(op, None, [*values], **options))
            return [Traced(self, piece) for piece in node.outputs]
        if op not in ("stack", "concatenate"):
            return Traced(self, self._move(op, values[0], options["to"]))
        axis = options["axis"]
        if op == "stack":
            values = [self._move("reshape", v, (*v.shape[:axis], 1, *v.shape[axis:])) for v in values]
        return Traced(
            self, self.add(make_node("concatenate", OPERATORS["concatenate"], [*values], axis=axis))
        )


def _refuse_out(op: str, out: Any) -> None:
    if out is not None:
        raise TypeError(
            f"{op}: out= cannot be traced, since the graph owns its buffers. Use the returned value."
        )


def trace(
    function: Callable[..., Any], arguments: Sequence[Any], constants: Constants
) -> tuple[Graph, type | None]:
    """The graph, and the kind of sequence that the function returns, if it returns one."""
    tracer = Tracer(constants)
    graph, stand_ins = tracer.graph, []
    for argument in arguments:
        if isinstance(argument, np.ndarray | Blocked):
            value = Value(argument.shape, intake.dtype_of(argument), isinstance(argument, Blocked))
            graph.inputs.append(value)
            argument = Traced(
                tracer, tracer.add(reorder_node(value)) if value.blocked else value, value.blocked
            )
        stand_ins.append(argument.array if isinstance(argument, Fixed) else argument)
    token = _tracer.set(tracer)
    try:
        returned = function(*stand_ins)
        sequence = next((kind for kind in (tuple, list) if isinstance(returned, kind)), None)
        for result in returned if sequence else [returned]:
            if not isinstance(result, Traced | Blocked | np.ndarray | np.generic):
                raise TypeError(
                    f"compile: fn must return an array or a tuple of them, not {type(result).__name__}."
                )
            value = tracer.value_of("compile", result)
            blocked = result.blocked if isinstance(result, Traced) else isinstance(result, Blocked)
            graph.outputs.append(tracer.add(reorder_node(value)) if blocked else value)
    finally:
        tracer.finished = True
        _tracer.reset(token)
    return graph, sequence
