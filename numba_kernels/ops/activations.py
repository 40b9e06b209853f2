"""The activations as functions. Their formulas are PyTorch's."""

from __future__ import annotations

from typing import Any, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike

from numba_kernels.ops import intake
from numba_kernels.ops.annotations import BlockedOut, Layout2d, Out
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.clip import clip as clip
from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.intake import arrays
from numba_kernels.ops.traits import Trait
from shapes import dtypes
from shapes.elementwise.rules import plan_activation, plan_prelu

_ELEMENTWISE = Trait.ELEMENTWISE | Trait.BFLOAT16
_ACTIVATION = _ELEMENTWISE | Trait.ACTIVATION


class Unary(Protocol):
    @overload
    def __call__(self, x: Blocked, *, out: BlockedOut = None) -> Blocked: ...
    @overload
    def __call__(self, x: ArrayLike, *, out: Out = None) -> np.ndarray: ...


def _unary(name: str, formula: str, example: list[float]) -> Unary:
    operator = Operator(name, plan_activation, arrays, {"activation": name}, traits=_ACTIVATION)

    def function(x: ArrayLike, *, out: Any = None) -> Any:
        return operator((x,), out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""{formula}, element by element.

    >>> nk.{name}([-1.0, 2.0]).round(3).tolist()
    {example}
    """
    return function


relu = _unary("relu", "max(x, 0), keeping NaN", [0.0, 2.0])
relu6 = _unary("relu6", "clip(x, 0, 6)", [0.0, 2.0])
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x))", [0.269, 0.881])
tanh = _unary("tanh", "tanh(x)", [-0.762, 0.964])
gelu = _unary("gelu", "x * (1 + erf(x / sqrt(2))) / 2", [-0.159, 1.954])
gelu_tanh = _unary("gelu_tanh", "x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2", [-0.159, 1.955])
silu = _unary("silu", "x * sigmoid(x)", [-0.269, 1.762])
hard_sigmoid = _unary("hard_sigmoid", "relu6(x + 3) / 6", [0.333, 0.833])
hard_swish = _unary("hard_swish", "x * hard_sigmoid(x)", [-0.333, 1.667])
mish = _unary("mish", "x * tanh(log(1 + exp(x)))", [-0.303, 1.944])


def _take_in_prelu(op: str, x: Any, alpha: Any) -> tuple[Any, ...]:
    x = intake.as_operand(op, "x", x)
    slopes = intake.as_array(op, "alpha", alpha)
    return x, intake.as_side_operand(op, "alpha", slopes, dtypes.floating(intake.dtype_of(x)))


_LEAKY_RELU = Operator("leaky_relu", plan_activation, arrays, traits=_ACTIVATION)
_PRELU = Operator("prelu", plan_prelu, _take_in_prelu, traits=_ELEMENTWISE)


@overload
def leaky_relu(x: Blocked, slope: float = 0.01, *, out: BlockedOut = None) -> Blocked: ...
@overload
def leaky_relu(x: ArrayLike, slope: float = 0.01, *, out: Out = None) -> np.ndarray: ...
def leaky_relu(x: ArrayLike, slope: float = 0.01, *, out: Any = None) -> Any:
    """x where it is positive, and slope * x elsewhere.

    >>> nk.leaky_relu([-2.0, 3], 0.25)
    array([-0.5,  3. ])
    """
    return _LEAKY_RELU((x,), out, {"activation": ("leaky_relu", slope)})


@overload
def prelu(x: Blocked, alpha: ArrayLike, *, layout: Layout2d = "NCHW", out: BlockedOut = None) -> Blocked: ...
@overload
def prelu(x: ArrayLike, alpha: ArrayLike, *, layout: Layout2d = "NCHW", out: Out = None) -> np.ndarray: ...
def prelu(x: ArrayLike, alpha: ArrayLike, *, layout: Layout2d = "NCHW", out: Any = None) -> Any:
    """leaky_relu with one slope, one for each channel, or one for each element of a sample.

    >>> nk.prelu([[-2.0, -2]], [0.5, 0.25])
    array([[-1. , -0.5]])
    """
    return _PRELU((x, alpha), out, {"layout": layout})
