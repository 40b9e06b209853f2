"""The weights of one block of Swin's shifted-window attention."""

from typing import NamedTuple

import numpy as np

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
