"""The function that is traced for a model: it converts each node, and folds what depends on no input."""

from collections.abc import Callable, Iterable

import numpy as np

from numba_kernels.onnx import sizes
from numba_kernels.onnx.conversion import convert_node, is_short, last_uses, read
from numba_kernels.onnx.declared import Types, declared_types
from numba_kernels.onnx.nodes import Binder, deciding_shapes
from numba_kernels.onnx.pairs import with_pairs_folded
from numba_kernels.onnx.values import Tensor, cast, is_known, widened
from numba_kernels.ops.weights import Weights

_MOST_AXES = 8


class Walk:
    """Of the folded constants it keeps only those that the graph uses, which all traces then share."""

    def __init__(
        self,
        binder: Binder,
        initializer_types: Types,
        initializers: dict[str, Weights],
        attribute_tensors: Iterable[Weights],
    ) -> None:
        self._written, self._outputs = binder.nodes, binder.outputs
        self._inputs = [port.name for port in binder.inputs]
        self._defaults = [port.name for port in binder.defaults]
        self._initializers, self._initializer_types = initializers, initializer_types
        self.types = self._types_for({port.name: port.dtype for port in binder.inputs})
        constants = {name: held.array for name, held in initializers.items()}
        self.nodes = with_pairs_folded(
            binder.nodes, constants, self.types, (port.name for port in self._outputs)
        )
        self._last_uses = last_uses(self.nodes, (port.name for port in self._outputs))
        self._deciding = deciding_shapes(self.nodes)
        self._kept = dict(initializers)
        self._owners = {id(held.array): held for held in (*initializers.values(), *attribute_tensors)}
        self._folded: frozenset[int] = frozenset()
        """The nodes that a trace has folded, and that later ones can skip."""

    def _types_for(self, inputs: Types) -> Types:
        return declared_types(self._written, self._initializer_types | inputs, self._outputs)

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
            if not (foldable := constants.issuperset(filter(None, node.uses))):
                keep(node.uses)
            inputs = [values[name] for name in node.inputs]
            if node.outputs[0] in self._deciding and sizes.is_shape_arithmetic(node.op_type):
                # Reading a size where it arises takes one cut, however many shapes follow from it.
                inputs = list(map(read, inputs)) if all(is_short(x, _MOST_AXES) for x in inputs) else inputs
            results = convert_node(node, inputs, types, values)
            values.update(zip(node.outputs, results, strict=False))
            values[""] = None
            if foldable and is_known(*results):
                constants.update(filter(None, node.outputs))
                folded.add(number)
            elif foldable:
                keep(node.uses)
            for name in self._last_uses[number]:
                del values[name]
        keep(names := [port.name for port in self._outputs])
        if not overrides:
            self._folded = frozenset(folded)
        results = [x.traced() if type(x) is sizes.Sizes else x for x in map(values.get, names)]
        return tuple(
            x if types[n] is None else cast(x, types[n]) for n, x in zip(names, results, strict=True)
        )
