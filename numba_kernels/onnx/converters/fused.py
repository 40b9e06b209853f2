"""The fused operators that onnxruntime's optimiser writes into files. Our own passes fuse them again."""

from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from numba_kernels.onnx.converters.annotations import Flag
from numba_kernels.onnx.converters.layers import AutoPad, conv, gemm
from numba_kernels.onnx.converters.movement import gather
from numba_kernels.onnx.converters.recurrent import ACTIVATIONS
from numba_kernels.onnx.converters.reductions import layer_normalization, rms_normalization
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import Tensor, along, apply, beside, cast, check_within, positions
from numba_kernels.ops import activations, attention, matmul

_like_first = partial(converts, result_types=lambda types: types[:1] * 4)


def _plus(x: Tensor, *others: Tensor) -> Tensor:
    return sum((own for own in others if own is not None), x)


for _name, _function in (
    ("Gelu", activations.gelu),
    ("BiasGelu", activations.gelu),
    ("FastGelu", activations.gelu_tanh),
):
    _like_first(f"com.microsoft.{_name}")(
        partial(lambda own, x, bias=None, /: own(_plus(x, bias)), _function)
    )


@_like_first("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, /, *, alpha: float = 1.702) -> Tensor:
    return activations.silu(x) if alpha == 1 else x * activations.sigmoid(x * alpha)


@_like_first("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    /,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Flag = 0,
    transBatchB: Flag = 0,
) -> Tensor:
    a, b = (np.moveaxis(own, 0, -2) if moves else own for own, moves in ((a, transBatchA), (b, transBatchB)))
    return matmul.matmul(a, b, transpose_a=bool(transA), transpose_b=bool(transB), alpha=alpha)


def _activated(x: Tensor, name: str, parameters: Any) -> Tensor:
    if name == "Clip":
        return activations.clip(x, *parameters)
    if name.lower() not in ACTIVATIONS:
        raise NotImplementedError(f"activation={name!r} is not supported.")
    formula, defaults = ACTIVATIONS[name.lower()]
    given = (
        default if own is None else own
        for default, own in zip(defaults, (*parameters, None, None), strict=False)
    )
    return apply("map", x, expression=formula(*given), shape=x.shape, dtype=x.dtype.name)


@_like_first("com.microsoft.FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor = None,
    /,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(product, activation, (activation_alpha, activation_beta))


@_like_first("com.microsoft.FusedConv")
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    residual: Tensor = None,
    /,
    *,
    activation: str = "",
    activation_params: Any = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    sums = _plus(conv(x, weight, bias, auto_pad=auto_pad, group=group, **window), residual)
    return _activated(sums, activation, activation_params) if activation else sums


def _inverse_root_mean_square(x: Tensor, axis: int, epsilon: float) -> Tensor:
    return 1 / np.sqrt((x * x).mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True) + epsilon)


@converts("SimplifiedLayerNormalization", outputs=2, result_types=lambda types: [types[1], np.dtype("f4")])
def simplified_norm(
    x: Tensor, scale: Tensor, /, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Any:
    return rms_normalization(x, scale, axis=axis, epsilon=epsilon), _inverse_root_mean_square(
        x, axis, epsilon
    )


def _skip_types(types: Any) -> Any:
    return types[0], *[np.dtype("f4")] * 2, types[0]


@converts("com.microsoft.SkipLayerNormalization", outputs=4, result_types=_skip_types)
def skip_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor = None,
    bias: Tensor = None,
    /,
    *,
    epsilon: float = 1e-12,
) -> Any:
    total = _plus(x, bias, skip)
    return *layer_normalization(total, scale, shift, epsilon=epsilon, outputs=3), total


@converts("com.microsoft.SkipSimplifiedLayerNormalization", outputs=4, result_types=_skip_types)
def skip_simplified_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor = None, /, *, epsilon: float = 1e-12
) -> Any:
    normal, inverse = simplified_norm(total := _plus(x, bias, skip), scale, epsilon=epsilon)
    return normal, np.zeros_like(inverse), inverse, total


@converts(
    "com.microsoft.EmbedLayerNormalization",
    outputs=3,
    result_types=lambda types: [types[2], np.dtype("i4"), types[2]],
)
def embed(
    ids: Tensor,
    segment_ids: Tensor,
    words: Tensor,
    places: Tensor,
    segments: Tensor,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor = None,
    place_ids: Tensor = None,
    /,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> Any:
    check_within("the token ids", ids, words.shape[0] - 1)
    place_ids = positions(ids.shape[1], "int64") if place_ids is None else place_ids
    total = _plus(
        gather(words, ids),
        gather(places, place_ids),
        None if segment_ids is None else gather(segments, segment_ids),
    )
    lengths = ids[:, 0] * 0 if mask is None else (mask == 1).sum(1)
    return (
        layer_normalization(total, scale, shift, epsilon=epsilon, outputs=1),
        cast(lengths, np.int32),
        total,
    )


def _seen(mask: Tensor, batch: int, keys: int) -> Tensor:
    """Which keys each query sees, from any of the mask's forms."""
    if mask.ndim == 1:
        at, bounds = along(keys, 3, 4), mask.reshape(-1, 1, 1, 1)
        before_end = at < bounds[:batch]
        return before_end & (at >= bounds[batch:]) if mask.shape[0] == 2 * batch else before_end
    if mask.ndim > 3:
        raise NotImplementedError("a mask of four axes is not supported.")
    return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0


def _by_head(x: Tensor, heads: int) -> Tensor:
    if heads < 1 or x.shape[2] % heads:
        raise ValueError(f"a width of {x.shape[2]} cannot be shared by {heads} heads.")
    return np.swapaxes(x.reshape(*x.shape[:2], heads, x.shape[2] // heads), 1, 2)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, bias: Tensor, *, hidden: float, scale: float, causal: int
) -> Tensor:
    if mask is not None:
        bias = _plus(cast(np.where(_seen(mask, q.shape[0], k.shape[2]), 0, hidden), q.dtype), bias)
    result = np.swapaxes(
        attention.attention(q, k, v, mask=bias, causal=bool(causal), scale=scale or None), 1, 2
    )
    return result.reshape(*result.shape[:2], result.shape[2] * result.shape[3])


@_like_first("com.microsoft.Attention", outputs=2)
def self_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    mask: Tensor = None,
    past: Tensor = None,
    score_bias: Tensor = None,
    /,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Any = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: Flag = 0,
    outputs: int,
) -> Any:
    edges = np.cumsum([0, *(qkv_hidden_sizes or [weight.shape[1] // 3] * 3)]).tolist()
    projected = matmul.matmul(x, weight, bias=bias)
    q, k, v = (_by_head(projected[..., start:stop], num_heads) for start, stop in pairwise(edges))
    if past is not None:
        k, v = np.concatenate([past[0], k], 2), np.concatenate([past[1], v], 2)
    result = _attend(q, k, v, mask, score_bias, hidden=mask_filter_value, scale=scale, causal=unidirectional)
    return (result, np.stack([k, v])) if outputs > 1 else result


@_like_first("com.microsoft.MultiHeadAttention", outputs=3)
def multi_head_attention(
    q: Tensor,
    k: Tensor = None,
    v: Tensor = None,
    bias: Tensor = None,
    mask: Tensor = None,
    score_bias: Tensor = None,
    past_k: Tensor = None,
    past_v: Tensor = None,
    /,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: Flag = 0,
) -> Any:
    parts = [own for own in (q, k, v) if own is not None]
    if (packed := parts[-1]).ndim == 5:
        parts[-1:] = (packed[:, :, :, i].reshape(*packed.shape[:2], -1) for i in range(4 - len(parts)))
    width = parts[0].shape[2]
    shifts = [None] * 3 if bias is None else [bias[:width], bias[width : 2 * width], bias[2 * width :]]
    q, k, v = (
        own if own.ndim == 4 else _by_head(_plus(own, shift), num_heads)
        for own, shift in zip(parts, shifts, strict=True)
    )
    if unidirectional and q.shape[2] not in (1, k.shape[2]):
        # As in onnxruntime, the first query lines up with the first new key, and the last sees all.
        past, queries = 0 if past_k is None else past_k.shape[2], along(q.shape[2], 0, 2)
        is_seen = along(past + k.shape[2], 1, 2) <= beside(queries, past) + past
        is_seen = is_seen | (queries == q.shape[2] - 1)
        score_bias, unidirectional = _plus(cast(np.where(is_seen, 0, -np.inf), q.dtype), score_bias), 0
    if past_k is not None:
        k, v = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
    return (
        _attend(q, k, v, mask, score_bias, hidden=mask_filter_value, scale=scale, causal=unidirectional),
        k,
        v,
    )
