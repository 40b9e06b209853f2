"""A loaded model: a compiled function that walks the model's nodes."""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from numba_kernels.graph.boundary import Fixed
from numba_kernels.graph.compiled import Algorithm, Compiled, Precision
from numba_kernels.graph.ir import Graph
from numba_kernels.graph.profile import Profile
from numba_kernels.graph.recording import FreeAxes
from numba_kernels.onnx.description import ModelMetadata, NodeArg, metadata, node_arg
from numba_kernels.onnx.nodes import Binder
from numba_kernels.onnx.pairs import is_quantised
from numba_kernels.onnx.ports import Port, checked
from numba_kernels.onnx.reading import Contents, read_model
from numba_kernels.onnx.values import widened
from numba_kernels.onnx.walk import Walk
from numba_kernels.ops.stored import opened, stamped
from numba_kernels.ops.weights import Weights
from numba_kernels.runtime.shelf import shelved, worth_shelving


def _as_weights(arrays: dict[str, np.ndarray], *, widen: bool) -> dict[str, Weights]:
    """It empties `arrays` as it goes, so that no more than one is held twice."""
    for name in arrays if widen else ():
        arrays[name] = widened(arrays[name])
    if large := worth_shelving(arrays):
        with suppress(OSError):
            arrays.update(zip(large, shelved(map(arrays.__getitem__, large)), strict=True))
    return {name: Weights(arrays.pop(name)) for name in list(arrays)}


def _arrays(held: dict[str, Weights]) -> dict[str, np.ndarray]:
    return {name: weights.array for name, weights in held.items()}


def _compile(walk: Walk, precision: Precision, algorithm: Algorithm, free_axes: FreeAxes) -> Compiled:
    def model(*arguments: Any) -> Any:
        return walk(itself._share, *arguments)

    compiled = Compiled(model, precision, algorithm, free_axes=free_axes)
    # With a strong reference, only the cycle collector could free the weights.
    itself = weakref.proxy(compiled)
    return compiled


class Model:
    """Call it with arrays, by position or by name. Make one with `load_onnx`.

    `inputs` and `outputs` list the name, shape and dtype of each. It is safe to call from several threads.
    """

    def __init__(self, contents: Contents, precision: Precision, algorithm: Algorithm) -> None:
        self._structure, self._precision, self._algorithm = contents.structure, precision, algorithm
        self._attribute_tensors = _as_weights(contents.attribute_arrays, widen=False)
        self._stored_types = {name: array.dtype for name, array in contents.arrays.items()}
        self._initializers = _as_weights(contents.arrays, widen=True)
        binder = Binder(self._structure, _arrays(self._initializers), _arrays(self._attribute_tensors))
        self.inputs: list[Port] = binder.inputs
        self.outputs: list[Port] = binder.outputs
        self._names = {port.name for port in self.inputs}
        self._defaults = {
            port.name: (position, port._replace(dtype=self._stored_types[port.name]))
            for position, port in enumerate(binder.defaults)
        }
        self._walk = Walk(
            binder, dict(self._stored_types), self._initializers, self._attribute_tensors.values()
        )
        symbolic = [
            None if p.shape is None else [not isinstance(n, int) for n in p.shape] for p in self.inputs
        ]
        if precision in ("int8", "int4") and is_quantised(binder.nodes):
            # It runs as it was written.
            precision = "float32"
        self._compiled = _compile(self._walk, precision, algorithm, symbolic)
        for weights in (*self._initializers.values(), *self._attribute_tensors.values()):
            self._compiled._share(weights)

    def _arguments(self, arrays: Sequence[Any], by_name: Mapping[str, Any]) -> list[Any]:
        if not arrays and by_name.keys() == self._names and all(x is not None for x in by_name.values()):
            return [checked(port, by_name[port.name]) for port in self.inputs]
        names = [port.name for port in self.inputs]
        given = dict(zip(names, arrays, strict=False))
        if len(arrays) > len(names):
            raise ValueError(f"model: got {len(arrays)} inputs, but it takes {len(names)}: {names}.")
        overridden = []
        for name, value in by_name.items():
            if name in self._defaults:
                overridden += [self._defaults[name]] * (value is not None)
            elif name not in names or name in given:
                fault = "given twice" if name in given else "unknown"
                raise ValueError(f"model: input {name!r} is {fault}; it takes {names}.")
        given.update(by_name)
        if missing := [name for name in names if given.get(name) is None]:
            raise ValueError(f"model: inputs {missing} are missing.")
        arguments: list[Any] = [checked(port, given[port.name]) for port in self.inputs]
        if overridden:
            positions, ports = zip(*sorted(overridden), strict=True)
            arguments += [Fixed(np.array(positions)), *(checked(p, given[p.name]) for p in ports)]
        return arguments

    def _run(self, arrays: Sequence[Any], by_name: Mapping[str, Any]) -> list[np.ndarray]:
        try:
            return list(self._compiled(*self._arguments(arrays, by_name)))
        except IndexError as error:
            # All bad input to a model is a ValueError.
            raise ValueError(*error.args) from None

    def __call__(self, /, *arrays: Any, **arrays_by_name: Any) -> Any:
        """One array, or a tuple if the model has several outputs."""
        results = self._run(arrays, arrays_by_name)
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: None = None
    ) -> list[np.ndarray]:
        """The named outputs, or all of them, as onnxruntime's `run` gives them."""
        if run_options is not None:
            raise TypeError(f"model: run_options must be None, not {type(run_options).__name__}.")
        names = [port.name for port in self.outputs]
        if unknown := [name for name in output_names or () if name not in names]:
            raise ValueError(f"model: outputs {unknown} are unknown; it has {names}.")
        results = self._run((), input_feed)
        return [results[names.index(name)] for name in output_names] if output_names else results

    def _prepare(self, feed: Mapping[str, Any]) -> None:
        self._compiled._prepare(*self._arguments((), feed))

    def get_inputs(self) -> list[NodeArg]:
        """The `name`, `type` and `shape` of each input that must be fed, as in onnxruntime."""
        return [node_arg(port) for port in self.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The `name`, `type` and `shape` of each output, as in onnxruntime."""
        types = self._walk.types
        return [node_arg(p._replace(dtype=types[p.name]) if p.dtype is None else p) for p in self.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        """The file's producer, names, descriptions and `custom_metadata_map`, as in onnxruntime."""
        return metadata(self._structure)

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
        held = _arrays(self._initializers)
        return stamped(
            structure=self._structure,
            arrays={name: held[name].astype(dtype, copy=False) for name, dtype in self._stored_types.items()},
            attribute_arrays=_arrays(self._attribute_tensors),
            precision=self._precision,
            algorithm=self._algorithm,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored = opened("model", state)
        if state["format"] == 1:
            # Its structure still holds the data of its attributes.
            structure, _, attribute_arrays = read_model(stored["structure"])
            stored.update(structure=structure, attribute_arrays=attribute_arrays, algorithm="auto")
        contents = Contents(stored["structure"], dict(stored["arrays"]), dict(stored["attribute_arrays"]))
        Model.__init__(self, contents, stored["precision"], stored["algorithm"])
