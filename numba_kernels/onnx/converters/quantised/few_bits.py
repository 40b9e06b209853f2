"""MatMulNBits: a product by weights of 2, 4 or 8 bits, which are scaled in blocks."""

from collections.abc import Callable, Hashable
from hashlib import sha256
from typing import Literal

import numpy as np

from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import current_tracer
from numba_kernels.onnx.converters.quantised.scales import (
    note_float32,
)
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import (
    Tensor,
    apply,
    as_traced,
    cast,
    is_known,
)
from numba_kernels.ops import matmul
from numba_kernels.ops.quantised import nibble_blocks
from shapes.integers import ceil_div
from shapes.tile.kind import NIBBLE_BLOCK


def _derived(constant: np.ndarray, key: Hashable, make: Callable[[np.ndarray], np.ndarray]) -> Traced:
    """Made once, for all of a model's traces."""
    weights, tracer = as_traced(constant).value.constant, current_tracer()
    assert weights
    return Traced(tracer, tracer.value_of("a constant", weights.derived(key, make)))


def _fields(packed: Tensor, bits: int) -> Tensor:
    """Along the last axis, the lowest bits first."""
    shifted = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return (shifted & (2**bits - 1)).reshape(*packed.shape[:-1], -1)


@converts("com.microsoft.MatMulNBits", result_types=lambda types: types[:1])
def few_bit_matmul(
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor = None,
    groups: Tensor = None,
    bias: Tensor = None,
    /,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: Literal[2, 4, 8] = 4,
) -> Tensor:
    """`accuracy_level` is the least that the file accepts. Ours is always at least 16 bits."""
    if groups is not None:
        raise NotImplementedError("g_idx is not supported.")
    if min(K, N) < 1 or block_size < 16 or block_size & (block_size - 1) or codes.dtype != np.uint8:
        raise ValueError(f"it has no weights of uint8 for K={K}, N={N} and block_size={block_size}.")
    count = ceil_div(K, block_size)
    codes.reshape(shape := (N, count, block_size * bits // 8))
    scales = scales.reshape(N, count)
    if zeros is not None:
        zeros = _fields(zeros.reshape(N, -1), bits)[:, :count] if zeros.dtype == np.uint8 else zeros
        zeros = cast(zeros.reshape(N, count), scales.dtype)
    if bits != 4 or block_size < NIBBLE_BLOCK or not is_known(codes, scales, zeros):
        note_float32("only constant 4-bit weights, in blocks of at least 32, stay small")
        steps = cast(_fields(codes.reshape(shape), bits), scales.dtype) - (
            2 ** (bits - 1) if zeros is None else zeros[..., None]
        )
        return matmul.matmul(
            a, (steps * scales[..., None]).reshape(N, -1)[:, :K], transpose_b=True, bias=bias
        )

    def in_blocks(own: np.ndarray) -> np.ndarray:
        floats = (
            np.repeat(part, block_size // NIBBLE_BLOCK, 1) for part in (scales, zeros) if part is not None
        )
        return nibble_blocks(own.reshape(N, -1, NIBBLE_BLOCK // 2), *floats)[:, : ceil_div(K, NIBBLE_BLOCK)]

    key = (
        shape,
        K,
        *(sha256(part.tobytes()).digest() for part in (scales, zeros) if part is not None),
    )
    product = apply("Linear in int4", a, _derived(codes, key, in_blocks), np.zeros((0, K), np.float32))
    return product if bias is None else product + bias
