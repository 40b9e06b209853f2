"""The types that public signatures share."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from numba_kernels.ops.blocked import Blocked

ActivationName: TypeAlias = Literal[
    "relu", "relu6", "sigmoid", "tanh", "gelu", "gelu_tanh", "silu", "hard_sigmoid", "hard_swish", "mish"
]
ActivationOption: TypeAlias = (
    ActivationName
    | tuple[Literal["leaky_relu"], float]
    | tuple[Literal["clip"], float | None, float | None]
    | Callable[[Any], Any]
    | None
)
Layout2d: TypeAlias = Literal["NCHW", "NHWC"]
Layout1d: TypeAlias = Literal["NCL", "NLC"]
ConvAlgorithm: TypeAlias = Literal["auto", "direct", "winograd"]
PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Literal["valid", "same"] | Sequence[int] | Sequence[Sequence[int]]

# As in NumPy's ufuncs, `out` may come in a tuple of one.
Out: TypeAlias = np.ndarray | tuple[np.ndarray] | None
BlockedOut: TypeAlias = Blocked | tuple[Blocked] | None
