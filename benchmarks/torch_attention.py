"""Swin's attention block in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from benchmarks.attention_weights import Weights


def torch_attention_blocks(weights: Weights) -> dict[str, Callable[[Any], Any]]:
    """Spelled out, and through PyTorch's fused attention. Both get the bias and the mask already added."""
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
