"""RNN, GRU and LSTM: one product of all the inputs, and then one compiled loop over the steps."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, Literal

import numpy as np

from numba_kernels.onnx.converters.annotations import Flag
from numba_kernels.onnx.converters.constants import filled
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import Tensor, along, apply, cast, check_within, like
from numba_kernels.ops import matmul
from shapes import ShapeError
from shapes.elementwise.expression import Expression, X, call
from shapes.matmul.recurrent import GATES

Direction = Literal["forward", "reverse", "bidirectional"]
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
ACTIVATIONS: dict[str, tuple[Callable[..., Expression], tuple[float, ...]]] = {
    "relu": (lambda: call("clamp", X, 0, inf), ()),
    "tanh": (lambda: call("tanh", X), ()),
    "sigmoid": (lambda: call("sigmoid", X), ()),
    "softsign": (lambda: call("divide", X, call("abs", X) + 1), ()),
    "softplus": (lambda: call("logaddexp", X, 0), ()),
    "leakyrelu": (lambda alpha: call("leaky", X, alpha), (0.01,)),
    "thresholdedrelu": (lambda alpha: call("where", call("greater", X, alpha), X, 0), (1.0,)),
    "elu": (lambda alpha: call("where", call("less", X, 0), call("expm1", X) * alpha, X), (1.0,)),
    "affine": (lambda alpha, beta: X * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda alpha, beta: call("tanh", X * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda alpha, beta: call("clamp", X * alpha + beta, 0, 1), (0.2, 0.5)),
}
"""Each one's formula, and the defaults of its alpha and beta, if it takes them."""
_USUAL = {"rnn": ["tanh"], "gru": ["sigmoid", "tanh"], "lstm": ["sigmoid", "tanh", "tanh"]}


def _activations(names: list[str], alphas: Any, betas: Any) -> tuple[Expression, ...]:
    """Only those that take an alpha or a beta use one up."""
    given, found = (iter(alphas or ()), iter(betas or ())), []
    for name in names:
        if name.lower() not in ACTIVATIONS:
            raise ValueError(f"{name!r} is no activation.")
        formula, defaults = ACTIVATIONS[name.lower()]
        found.append(formula(*map(next, given, defaults)))
    return tuple(found)


def recur(
    cell: str,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor = None,
    lengths: Tensor = None,
    first_h: Tensor = None,
    first_c: Tensor = None,
    peepholes: Tensor = None,
    /,
    *,
    activation_alpha: Any = None,
    activation_beta: Any = None,
    activations: Any = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Flag = 0,
    layout: Flag = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    x, first_h, first_c = (
        own if own is None or not layout else np.swapaxes(own, 0, 1) for own in (x, first_h, first_c)
    )
    backwards, size, (steps, batch, features) = _BACKWARDS[direction], recurrence.shape[-1], x.shape
    ways, width = len(backwards), GATES[cell] * size
    if (weight.shape, recurrence.shape) != ((ways, width, features), (ways, width, hidden_size or size)):
        raise ShapeError(
            f"the weights {weight.shape} and {recurrence.shape} do not fit x of shape {x.shape}."
        )
    for name, given, shape in (
        ("B", bias, (ways, 2 * width)),
        ("initial_h", first_h, (ways, batch, size)),
        ("initial_c", first_c, (ways, batch, size)),
    ):
        if given is not None and given.shape != shape:
            raise ShapeError(f"its {name} must have shape {shape}, not {given.shape}.")
    if lengths is not None:
        check_within("its sequence_lens", lengths, steps)
    bias = np.zeros((ways, 2 * width), x.dtype) if bias is None else bias
    early, late, extra = bias[:, :width], bias[:, width:], peepholes
    if linear_before_reset:
        extra, late = late[:, 2 * size :], late * (np.arange(width) < 2 * size)
    projected = matmul.matmul(
        x, weight.reshape(ways * width, features), transpose_b=True, bias=(early + late).reshape(-1)
    )
    states = [filled(like(x, 0), (ways, batch, size)) if own is None else own for own in (first_h, first_c)]
    first = np.concatenate(states, -1) if cell == "lstm" else states[0]
    is_live = None if lengths is None else along(steps, 0, 2) < lengths
    every = apply(
        "recurrent",
        projected.reshape(steps, batch, ways, width),
        recurrence,
        first,
        *([] if extra is None else [extra]),
        *([] if is_live is None else [cast(is_live, x.dtype)]),
        cell=cell,
        backwards=backwards,
        activations=_activations(
            (activations or _USUAL[cell] * ways)[: ways * len(_USUAL[cell])],
            activation_alpha,
            activation_beta,
        ),
        clip=clip,
        is_coupled=bool(input_forget),
        is_masked=is_live is not None,
    )
    last = np.stack([every[0 if own else -1, i] for i, own in enumerate(backwards)]) if steps else first
    outputs = (
        every[..., :size] if is_live is None else np.where(is_live[:, None, :, None], every[..., :size], 0)
    )
    finals = [last[..., :size], last[..., size:]]
    return (
        [outputs.transpose(2, 0, 1, 3), *(np.swapaxes(own, 0, 1) for own in finals)]
        if layout
        else [outputs, *finals]
    )


for _cell in _USUAL:
    converts(_cell.upper(), outputs=3 if _cell == "lstm" else 2)(partial(recur, _cell))
