"""Matrix products, forward and backward."""

from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_kernels.ops import intake
from numba_kernels.ops.annotations import ActivationOption, Out
from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.explain import EXPLAINERS
from numba_kernels.ops.layer import Layer
from numba_kernels.ops.traits import Trait
from numba_kernels.ops.user_activation import traced_activation
from numba_kernels.ops.weighted import WeightedOperator
from shapes import dtypes
from shapes.elementwise.activation import as_option, read_activation
from shapes.matmul.rules import check_linear, plan_linear, plan_matmul, plan_matmul_grad
from shapes.plan import Plan


def _take_in(op: str, a: Any, b: Any, bias: Any, residual: Any) -> tuple[Any, ...]:
    a, b = intake.as_operand(op, "a", a), intake.as_operand(op, "b", b)
    dtype = dtypes.promote(intake.dtype_of(a), intake.dtype_of(b))
    return (
        a,
        b,
        intake.as_side_operand(op, "bias", bias, dtype),
        intake.as_side_operand(op, "residual", residual, dtype),
    )


def _take_in_linear(op: str, x: Any, weight: Any, bias: Any, residual: Any) -> tuple[Any, ...]:
    x = intake.as_operand(op, "x", x)
    if weight.weak:
        weight = intake.as_side_operand(op, "weight", weight, intake.dtype_of(x))
    return _take_in(op, x, weight, bias, residual)


def _take_in_grad(op: str, a: Any, b: Any, grad: Any) -> tuple[Any, ...]:
    a, b = intake.as_operand(op, "a", a), intake.as_operand(op, "b", b)
    if intake.is_python_scalar(grad):
        dtype = dtypes.promote_weak(dtypes.promote(intake.dtype_of(a), intake.dtype_of(b)), grad)
        return a, b, intake.as_side_operand(op, "grad", grad, dtype)
    return a, b, intake.as_operand(op, "grad", grad)


_MATMUL = WeightedOperator(
    "matmul", plan_matmul, _take_in, traits=Trait.EPILOGUE | Trait.STRIDED | Trait.BFLOAT16
)
_LINEAR = WeightedOperator("Linear", plan_linear, _take_in_linear)
_GRADS = [Operator("matmul_grad", plan_matmul_grad, _take_in_grad, {"of": of}, f" of {of}") for of in "ab"]


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    activation: ActivationOption = None,
    out: Out = None,
) -> np.ndarray:
    """activation(alpha * a @ b + bias + residual), by NumPy's rules for 1-D operands and batch axes."""
    options = {
        "transpose_a": transpose_a,
        "transpose_b": transpose_b,
        "alpha": alpha,
        "activation": activation,
    }
    return _MATMUL((a, b, bias, residual), out, options)


def matmul_grad(
    a: ArrayLike,
    b: ArrayLike,
    grad: ArrayLike,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of `matmul` by a and by b, given that of its result. Each has its operand's shape."""
    options = {"transpose_a": transpose_a, "transpose_b": transpose_b, "alpha": alpha}
    return _GRADS[0]((a, b, grad), None, options), _GRADS[1]((a, b, grad), None, options)


def _explain_grad(a: ArrayLike, b: ArrayLike, grad: ArrayLike, **options: Any) -> Plan:
    signature(matmul_grad).bind(a, b, grad, **options)
    operands = _take_in_grad("matmul_grad", a, b, grad)
    of_a, of_b = (operator.plan(operands, None, options) for operator in _GRADS)
    return replace(
        of_a, reasons=(*of_a.reasons, f"and for b, {of_b.kernel} -> {of_b.out_shape}:", *of_b.reasons)
    )


EXPLAINERS[matmul_grad] = _explain_grad


class Linear(Layer):
    """activation(x @ weight.T + bias + residual). `weight` is (out, in); it is copied, and packed once."""

    __module__ = "numba_kernels"

    def __init__(
        self, weight: ArrayLike, bias: ArrayLike | None = None, *, activation: ActivationOption = None
    ) -> None:
        check_linear("Linear", *self._hold(weight, bias))
        self._options = {
            "activation": as_option(read_activation("Linear", traced_activation("Linear", activation)))
        }

    def __call__(self, x: ArrayLike, *, residual: ArrayLike | None = None, out: Out = None) -> np.ndarray:
        return _LINEAR((x, self._weight, self._bias, residual), out, self._options)
