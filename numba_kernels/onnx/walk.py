"""The function that is traced for a model: it converts each node, and folds what depends on no input."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from numba_kernels.graph.traced import Traced
from numba_kernels.onnx import sizes
from numba_kernels.onnx.declared import Types, declared_types
from numba_kernels.onnx.nodes import Binder, BoundNode, deciding_shapes
from numba_kernels.onnx.values import Tensor, as_traced, cast, is_known, node_label, widened
from numba_kernels.ops.weights import Weights
from shapes import ShapeError
from shapes.errors import check_size
from shapes.symbolic.size import varies

_MOST_AXES = 8


def _read(value: Tensor) -> Tensor:
    """With its elements known, as far as they can be."""
    if type(value) is sizes.Sizes:
        return sizes.tensor_of(value.items, value.shape, value.dtype)
    return (
        sizes.tensor_of(value.tracer.read(value), value.shape, value.dtype)
        if type(value) is Traced
        else value
    )


def _is_short(value: Tensor, most: int) -> bool:
    return value is None or (not any(map(varies, value.shape)) and prod(value.shape) <= most)


def _results(node: BoundNode, inputs: list[Tensor], convert: Callable[..., Any], dtype: Any) -> Any:
    """Symbolic sizes stay on the tape through shape arithmetic. For other nodes they become traced values."""
    fixed, reads = node.converter.fixed, node.converter.reads
    inputs = [_read(x) if i in fixed or type(x) is sizes.Sizes else x for i, x in enumerate(inputs)]
    if sizes.Sizes not in map(type, inputs):
        return convert(*inputs)
    if is_known(*inputs) and all(_is_short(x, sizes.MOST_ITEMS) for x in inputs):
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


def _convert(node: BoundNode, inputs: list[Tensor], types: Types) -> list[Tensor]:
    supplied: dict[str, Any] = {}
    if "outputs" in node.converter.supplied:
        supplied["outputs"] = len(node.outputs)
    if "input_types" in node.converter.supplied:
        supplied["input_types"] = [types[name] for name in node.inputs]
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
        widened(result if isinstance(result, Traced | sizes.Sizes) else np.asarray(result))
        for result in results
    ]


def _last_uses(nodes: Sequence[BoundNode], results: Iterable[str]) -> list[list[str]]:
    """For each node, the values that are not needed after it."""
    seen, last_uses = {"", *results}, []
    for node in reversed(nodes):
        last_uses.append(names := list({*node.inputs, *node.outputs} - seen))
        seen.update(names)
    return last_uses[::-1]


class Walk:
    """Of the folded constants it keeps only those that the graph uses, which all traces then share."""

    def __init__(
        self,
        binder: Binder,
        initializer_types: Types,
        initializers: dict[str, Weights],
        attribute_tensors: Iterable[Weights],
    ) -> None:
        self.nodes, self._outputs = binder.nodes, binder.outputs
        self._inputs = [port.name for port in binder.inputs]
        self._defaults = [port.name for port in binder.defaults]
        self._initializers, self._initializer_types = initializers, initializer_types
        self.types = self._types_for({port.name: port.dtype for port in binder.inputs})
        self._last_uses = _last_uses(self.nodes, (port.name for port in self._outputs))
        self._deciding = deciding_shapes(self.nodes)
        self._kept = dict(initializers)
        self._owners = {id(held.array): held for held in (*initializers.values(), *attribute_tensors)}
        self._folded: frozenset[int] = frozenset()
        """The nodes that a trace has folded, and that later ones can skip."""

    def _types_for(self, inputs: Types) -> Types:
        return declared_types(self.nodes, self._initializer_types | inputs, self._outputs)

    def _keep(self, name: str, array: np.ndarray, share: Callable[[Weights], None]) -> np.ndarray:
        if name not in self._kept:
            self._kept[name] = self._owners.get(id(array)) or Weights(array)
            share(self._kept[name])
        return self._kept[name].array

    def __call__(self, share: Callable[[Weights], None], *arguments: Tensor) -> tuple[Tensor, ...]:
        """After the inputs may come the positions of some defaults, and then the values fed for those."""
        fed = dict(zip(self._inputs, arguments, strict=False))
        types = self.types
        if any(types[name] is None for name in fed):
            types = self._types_for({name: value.dtype for name, value in fed.items()})
        known, skipped = self._kept, self._folded
        if overrides := arguments[len(fed) :]:
            fed.update(zip((self._defaults[i] for i in overrides[0]), overrides[1:], strict=True))
            # What was folded may depend on a default.
            known, skipped = self._initializers, frozenset()
        constants, folded = known.keys() - fed.keys(), set(skipped)
        values: dict[str, Tensor] = {"": None, **{name: known[name].array for name in constants}}
        values.update((name, widened(value)) for name, value in fed.items())

        def keep(names: Iterable[str]) -> None:
            for name in constants.intersection(names):
                values[name] = self._keep(name, values[name], share)

        for number, node in enumerate(self.nodes):
            if number in skipped:
                continue
            if not (foldable := constants.issuperset(filter(None, node.inputs))):
                keep(node.inputs)
            inputs = [values[name] for name in node.inputs]
            if node.outputs[0] in self._deciding and sizes.is_shape_arithmetic(node.op_type):
                # Reading a size where it arises takes one cut, however many shapes follow from it.
                inputs = list(map(_read, inputs)) if all(_is_short(x, _MOST_AXES) for x in inputs) else inputs
            results = _convert(node, inputs, types)
            values.update(zip(node.outputs, results, strict=False))
            values[""] = None
            if foldable and is_known(*results):
                constants.update(filter(None, node.outputs))
                folded.add(number)
            elif foldable:
                keep(node.inputs)
            for name in self._last_uses[number]:
                del values[name]
        keep(names := [port.name for port in self._outputs])
        if not overrides:
            self._folded = frozenset(folded)
        results = [x.traced() if type(x) is sizes.Sizes else x for x in map(values.get, names)]
        return tuple(
            x if types[n] is None else cast(x, types[n]) for n, x in zip(names, results, strict=True)
        )
