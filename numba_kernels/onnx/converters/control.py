"""If, Loop and Scan. A branch cuts the graph, and a long loop calls its compiled body from Python."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from numba_kernels.graph.compiled import Compiled
from numba_kernels.graph.tracer import constant_key, current_tracer
from numba_kernels.onnx.closure import Closure
from numba_kernels.onnx.converters.constants import filled
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.sizes import Sizes, items_of
from numba_kernels.onnx.values import Tensor, is_known, like, widened
from numba_kernels.ops import movement
from shapes.errors import check_size
from shapes.symbolic.size import varies

_MOST_UNROLLED = 8
_COUNTER_TYPES = np.dtype(np.int64), np.dtype(bool)
_Turn = Callable[..., Sequence[Tensor]]


def _branch_types(input_types: Any, then_branch: Any, else_branch: Any) -> Any:
    return [a if a is not None else b for a, b in zip(then_branch(), else_branch(), strict=True)]


@converts("If", outputs=float("inf"), fixed=(0,), result_types=_branch_types)
def branch(condition: Tensor, /, *, then_branch: Closure, else_branch: Closure) -> list[Tensor]:
    if len(items := items_of(condition)) != 1:
        raise ValueError(f"its condition must be one value, but has shape {condition.shape}.")
    return then_branch() if items[0] else else_branch()


def _in_graph(value: Tensor) -> Tensor:
    return value.traced() if type(value) is Sizes else value


def _on_host(
    name: str, loop: Callable[..., Any], body: Closure, types: Any, state: dict[Any, Any], *operands: Tensor
) -> list[Tensor]:
    """Runs `loop(turn, *operands)` in each call. The constants that the body captures stay constants."""
    captured = list(map(_in_graph, body.captured))
    constants, run_body = [own if is_known(own) else None for own in captured], body.run
    varying = [own for own in captured if not is_known(own)]

    def turn(given: Sequence[Tensor], *arguments: Tensor) -> list[Tensor]:
        others = iter(given)
        results = run_body(types, [next(others) if own is None else own for own in constants], *arguments)
        return list(map(_in_graph, results))

    def run(
        *arrays: np.ndarray,
        count: int = len(varying),
        compiled: Any = Compiled(turn, "float32", free_axes=[None] * 64),
    ) -> Any:
        return loop(partial(compiled, arrays[:count]), *arrays[count:])

    key = tuple(own if own is None else constant_key(own) for own in constants), tuple(types)
    label = f"{name}: its compiled body, once for each turn"
    return current_tracer().on_host(label, state.setdefault(key, run), *varying, *operands)


def _stacked(parts: list[Tensor], port: Any) -> Tensor:
    if parts:
        return movement.stack(parts)
    sizes = (size if isinstance(size, int) else 0 for size in port.shape or ())
    return widened(np.empty((0, *sizes), np.float32 if port.dtype is None else port.dtype))


def _run_loop(
    ports: Any, turn: _Turn, trips: Tensor, goes_on: Tensor, *carried: Tensor
) -> list[Tensor] | None:
    """None if it turns out to need a value that only a call has."""
    kept: list[list[Tensor]] = [[] for _ in ports[1 + len(carried) :]]
    for number in count():
        if number >= trips.item():
            break
        if not is_known(goes_on):
            return None
        if not goes_on.item():
            break
        goes_on, *results = map(_in_graph, turn(np.array(number), goes_on, *carried))
        carried, scanned = tuple(results[: len(carried)]), results[len(carried) :]
        for parts, part in zip(kept, scanned, strict=True):
            check_size("Loop", "a scanned output", (number + 1, *part.shape), part.dtype.itemsize)
            parts.append(part)
    return [*carried, *map(_stacked, kept, ports[1 + len(carried) :])]


def _ignoring_condition(turn: _Turn, number: Tensor, goes_on: Tensor, *carried: Tensor) -> list[Tensor]:
    return [goes_on, *turn(number, goes_on, *carried)[1:]]


def _run_counted_loop(ports: Any, turn: _Turn, *operands: Tensor) -> list[Tensor] | None:
    return _run_loop(ports, partial(_ignoring_condition, turn), *operands)


@converts(
    "Loop", outputs=float("inf"), result_types=lambda types, body: body(*_COUNTER_TYPES, *types[2:])[1:]
)
def loop(
    trips: Tensor = None,
    condition: Tensor = None,
    /,
    *carried: Tensor,
    body: Closure,
    input_types: Any,
    state: dict[Any, Any],
) -> Any:
    if trips is None and condition is None:
        raise ValueError("it has neither a count nor a condition, so it would never end.")
    types, run = (
        (*_COUNTER_TYPES, *input_types[2:]),
        partial(_run_counted_loop if condition is None else _run_loop, body.outputs),
    )
    operands = (
        np.array(2**63 - 1) if trips is None else trips,
        np.array(True) if condition is None else condition,
        *carried,
    )
    is_short = is_known(operands[0]) and operands[0].item() <= _MOST_UNROLLED
    if is_short and (results := run(partial(body, types), *operands)) is not None:
        return results
    return _on_host("Loop", run, body, types, state, *operands)


def _run_scan(states: int, turn: _Turn, *operands: Tensor) -> list[Tensor]:
    """The scanned axes are first. An empty scan takes one turn on zeros, for its results' shapes."""
    carried, scanned = operands[:states], operands[states:]
    if not (length := scanned[0].shape[0]):
        trial = turn(*carried, *(filled(like(own, 0), own.shape[1:]) for own in scanned))
        return [*carried, *(_in_graph(own)[None][:0] for own in trial[states:])]
    turns = []
    for number in range(length):
        results = list(map(_in_graph, turn(*carried, *(own[number, ...] for own in scanned))))
        carried = tuple(results[:states])
        turns.append(results[states:])
    return [*carried, *map(movement.stack, zip(*turns, strict=True))]


@converts("Scan", since=9, outputs=float("inf"), result_types=lambda types, body: body(*types))
def scan(
    *operands: Tensor,
    body: Closure,
    num_scan_inputs: int,
    scan_input_axes: Any = (),
    scan_input_directions: Any = (),
    scan_output_axes: Any = (),
    scan_output_directions: Any = (),
    input_types: Any,
    state: dict[Any, Any],
) -> list[Tensor]:
    def option(values: Any, i: int) -> int:
        return values[i] if values else 0

    states = len(operands) - num_scan_inputs
    scanned = [
        np.moveaxis(own, option(scan_input_axes, i), 0)[:: 1 - 2 * option(scan_input_directions, i)]
        for i, own in enumerate(operands[states:])
    ]
    length, *others = (own.shape[0] for own in scanned)
    if any(own != length for own in others):
        raise ValueError(f"its scanned inputs have the lengths {[length, *others]}.")
    if varies(length) or length > _MOST_UNROLLED:
        results = _on_host(
            "Scan", partial(_run_scan, states), body, input_types, state, *operands[:states], *scanned
        )
    else:
        results = _run_scan(states, partial(body, input_types), *operands[:states], *scanned)
    outputs = (
        np.moveaxis(own[:: 1 - 2 * option(scan_output_directions, i)], 0, option(scan_output_axes, i))
        for i, own in enumerate(results[states:])
    )
    return [*results[:states], *outputs]
