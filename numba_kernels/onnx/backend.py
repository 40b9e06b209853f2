"""A standard ONNX backend: `prepare`, `run_model` and `supports_device`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx.backend.base import BackendRep, namedtupledict

from numba_kernels.graph.compiled import Algorithm, Precision
from numba_kernels.onnx import load_onnx
from numba_kernels.onnx.model import Model

__all__ = ["prepare", "run_model", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        if isinstance(inputs, Mapping):
            results = self._model(**inputs)
        else:
            results = self._model(*([inputs] if isinstance(inputs, np.ndarray) else inputs))
        outputs = namedtupledict("Outputs", [port.name for port in self._model.outputs])
        return outputs(*(results if isinstance(results, tuple) else [results]))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(
    model: Any,
    device: str = "CPU",
    *,
    precision: Precision = "float32",
    algorithm: Algorithm = "auto",
    **kwargs: Any,
) -> BackendRep:
    """Other keywords are the test runner's own, such as its tolerances."""
    if not supports_device(device):
        raise ValueError(f"prepare: the only device is 'CPU', not {device!r}.")
    return _Prepared(load_onnx(model, precision, algorithm))


def run_model(model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)
