"""Converts one node, or all those of a body."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from numba_kernels.graph.traced import Traced
from numba_kernels.onnx import sizes
from numba_kernels.onnx.bound import Body, BoundNode
from numba_kernels.onnx.closure import Closure
from numba_kernels.onnx.declared import Types, body_types
from numba_kernels.onnx.values import Tensor, as_traced, is_known, node_label, widened
from shapes import ShapeError
from shapes.errors import check_size
from shapes.symbolic.size import varies


def read(value: Tensor) -> Tensor:
    """With its elements known, as far as they can be."""
    if type(value) is sizes.Sizes:
        return sizes.tensor_of(value.items, value.shape, value.dtype)
    return (
        sizes.tensor_of(value.tracer.read(value), value.shape, value.dtype)
        if type(value) is Traced
        else value
    )


def is_short(value: Tensor, most: int) -> bool:
    return value is None or (not any(map(varies, value.shape)) and prod(value.shape) <= most)


def _results(node: BoundNode, inputs: list[Tensor], convert: Callable[..., Any], dtype: Any) -> Any:
    """Symbolic sizes stay on the tape through shape arithmetic. For other nodes they become traced values."""
    fixed, reads = node.converter.fixed, node.converter.reads
    inputs = [read(x) if i in fixed or type(x) is sizes.Sizes else x for i, x in enumerate(inputs)]
    if sizes.Sizes not in map(type, inputs):
        return convert(*inputs)
    if is_known(*inputs) and all(is_short(x, sizes.MOST_ITEMS) for x in inputs):
        found = sizes.moved(node.op_type, inputs, convert)
        if found is None and dtype is not None and not node.attributes.get("fmod"):
            found = sizes.computed(node.op_type, inputs, dtype)
        if found is not None:
            return found
    for i, x in enumerate(inputs):
        if i not in fixed and (reads is None or i in reads) and type(x) is sizes.Sizes:
            inputs[i] = x.traced()
    if fixed and 0 not in fixed and type(inputs[0]) is np.ndarray:
        inputs[0] = as_traced(inputs[0])
    return convert(*inputs)


def convert_node(
    node: BoundNode, inputs: list[Tensor], types: Types, values: Mapping[str, Tensor]
) -> list[Tensor]:
    """`values` has what its bodies capture."""
    supplied: dict[str, Any] = {name: _closure(body, types, values) for name, body in node.bodies.items()}
    if "outputs" in node.converter.supplied:
        supplied["outputs"] = len(node.outputs)
    if "input_types" in node.converter.supplied:
        pairs = zip(map(types.get, node.inputs), inputs, strict=True)
        supplied["input_types"] = [x.dtype if own is None and x is not None else own for own, x in pairs]
    if "state" in node.converter.supplied:
        supplied["state"] = node.state
    node_label.set(node.label)
    try:
        convert = partial(node.converter.function, **node.attributes, **supplied)
        results = _results(node, inputs, convert, types.get(node.outputs[0]))
        results = results if isinstance(results, list | tuple) else [results]
        for result in results:
            if isinstance(result, Traced):
                check_size(node.op_type, "the result", result.shape, result.dtype.itemsize)
    except NotImplementedError as error:
        raise NotImplementedError(f"{node.label}: {error}") from None
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        raise (ShapeError if isinstance(error, ShapeError) else ValueError)(
            f"{node.label}: {error}"
        ) from error
    if len(results) < len(node.outputs):
        raise ValueError(f"{node.label}: it has {len(node.outputs)} outputs, but gives {len(results)}.")
    return [
        result
        if result is None
        else widened(result if isinstance(result, Traced | sizes.Sizes) else np.asarray(result))
        for result in results
    ]


def last_uses(nodes: Sequence[BoundNode], results: Iterable[str]) -> list[list[str]]:
    """For each node, the values that are not needed after it."""
    seen, found = {"", *results}, []
    for node in reversed(nodes):
        found.append(names := list({*node.uses, *node.outputs} - seen))
        seen.update(names)
    return found[::-1]


def run_body(body: Body, types: Types, values: Mapping[str, Tensor]) -> list[Tensor]:
    """`values` has its inputs, and what it captures."""
    known, names = {**values, "": None}, [port.name for port in body.outputs]
    for node, spent in zip(body.nodes, last_uses(body.nodes, names), strict=True):
        known |= zip(
            node.outputs,
            convert_node(node, [known[name] for name in node.inputs], types, known),
            strict=False,
        )
        known[""] = None
        for name in spent:
            del known[name]
    return [known[name] for name in names]


def _closure(body: Body, around: Types, values: Mapping[str, Tensor]) -> Closure:
    def run(given_types: Sequence[Any], captured: Sequence[Tensor], *arguments: Tensor) -> list[Tensor]:
        names = *body.captured, *(port.name for port in body.inputs)
        return run_body(
            body,
            body_types(body, around, given_types),
            dict(zip(names, (*captured, *arguments), strict=True)),
        )

    return Closure(run, [values[name] for name in body.captured], body.outputs)
