"""From a file, bytes or a proto to a model's structure and its weights."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, inliner, numpy_helper

_LFS_POINTER = b"version https://git-lfs"


def _parse(data: bytes, name: str) -> onnx.ModelProto:
    if data.startswith(_LFS_POINTER):
        raise ValueError(
            f"load_onnx: {name} is a Git LFS pointer, not the model. Fetch it with `git lfs pull`."
        )
    try:
        return onnx.load_model_from_string(data)
    except DecodeError as error:
        raise ValueError(f"load_onnx: {name} is truncated, or is not an ONNX model ({error}).") from None


def _load_external_data(model: onnx.ModelProto, folder: Path | None, name: str) -> None:
    """The onnx package refuses a location outside the folder."""
    attributes = (a.t for node in model.graph.node for a in node.attribute if a.HasField("t"))
    for tensor in filter(external_data_helper.uses_external_data, (*model.graph.initializer, *attributes)):
        location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
        where = f"load_onnx: {name} keeps tensor {tensor.name!r} in the file {location!r}"
        if folder is None:
            raise ValueError(f"{where}. Pass the model's path, so that the file can be found.")
        try:
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise ValueError(f"{where}, which must be whole and inside the model's folder: {error}") from None


def read_model(source: Any) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The model without its initializers, and those as arrays."""
    folder = None
    if isinstance(source, onnx.ModelProto):
        model, name = source, "the model"
    elif isinstance(source, bytes | bytearray | memoryview):
        model = _parse(bytes(source), name := "the data")
    elif isinstance(source, str | os.PathLike):
        model, folder = (
            _parse(Path(source).read_bytes(), name := os.fspath(source)),
            Path(source).absolute().parent,
        )
    else:
        raise TypeError(f"load_onnx: expected a path, bytes or a ModelProto, not {type(source).__name__}.")
    if not (model.graph.output and model.opset_import):
        raise ValueError(
            f"load_onnx: {name} is truncated, or is not an ONNX model: it lacks a graph or an opset."
        )
    _load_external_data(model, folder, name)
    if model.functions:
        model = inliner.inline_local_functions(model)
    graph, arrays = model.graph, {}
    for tensor in graph.initializer:
        try:
            arrays[tensor.name] = numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"load_onnx: tensor {tensor.name!r} of {name} is damaged: {error}") from None
    inputs = [value for value in graph.input if value.name not in arrays]
    bare = helper.make_graph(
        graph.node, graph.name, inputs, graph.output, sparse_initializer=graph.sparse_initializer
    )
    return helper.make_model(bare, opset_imports=model.opset_import), arrays
