"""Matrix products, forward and backward."""

from __future__ import annotations

from dataclasses import replace
from inspect import signature
from operator import methodcaller
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numba_kernels.ops import intake
from numba_kernels.ops.annotations import ActivationOption, Out
from numba_kernels.ops.dispatch import OPERATORS, Deferred, Operator
from numba_kernels.ops.explain import EXPLAINERS, Probe
from numba_kernels.ops.layer import Layer, Shown
from numba_kernels.ops.quantised import INTEGER_MATMUL, LINEARS, Quantised, affine_then, obstacle
from numba_kernels.ops.traits import Trait
from numba_kernels.ops.user_activation import traced_activation
from numba_kernels.ops.weighted import WeightedOperator
from numba_kernels.ops.weights import Weights
from shapes import dtypes
from shapes.elementwise.activation import activated_dtype, as_option, read_activation
from shapes.elementwise.expression import X
from shapes.matmul.rules import check_linear, plan_linear, plan_matmul, plan_matmul_grad, read_alpha
from shapes.options import choice
from shapes.plan import Plan
from shapes.view import Shape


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


def _as_factor(name: str, given: Any) -> Any:
    return given if isinstance(given, Deferred) else intake.as_operand("matmul", name, given)


def _in_type(dtype: str, operands: tuple[Any, ...], out: Any, options: dict[str, Any]) -> Any:
    """As in NumPy, the factors are converted to that type first."""
    (a, b, *addends), first = operands, Probe if isinstance(operands[0], Probe) else lambda own: own
    a = a.value if isinstance(a, Probe) else a
    a, b = _as_factor("a", a), _as_factor("b", b)
    if dtype == "int32" and all(own.dtype in (np.int8, np.uint8) for own in (a, b)):
        addends = [
            own if isinstance(own, Deferred) else intake.as_side_operand("matmul", "an addend", own, dtype)
            for own in addends
            if own is not None
        ]
        activation = read_activation("matmul", traced_activation("matmul", options.pop("activation")))
        alpha = read_alpha("matmul", options.pop("alpha"), dtype)
        if addends or alpha != 1 or activation != X:
            options["expression"] = affine_then(activation, alpha, 4, len(addends), dtype)
            options["dtype"] = activated_dtype(activation, dtype)
        return INTEGER_MATMUL((first(a), b, None, None, *addends), out, options)
    if not all(np.can_cast(own.dtype, intake.numpy_type(dtype), "same_kind") for own in (a, b)):
        raise TypeError(f"matmul: operands of types {a.dtype} and {b.dtype} cannot be cast to dtype={dtype}.")
    a, b = (
        own if own.dtype == intake.numpy_type(dtype) else OPERATORS["cast"]((own,), None, {"dtype": dtype})
        for own in (a, b)
    )
    return _MATMUL((first(a), b, *addends), out, options)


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
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> np.ndarray:
    """activation(alpha * a @ b + bias + residual), by NumPy's rules for 1-D operands and batch axes.

    With dtype=np.int32, the product of 8-bit operands of either sign is exact.

    >>> nk.matmul([[1.0, 2], [3, -4]], [10.0, 10], bias=1, activation="relu")
    array([31.,  0.])
    """
    options = {
        "transpose_a": transpose_a,
        "transpose_b": transpose_b,
        "alpha": alpha,
        "activation": activation,
    }
    if dtype is not None:
        return _in_type(
            intake.type_name("matmul", "the result", np.dtype(dtype)), (a, b, bias, residual), out, options
        )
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
    """The gradients of `matmul` by a and by b, given that of its result. Each has its operand's shape.

    >>> nk.matmul_grad([1.0, 2], [3.0, 4], 1.0)
    (array([3., 4.]), array([1., 2.]))
    """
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
    """activation(x @ weight.T + bias + residual). `weight` is (out, in); it is copied, and packed once.

    With precision="int8" or "int4" it is kept only in that many bits, and the result is float32.

    >>> nk.Linear([[1.0, 2], [3, 4]], bias=[0.5, 0])([1.0, 1])
    array([3.5, 7. ])
    """

    __module__ = "numba_kernels"
    _stored: Quantised | None = None

    weight = Shown(methodcaller("_shown_weight"))
    precision: Shown[str] = Shown(lambda layer: layer._options.get("precision", "float32"))

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        activation: ActivationOption = None,
        precision: Literal["float32", "int8", "int4"] = "float32",
    ) -> None:
        check_linear("Linear", *self._hold(weight, bias))
        self._options = {
            "activation": as_option(read_activation("Linear", traced_activation("Linear", activation)))
        }
        if choice("Linear", "precision", precision, ("float32", *LINEARS)) in LINEARS:
            if reason := obstacle(self._weight.array, precision, self._weight.shape[1]):
                raise ValueError(f"Linear: precision={precision!r} cannot be had, since {reason}.")
            self._options["precision"] = precision
            self._store(
                self._weight.shape[1], [own.array for own in Quantised.of(self._weight, precision).parts]
            )

    def _store(self, features: int, parts: list[np.ndarray]) -> None:
        self._stored = stored = Quantised(self._options["precision"], features, list(map(Weights, parts)))
        activation, self._weight = read_activation("Linear", self._options["activation"]), stored.parts[0]
        self._endings = [stored.options(addends, activation) for addends in range(3)]

    def _shown_weight(self) -> np.ndarray:
        return (
            np.broadcast_to(own := self._stored.decoded(), own.shape)
            if self._stored
            else self._weight.array.view()
        )

    def _weight_shape(self) -> Shape:
        return (self._weight.shape[0], self._stored.features) if self._stored else self._weight.shape

    def __call__(self, x: ArrayLike, *, residual: ArrayLike | None = None, out: Out = None) -> np.ndarray:
        if stored := self._stored:
            addends = [own for own in (self._bias, residual) if own is not None]
            return LINEARS[stored.precision]((x, *stored.parts, *addends), out, self._endings[len(addends)])
        return _LINEAR((x, self._weight, self._bias, residual), out, self._options)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self._stored:
            state.update(features=self._stored.features, more=[own.array for own in self._stored.parts[1:]])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "features" in state:
            self._store(state["features"], [state["weight"], *state["more"]])
