"""A model described in onnxruntime's terms, for programs written against its sessions."""

from dataclasses import dataclass

import onnx

from numba_kernels.onnx.ports import Port
from numba_kernels.onnx.schemas import TYPE_STRINGS


@dataclass(frozen=True)
class NodeArg:
    """An input or output. `type` is such as "tensor(float)", or None if the file does not say."""

    name: str
    type: str | None
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def node_arg(port: Port) -> NodeArg:
    return NodeArg(port.name, None if port.dtype is None else TYPE_STRINGS[port.dtype], [*(port.shape or ())])


def metadata(structure: bytes) -> ModelMetadata:
    model = onnx.load_model_from_string(structure)
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        graph_description=model.graph.doc_string,
        domain=model.domain,
        description=model.doc_string,
        version=model.model_version,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )
