"""The types that public signatures share."""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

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
Layout3d: TypeAlias = Literal["NCDHW", "NDHWC"]
Layout: TypeAlias = Layout1d | Layout2d | Layout3d
PaddingMode: TypeAlias = Literal["zeros", "reflect", "replicate", "circular"]
ConvAlgorithm: TypeAlias = Literal["auto", "direct", "winograd"]
PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Literal["valid", "same"] | Sequence[int] | Sequence[Sequence[int]]

# As in NumPy's ufuncs, `out` may come in a tuple of one.
Out: TypeAlias = np.ndarray | tuple[np.ndarray] | None
BlockedOut: TypeAlias = Blocked | tuple[Blocked] | None
AnyOut: TypeAlias = Out | BlockedOut
Image: TypeAlias = ArrayLike | Blocked

_Options = ParamSpec("_Options")


class KeepsForm(Protocol[_Options]):
    """A function that gives a Blocked for a Blocked, and else an array."""

    __name__: str

    @overload
    def __call__(self, x: Blocked, *args: _Options.args, **kwargs: _Options.kwargs) -> Blocked: ...
    @overload
    def __call__(self, x: ArrayLike, *args: _Options.args, **kwargs: _Options.kwargs) -> np.ndarray: ...


def keeps_form(function: Callable[Concatenate[Image, _Options], Any]) -> KeepsForm[_Options]:
    """It only informs type checkers."""
    return function  # type: ignore[return-value]
