"""A stored tensor as an array, whether its data is in the model or in a file beside it."""

from math import prod
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper

from numba_kernels.onnx.values import ELEMENT_TYPES
from shapes.errors import check_size


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else str(code)


def is_element_type(code: int) -> bool:
    """Whether ONNX has such a type, supported or not."""
    return code != TensorProto.UNDEFINED and code in TensorProto.DataType.values()


def _data_file(model_path: Path, location: str) -> Path:
    """The model may be a link, as may its data: the Hugging Face cache points both into one folder."""
    folders = model_path.parent.resolve(), model_path.resolve().parent
    file = next((folder / location for folder in folders if (folder / location).is_file()), None)
    if file is None:
        raise ValueError("there is no such file")
    if Path(location).is_absolute() or not any(map(file.resolve().is_relative_to, folders)):
        raise ValueError("it lies outside")
    return file


def _read_external(tensor: TensorProto, dtype: np.dtype, model_path: Path | None) -> np.ndarray:
    """The onnx package refuses links, reads to the file's end without a `length`, and in some releases
    looks in the current folder."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, count = entries.get("location", ""), prod(tensor.dims)
    if model_path is None:
        raise ValueError(f"its data is in the file {location!r}. Pass the model's path, so that it is found.")
    try:
        file, needed = _data_file(model_path, location), count * dtype.itemsize
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
        if length not in (0, needed):
            raise ValueError(f"the tensor takes {needed} bytes, but its length is given as {length}")
        size = file.stat().st_size
        if not 0 <= offset <= size - needed:
            raise ValueError(f"the tensor takes {needed} bytes from offset {offset}, but the file has {size}")
        return np.fromfile(file, dtype, count, offset=offset)
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(
            f"its data is in the file {location!r}, which must be whole and inside the model's folder: "
            f"{error}."
        ) from None


def read_tensor(tensor: TensorProto, model_path: Path | None) -> np.ndarray | None:
    """None if its type is valid but unsupported. A damaged tensor is a ValueError."""
    if not is_element_type(tensor.data_type):
        raise ValueError(f"{tensor.data_type} is not an element type.")
    if (dtype := ELEMENT_TYPES.get(tensor.data_type)) is None:
        return None
    shape = tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape, {shape}, has a negative size.")
    check_size("too large", "an array", shape, dtype.itemsize)
    is_raw = tensor.HasField("raw_data")
    if tensor.data_location == TensorProto.EXTERNAL and (model_path or not is_raw):
        elements = _read_external(tensor, dtype, model_path)
    elif is_raw:
        elements = np.frombuffer(tensor.raw_data, dtype)
    elif tensor.data_type == TensorProto.BFLOAT16:
        # onnx 1.18 has a bfloat16 type of its own, which NumPy cannot compute with.
        elements = np.array(tensor.int32_data, np.int32).astype(np.uint16).view(dtype)
    else:
        elements = numpy_helper.to_array(tensor)
    if elements.size != prod(shape):
        raise ValueError(f"it holds {elements.size} elements, but its shape is {shape}.")
    return elements.reshape(shape)
