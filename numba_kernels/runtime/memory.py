"""Aligned arrays, and scratch that is reused so that calls do not pay for page faults."""

import ctypes
from math import prod

import numpy as np

from shapes.operands import LINE_BYTES

KEPT_SCRATCH_BYTES = 128 * 2**20
_KEPT_SCRATCH_BUFFERS = 4
_idle: list[np.ndarray] = []


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(prod(shape) * dtype.itemsize + LINE_BYTES, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))
    return np.ndarray(shape, dtype, raw, -address % LINE_BYTES)


def aligned_bytes(count: int) -> np.ndarray:
    return aligned_empty((count,), np.dtype(np.uint8))


def borrow_scratch(count: int) -> np.ndarray:
    """At least `count` bytes, which no other call has until they are given back."""
    try:
        scratch = _idle.pop()
    except IndexError:
        return aligned_bytes(count)
    return scratch if scratch.size >= count else aligned_bytes(count)


def give_back(scratch: np.ndarray) -> None:
    if scratch.size <= KEPT_SCRATCH_BYTES and len(_idle) < _KEPT_SCRATCH_BUFFERS:
        _idle.append(scratch)
