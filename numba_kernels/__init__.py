"""Fast CPU kernels, filters, compiled NumPy code and ONNX models, in pure Python and Numba."""

from importlib import import_module
from typing import TYPE_CHECKING

from numba_kernels import _shadowing  # noqa: F401  It checks `shapes` before anything imports that.
from numba_kernels.in_njit import declare as _declare  # noqa: F401  It tells Numba of our functions.
from numba_kernels.ops.activations import (
    clip,
    gelu,
    gelu_tanh,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    mish,
    prelu,
    relu,
    relu6,
    sigmoid,
    silu,
    tanh,
)
from numba_kernels.ops.attention import attention
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.conv_layers import Conv1d, Conv2d, Conv3d, ConvTranspose2d
from numba_kernels.ops.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from numba_kernels.ops.elementwise import add, divide, maximum, minimum, multiply, subtract
from numba_kernels.ops.explain import explain
from numba_kernels.ops.layout import from_blocked, to_blocked
from numba_kernels.ops.matmul import Linear, matmul, matmul_grad
from numba_kernels.ops.movement import (
    concatenate,
    expand,
    gaussian,
    reshape,
    shape,
    split,
    squeeze,
    stack,
    transpose,
)
from numba_kernels.ops.pooling import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    interpolate,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from numba_kernels.ops.reductions import layer_norm, log_softmax, max, mean, min, softmax, sum, sum_to_shape
from shapes import ShapeError

__version__ = "0.1.0"

if TYPE_CHECKING:
    from numba_kernels import ndimage
    from numba_kernels.graph.bound import bind
    from numba_kernels.graph.compiled import compile
    from numba_kernels.graph.gradient import grad, value_and_grad
    from numba_kernels.onnx import load_onnx
else:
    # Scripts that make only eager calls start sooner without these.
    _LATE = {"bind": "graph.bound", "compile": "graph.compiled", "load_onnx": "onnx"}
    _LATE |= dict.fromkeys(("grad", "value_and_grad"), "graph.gradient")

    def __getattr__(name: str) -> object:
        if name == "ndimage":
            return import_module("numba_kernels.ndimage")
        if name not in _LATE:
            raise AttributeError(f"module 'numba_kernels' has no attribute {name!r}")
        return getattr(import_module(f"numba_kernels.{_LATE[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__all__ = [
    "Blocked",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose2d",
    "Linear",
    "ShapeError",
    "add",
    "attention",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "bind",
    "clip",
    "compile",
    "concatenate",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "divide",
    "expand",
    "explain",
    "from_blocked",
    "gaussian",
    "gelu",
    "gelu_tanh",
    "grad",
    "hard_sigmoid",
    "hard_swish",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "load_onnx",
    "log_softmax",
    "matmul",
    "matmul_grad",
    "max",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mish",
    "multiply",
    "ndimage",
    "prelu",
    "relu",
    "relu6",
    "reshape",
    "shape",
    "sigmoid",
    "silu",
    "softmax",
    "split",
    "squeeze",
    "stack",
    "subtract",
    "sum",
    "sum_to_shape",
    "tanh",
    "to_blocked",
    "transpose",
    "value_and_grad",
]
