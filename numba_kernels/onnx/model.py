"""A loaded model: a compiled function that walks the model's nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from numba_kernels.graph.compiled import Compiled, Precision
from numba_kernels.graph.ir import Graph
from numba_kernels.graph.profile import Profile
from numba_kernels.graph.tracer import Fixed
from numba_kernels.onnx.nodes import Binder, BoundNode, Port, fixed_values
from numba_kernels.onnx.values import Context, context, is_known
from numba_kernels.ops import intake
from numba_kernels.ops.stored import opened, stamped
from numba_kernels.ops.weights import Weights
from shapes import ShapeError


def _convert(node: BoundNode, inputs: list[Any]) -> Sequence[Any]:
    try:
        results = node.converter.function(*inputs, **node.attributes)
    except NotImplementedError as error:
        raise NotImplementedError(f"{node.label}: {error}") from None
    except (ValueError, TypeError, IndexError) as error:
        raise (ShapeError if isinstance(error, ShapeError) else ValueError)(
            f"{node.label}: {error}"
        ) from error
    results = results if isinstance(results, list | tuple) else [results]
    if len(results) < len(node.outputs):
        raise ValueError(f"{node.label}: it has {len(node.outputs)} outputs, but gives {len(results)}.")
    return results


def _checked(port: Port, value: Any) -> np.ndarray:
    """As the type that the model declares, if the values mean the same in it."""
    name = f"input {port.name!r}"
    array = intake.as_array("model", name, value)
    if port.shape is not None:
        sizes = zip(port.shape, array.shape, strict=False)
        if array.ndim != len(port.shape) or any(isinstance(want, int) and want != got for want, got in sizes):
            raise ShapeError(f"model: {name} has shape {array.shape}, but the model takes {port.shape}.")
    if port.dtype is None:
        return array
    try:
        return np.asarray(intake.as_side_operand("model", name, array, intake.TYPE_NAMES[port.dtype]))
    except TypeError:
        raise ValueError(
            f"model: {name} holds {array.dtype} values that its type, {port.dtype}, cannot."
        ) from None


class Model:
    """Call it with arrays, by position or by name. Make one with `load_onnx`.

    `inputs` and `outputs` list the name, shape and dtype of each. It is safe to call from several threads.
    """

    def __init__(
        self, structure: onnx.ModelProto, arrays: dict[str, np.ndarray], precision: Precision
    ) -> None:
        binder = Binder(structure, arrays)
        self.inputs: list[Port] = binder.inputs
        self.outputs: list[Port] = binder.outputs
        self._structure, self._precision, self._nodes = structure, precision, binder.nodes
        self._fixed = fixed_values(self._nodes)
        symbolic = any(not isinstance(size, int) for port in self.inputs for size in port.shape or ())
        self._compiled = Compiled(self._walk, precision, sizes_vary=symbolic)
        self._initializers = tuple(arrays)
        # These grow by the values that depend on no input, which every trace then shares.
        self._constants: dict[str, Weights] = {}
        while arrays:
            self._keep(*arrays.popitem())

    def _keep(self, name: str, array: np.ndarray) -> np.ndarray:
        self._constants[name] = weights = Weights(array)
        self._compiled._share(weights)
        return weights.array

    def _walk(self, *inputs: Any) -> tuple[Any, ...]:
        values: dict[str, Any] = {
            "": None,
            **{name: weights.array for name, weights in self._constants.items()},
        }
        values.update(zip((port.name for port in self.inputs), inputs, strict=True))
        token = context.set(state := Context())
        try:
            for state.node, node in enumerate(self._nodes):
                if all(name in self._constants for name in node.outputs):
                    continue
                constant = all(name in self._constants for name in node.inputs if name)
                results = _convert(node, [values[name] for name in node.inputs])
                for name, result in zip(node.outputs, results, strict=False):
                    if name:
                        result = np.asarray(result) if is_known(result) else result
                        values[name] = self._keep(name, result) if constant and is_known(result) else result
        finally:
            context.reset(token)
        return *(values[port.name] for port in self.outputs), *state.checks

    def _arguments(self, arrays: Sequence[Any], by_name: Mapping[str, Any]) -> list[Any]:
        names = [port.name for port in self.inputs]
        given = dict(zip(names, arrays, strict=False))
        if len(arrays) > len(names):
            raise ValueError(f"model: got {len(arrays)} inputs, but it takes {len(names)}: {names}.")
        for name in by_name:
            if name not in names or name in given:
                fault = "given twice" if name in given else "unknown"
                raise ValueError(f"model: input {name!r} is {fault}; it takes {names}.")
        given.update(by_name)
        if missing := [name for name in names if given.get(name) is None]:
            raise ValueError(f"model: inputs {missing} are missing.")
        checked = [(port.name, _checked(port, given[port.name])) for port in self.inputs]
        return [Fixed(array) if name in self._fixed else array for name, array in checked]

    def _run(self, arrays: Sequence[Any], by_name: Mapping[str, Any]) -> list[np.ndarray]:
        results = self._compiled(*self._arguments(arrays, by_name))
        for low, high, size, node in results[len(self.outputs) :]:
            if low < -size or high >= size:
                index = low if low < -size else high
                raise ValueError(
                    f"{self._nodes[node].label}: index {index} is out of range for an axis of size {size}."
                )
        return list(results[: len(self.outputs)])

    def __call__(self, /, *arrays: Any, **arrays_by_name: Any) -> Any:
        """One array, or a tuple if the model has several outputs."""
        results = self._run(arrays, arrays_by_name)
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[np.ndarray]:
        """The named outputs, or all of them, as onnxruntime's `run` gives them."""
        names = [port.name for port in self.outputs]
        if unknown := [name for name in output_names or () if name not in names]:
            raise ValueError(f"model: outputs {unknown} are unknown; it has {names}.")
        results = self._run((), input_feed)
        return [results[names.index(name)] for name in output_names] if output_names else results

    def graph(self, /, *arrays: Any, **arrays_by_name: Any) -> Graph:
        """The graph for these inputs, after all passes. Its contents may change in any release."""
        return self._compiled.graph(*self._arguments(arrays, arrays_by_name))

    def profile(self, /, *arrays: Any, **arrays_by_name: Any) -> Profile:
        """A table of the time, kernel and GFLOP/s of each node."""
        return self._compiled.profile(*self._arguments(arrays, arrays_by_name))

    def __repr__(self) -> str:
        sides = (
            ", ".join(f"{p.name}: {p.dtype}{p.shape}" for p in ports) for ports in (self.inputs, self.outputs)
        )
        return "Model({}) -> ({})".format(*sides)

    def __getstate__(self) -> dict[str, Any]:
        arrays = {name: self._constants[name].array for name in self._initializers}
        return stamped(
            structure=self._structure.SerializeToString(), arrays=arrays, precision=self._precision
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        contents = opened("model", state)
        structure = onnx.load_model_from_string(contents["structure"])
        Model.__init__(self, structure, dict(contents["arrays"]), contents["precision"])
