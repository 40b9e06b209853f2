"""ONNX models on our kernels. Only this package imports `onnx`, and only when a model is loaded."""

from typing import TYPE_CHECKING, Any

from numba_kernels.graph.compiled import Algorithm, Precision

if TYPE_CHECKING:
    from numba_kernels.onnx.model import Model


def load_onnx(model: Any, precision: Precision = "float32", algorithm: Algorithm = "auto") -> "Model":
    """Load an ONNX model from a path, bytes or a ModelProto. It needs the `onnx` package.

    Whatever is unsupported in the model is listed in one NotImplementedError. With algorithm="direct", no
    convolution uses Winograd.

    >>> import onnx.parser
    >>> text = '<opset_import: ["": 17]> m (float[n] x) => (float[n] y) { y = Relu(x) }'
    >>> nk.load_onnx(onnx.parser.parse_model(text))([-1, 2])
    array([0., 2.], dtype=float32)
    """
    from numba_kernels.onnx.model import Model
    from numba_kernels.onnx.reading import read_model

    return Model(read_model(model), precision, algorithm)
