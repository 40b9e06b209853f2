"""From a file, bytes or a proto to a model's structure and its weights."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from numba_kernels.onnx.tensors import read_tensor

_LFS_POINTER = b"version https://git-lfs"


class Contents(NamedTuple):
    """A model with its data set apart, since a proto holds at most 2 GB."""

    structure: bytes
    """A ModelProto. The only initializers left in it are those of unsupported types, without their data."""
    arrays: dict[str, np.ndarray]
    """The initializers."""
    attribute_arrays: dict[str, np.ndarray]
    """The data of the tensors in attributes, by the names that they have in `structure`."""


def _parse(data: bytes, name: str) -> onnx.ModelProto:
    if data.startswith(_LFS_POINTER):
        raise ValueError(
            f"load_onnx: {name} is a Git LFS pointer, not the model. Fetch it with `git lfs pull`."
        )
    try:
        return onnx.load_model_from_string(data)
    except DecodeError as error:
        raise ValueError(f"load_onnx: {name} is truncated, or is not an ONNX model ({error}).") from None


def _without_initializers(model: onnx.ModelProto) -> onnx.ModelProto:
    graph, bare = model.graph, onnx.ModelProto()
    bare.graph.node.extend(graph.node)
    bare.graph.input.extend(graph.input)
    bare.graph.output.extend(graph.output)
    bare.graph.sparse_initializer.extend(graph.sparse_initializer)
    bare.functions.extend(model.functions)
    bare.opset_import.extend(model.opset_import)
    bare.metadata_props.extend(model.metadata_props)
    bare.graph.name, bare.graph.doc_string = _text(graph.name), _text(graph.doc_string)
    bare.producer_name, bare.domain = _text(model.producer_name), _text(model.domain)
    bare.doc_string, bare.model_version = _text(model.doc_string), model.model_version
    return bare


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def _with_constants(graph: onnx.GraphProto) -> onnx.GraphProto:
    """A subgraph's initializers become its last nodes."""
    graph.node.extend(
        onnx.helper.make_node("Constant", [], [own.name], value=own) for own in graph.initializer
    )
    graph.ClearField("initializer")
    return graph


def _attribute_tensors(model: onnx.ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Each with the words that say where it is."""
    bodies = [("", model.graph.node), *((f" in function {f.name!r}", f.node) for f in model.functions)]
    owners = [(f"function {f.name!r}", f.attribute_proto) for f in model.functions]
    for place, nodes in bodies:
        for number, node in enumerate(nodes):
            owners.append((owner := f"{node.op_type} node {node.name or number!r}{place}", node.attribute))
            bodies += [(f" in {owner}", _with_constants(a.g).node) for a in node.attribute if a.HasField("g")]
    for owner, attributes in owners:
        yield from ((f"the {a.name} of {owner}", a.t) for a in attributes if a.HasField("t"))


def _take_apart(model: onnx.ModelProto, path: Path | None, name: str) -> Contents:
    def read(what: str, tensor: TensorProto) -> np.ndarray | None:
        try:
            return read_tensor(tensor, path)
        except ValueError as error:
            raise ValueError(f"load_onnx: {what} in {name} cannot be read: {error}") from None

    bare, arrays, attribute_arrays = _without_initializers(model), {}, {}
    for tensor in model.graph.initializer:
        if tensor.name in arrays:
            raise ValueError(f"load_onnx: {name} defines the initializer {tensor.name!r} twice.")
        if (array := read(f"tensor {tensor.name!r}", tensor)) is None:
            bare.graph.initializer.add(name=_text(tensor.name), data_type=tensor.data_type)
        else:
            arrays[tensor.name] = array
    for number, (what, tensor) in enumerate(_attribute_tensors(bare)):
        if (array := read(what, tensor)) is not None:
            attribute_arrays[str(number)] = array
        tensor.CopyFrom(TensorProto(name=str(number), data_type=tensor.data_type))
    return Contents(bare.SerializeToString(), arrays, attribute_arrays)


def read_model(source: Any) -> Contents:
    path = None
    if isinstance(source, onnx.ModelProto):
        model, name = source, "the model"
    elif isinstance(source, bytes | bytearray | memoryview):
        model = _parse(bytes(source), name := "the data")
    elif isinstance(source, str | os.PathLike):
        path = Path(source).absolute()
        model = _parse(path.read_bytes(), name := os.fspath(source))
    else:
        raise TypeError(f"load_onnx: expected a path, bytes or a ModelProto, not {type(source).__name__}.")
    if not (model.graph.output and model.opset_import):
        raise ValueError(
            f"load_onnx: {name} is truncated, or is not an ONNX model: it lacks a graph or an opset."
        )
    return _take_apart(model, path, name)
