"""Random numbers, which NumPy draws anew in each call."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from numba_kernels.graph.tracer import current_tracer
from numba_kernels.onnx.converters.constants import filled
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import ELEMENT_TYPES, Tensor, apply, cast, like, named_type
from shapes.broadcast import read_shape
from shapes.errors import check_size


def _drawn(method: str, shape: Any, dtype: Any, seed: float | None, state: dict[Any, Any]) -> Tensor:
    """A seed starts the node's own sequence, which goes on from call to call."""
    wide, tracer = np.float64 if dtype == np.float64 else np.float32, current_tracer()
    check_size("random", "the result", shape, 8)
    start = None if seed is None else int(np.float32(seed).view(np.uint32))
    draw: Callable[..., np.ndarray] = getattr(np.random.default_rng(start), method)
    function = state.setdefault(wide, lambda count: [draw(count.item(), wide)])
    (values,) = tracer.on_host(f"NumPy's Generator.{method}", function, tracer.ramp((), "int64", prod(shape)))
    return values.reshape(shape)


def _type(x: Tensor, dtype: int | None) -> np.dtype:
    return x.dtype if dtype is None else ELEMENT_TYPES[dtype]


def _float_unless_named(dtype: int = 1, **others: Any) -> np.dtype:
    return ELEMENT_TYPES[dtype]


@converts("RandomNormal", result_type=_float_unless_named)
def normal(
    *,
    shape: Any,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    state: Any,
) -> Tensor:
    return (
        _drawn("standard_normal", read_shape("RandomNormal", shape), ELEMENT_TYPES[dtype], seed, state)
        * scale
        + mean
    )


@converts("RandomUniform", result_type=_float_unless_named)
def uniform(
    *, shape: Any, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None, state: Any
) -> Tensor:
    return (
        _drawn("random", read_shape("RandomUniform", shape), ELEMENT_TYPES[dtype], seed, state) * (high - low)
        + low
    )


@converts("RandomNormalLike", reads=(), result_type=named_type)
def normal_like(
    x: Tensor,
    /,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    state: Any,
) -> Tensor:
    return _drawn("standard_normal", x.shape, _type(x, dtype), seed, state) * scale + mean


@converts("RandomUniformLike", reads=(), result_type=named_type)
def uniform_like(
    x: Tensor,
    /,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    state: Any,
) -> Tensor:
    return _drawn("random", x.shape, _type(x, dtype), seed, state) * (high - low) + low


@converts("Bernoulli", result_type=named_type)
def bernoulli(x: Tensor, /, *, dtype: int | None = None, seed: float | None = None, state: Any) -> Tensor:
    """ONNX's own function for it has the comparison backwards."""
    return cast(_drawn("random", x.shape, x.dtype, seed, state) < x, _type(x, dtype))


@converts("Multinomial", result_type=lambda dtype=6, **others: ELEMENT_TYPES[dtype])
def multinomial(
    logits: Tensor, /, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, state: Any
) -> Tensor:
    edges = apply("cumsum", apply("softmax", cast(logits, np.float64), axis=-1), axis=-1)[:, None]
    draws = _drawn("random", (logits.shape[0], sample_size, 1), np.float64, seed, state) * edges[..., -1:]
    return cast((edges[..., :-1] <= draws).sum(-1), ELEMENT_TYPES[dtype])


def _trains(x: Tensor = None, rate: Tensor = None, training: Tensor = None) -> str:
    return "training_mode=True" if np.any(training) and (rate is None or np.any(rate)) else ""


@converts("Dropout", since=10, outputs=2, fixed=(1, 2), refuses=_trains)
def dropout(
    x: Tensor,
    rate: Tensor = None,
    training: Tensor = None,
    /,
    *,
    ratio: float = 0.5,
    seed: int = 0,
    outputs: int,
) -> Any:
    if _trains(x, rate, training):
        raise NotImplementedError("training_mode is true, but only inference is supported.")
    return [x, filled(np.array(True), x.shape)] if outputs > 1 else x


@converts("Dropout", outputs=2)
def dropout_with_float_mask(x: Tensor, /, *, ratio: float = 0.5, outputs: int) -> Any:
    return [x, filled(like(x, 1), x.shape)] if outputs > 1 else x
