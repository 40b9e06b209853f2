"""Aligned arrays. Scratch and dead results are reused, so that calls do not pay for page faults."""

import ctypes
import sys
from collections.abc import Callable
from math import prod

import numpy as np

from shapes.operands import LINE_BYTES

KEPT_SCRATCH_BYTES = 128 * 2**20
_KEPT_SCRATCH_BUFFERS = 4
ALIGNED_FROM_BYTES = 16384
"""Below this, aligning a result costs more than it saves."""
_PAGE_BYTES = 4096
"""A large result starts a page. NumPy's arrays start just after one, and a load waits for any recent store to
the same place in another page, so a result that began a little later still would halve a map's speed."""
_REUSED_RESULT_BITS = range(15, 29)
_KEPT_RESULTS, _KEPT_RESULT_BYTES = 32, 2**28
"""For each power of two, and in all."""
_idle: list[np.ndarray] = []


def _to_next(unit_bytes: int, raw: np.ndarray) -> int:
    return -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % unit_bytes


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype, unit_bytes: int = LINE_BYTES) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(prod(shape) * dtype.itemsize + unit_bytes, np.uint8)
    return np.ndarray(shape, dtype, raw, _to_next(unit_bytes, raw))


def aligned_bytes(count: int) -> np.ndarray:
    return aligned_empty((count,), np.dtype(np.uint8))


class _Block:
    """Memory for one result at a time. That result, and every view of it, holds a reference to `raw`."""

    __slots__ = ("offset", "raw")

    def __init__(self, count: int) -> None:
        self.raw = np.empty(count + _PAGE_BYTES, np.uint8)
        self.offset = _to_next(_PAGE_BYTES, self.raw)


def _references_when_free() -> int:
    """Counted as `new_result` counts them, since versions of Python differ."""
    raw = (block := _Block(0)).raw
    return sys.getrefcount(raw) if block else 0


_FREE = _references_when_free()
_blocks: dict[int, list[_Block]] = {bits: [] for bits in _REUSED_RESULT_BITS}


def _trim(newest: int) -> None:
    """The oldest of the largest blocks go first, and those of the size in use last."""
    excess = sum(len(blocks) << bits for bits, blocks in _blocks.items()) - _KEPT_RESULT_BYTES
    for bits in sorted(_blocks, key=lambda bits: (bits == newest, -bits)) if excess > 0 else ():
        count = min(max(-(-excess >> bits), 0), len(_blocks[bits]))
        del _blocks[bits][len(_blocks[bits]) - count :]
        excess -= count << bits


def new_result(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Aligned. When sizes keep changing, malloc keeps handing its pages back, and each fault costs 1 us."""
    bits = (prod(shape) * dtype.itemsize - 1).bit_length()
    if (blocks := _blocks.get(bits)) is None:
        return aligned_empty(shape, dtype, _PAGE_BYTES if bits > _REUSED_RESULT_BITS[-1] else LINE_BYTES)
    for block in blocks:
        # Taking the reference before the count keeps two threads from both finding it free.
        raw = block.raw
        if sys.getrefcount(raw) == _FREE and raw.flags.writeable:
            return np.ndarray(shape, dtype, raw, block.offset)
    raw = (block := _Block(2**bits)).raw
    blocks.insert(0, block)
    del blocks[_KEPT_RESULTS:]
    _trim(bits)
    return np.ndarray(shape, dtype, raw, block.offset)


def allocator(shape: tuple[int, ...], dtype: np.dtype) -> Callable[..., np.ndarray]:
    """For a shape that repeats. Up to malloc's threshold for mapping pages, NumPy's own is quickest."""
    return np.empty if prod(shape) * dtype.itemsize < 2**17 else new_result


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
