"""One block of Swin's shifted-window attention, written with our functions and with PyTorch's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import numba_kernels as nk

TOKENS = 49


class Weights(NamedTuple):
    qkv: np.ndarray
    qkv_bias: np.ndarray
    position_bias: np.ndarray
    mask: np.ndarray
    projection: np.ndarray
    projection_bias: np.ndarray


def attention_weights(windows: int = 64, width: int = 96, heads: int = 3) -> Weights:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(shape[-1]))

    region = rng.integers(2, size=(windows, 1, TOKENS, 1))
    mask = np.where(region == region.swapaxes(2, 3), 0, -100).astype(np.float32)
    qkv, projection = normal(3 * width, width), normal(width, width)
    return Weights(qkv, normal(3 * width), normal(heads, TOKENS, TOKENS), mask, projection, normal(width))


def attention_block(weights: Weights) -> Callable[[Any], Any]:
    """A function of (windows, tokens, width)."""
    to_qkv = nk.Linear(weights.qkv, weights.qkv_bias)
    project = nk.Linear(weights.projection, weights.projection_bias)
    heads = len(weights.position_bias)

    def block(x: Any) -> Any:
        windows, tokens, width = x.shape
        q, k, v = (
            nk.transpose(nk.reshape(part, (windows, tokens, heads, -1)), (0, 2, 1, 3))
            for part in nk.split(to_qkv(x), 3, axis=-1)
        )
        scores = (q * (width // heads) ** -0.5) @ nk.transpose(k, (0, 1, 3, 2))
        mixed = nk.softmax(scores + weights.position_bias + weights.mask) @ v
        return project(nk.reshape(nk.transpose(mixed, (0, 2, 1, 3)), x.shape))

    return block


def torch_attention_blocks(weights: Weights) -> dict[str, Callable[[Any], Any]]:
    """Spelled out, and through PyTorch's fused attention. Both get the bias and the mask already added."""
    import torch
    from torch.nn import functional

    w = Weights(*map(torch.from_numpy, weights))
    addend, heads = w.position_bias + w.mask, len(w.position_bias)

    def block(x: Any, fused: bool) -> Any:
        q, k, v = functional.linear(x, w.qkv, w.qkv_bias).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        if fused:
            mixed = functional.scaled_dot_product_attention(q, k, v, addend)
        else:
            mixed = ((q * q.shape[-1] ** -0.5) @ k.mT).add_(addend).softmax(-1) @ v
        return functional.linear(mixed.transpose(1, 2).flatten(2), w.projection, w.projection_bias)

    return {"spelled out": lambda x: block(x, False), "fused": lambda x: block(x, True)}
