"""Keeps a model's plain weights in a mapped file, so that they take no memory once they are packed.

The file is a private, nameless copy. The model's own could be overwritten, which would crash a later call.
"""

import mmap
from collections.abc import Iterable, Mapping
from tempfile import TemporaryFile

import numpy as np

from shapes.integers import round_up

_LEAST_BYTES, _LEAST_TOTAL_BYTES = 2**16, 2**23
"""A shelf holds a file descriptor, so many small models must not each have one."""


class _Shelf(mmap.mmap):
    start: int


def worth_shelving(arrays: Mapping[str, np.ndarray]) -> list[str]:
    large = [name for name, array in arrays.items() if array.nbytes >= _LEAST_BYTES]
    is_enough = sum(arrays[name].nbytes for name in large) >= _LEAST_TOTAL_BYTES
    return large if is_enough and hasattr(mmap, "MADV_DONTNEED") else []


def shelved(arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Read-only copies, of at least one. An OSError if there is no room for a temporary file."""
    places = []
    with TemporaryFile() as file:
        for array in arrays:
            places.append((array.shape, array.dtype, file.seek(round_up(file.tell(), mmap.PAGESIZE))))
            file.write(np.ascontiguousarray(array).view(np.uint8).data)
        file.flush()
        shelf = _Shelf(file.fileno(), 0, access=mmap.ACCESS_READ)
    shelf.start = np.frombuffer(shelf, np.uint8).ctypes.data
    return [np.ndarray(shape, dtype, shelf, offset) for shape, dtype, offset in places]


def is_shelved(array: np.ndarray) -> bool:
    return (
        isinstance(array.base, _Shelf) and array.flags.c_contiguous and array.ctypes.data % mmap.PAGESIZE == 0
    )


def put_back(array: np.ndarray) -> None:
    """If it is on a shelf, its pages leave this process until they are next read."""
    if is_shelved(array) and isinstance(shelf := array.base, _Shelf):
        shelf.madvise(mmap.MADV_DONTNEED, array.ctypes.data - shelf.start, array.nbytes)
