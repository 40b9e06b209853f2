"""One block of Swin's shifted-window attention, written with our functions."""

from collections.abc import Callable
from typing import Any

import numba_kernels as nk
from benchmarks.attention_weights import Weights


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
