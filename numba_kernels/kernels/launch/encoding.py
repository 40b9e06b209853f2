"""Lays a job out in memory as the records that kernels read."""

import struct
from array import array
from functools import cache
from typing import Any, get_origin

import numpy as np

from numba_kernels.kernels.registry import code_for
from numba_kernels.simd.pointer import WORD_BYTES, Pointer, is_record, layout
from shapes.symbolic.size import Size, fixed

_WORD_MASK = 2**64 - 1
_WHOLE, _REAL, _RECORD, _BYTES, _POINTER, _TABLE, _CODE = range(7)
_KINDS: dict[Any, int] = {
    int: _WHOLE,
    bool: _WHOLE,
    float: _REAL,
    bytes: _BYTES,
    Pointer: _POINTER,
    object: _POINTER,
}


@cache
def _fields(record: type) -> list[tuple[str, int, int]]:
    """The name, word and kind of each."""

    def kind(annotation: Any) -> int:
        other = _RECORD if is_record(annotation) else _TABLE if get_origin(annotation) is tuple else _CODE
        return _KINDS.get(annotation, other)

    return [
        (name, at // WORD_BYTES, kind(annotation)) for name, (at, annotation) in layout(record)[0].items()
    ]


def word_count(record: type) -> int:
    return layout(record)[1] // WORD_BYTES


def word_of(record: type, name: str) -> int:
    return layout(record)[0][name][0] // WORD_BYTES


def _bits(real: float) -> int:
    return struct.unpack("Q", struct.pack("d", real))[0]


class Encoded:
    """A record and then its tables, in one block that can be copied anywhere. A table follows its length.

    The words at `pointers` count bytes from the block's start. Those at `wholes` and `reals` are left blank
    for symbolic sizes.
    """

    def __init__(self, record: Any) -> None:
        self.words = array("Q", bytes(word_count(type(record)) * WORD_BYTES))
        self.pointers: list[int] = []
        self.wholes: dict[int, Size] = {}
        self.reals: dict[int, Size] = {}
        self._write(record, 0)

    def placed(self) -> np.ndarray:
        """The block, ready to be read where it lies."""
        words = np.array(self.words, np.uint64).view(np.int64)
        for at, size in self.wholes.items():
            words[at] = fixed(size)
        for at, size in self.reals.items():
            words.view(np.float64)[at] = fixed(size)
        if self.pointers:
            words[self.pointers] += words.ctypes.data
        return words

    def table_at(self, word: int) -> slice:
        """The words of the table of integers that a word points to."""
        start = self.words[word] // WORD_BYTES
        return slice(start, start + self.words[start - 1])

    def _append(self, pointer: int, length: int, data: bytes) -> int:
        words = self.words
        words.append(length)
        words[pointer] = (start := len(words)) * WORD_BYTES
        words.frombytes(data)
        self.pointers.append(pointer)
        return start

    def _write_whole(self, value: Any, at: int) -> None:
        if type(value) is Size:
            self.wholes[at] = value
        else:
            self.words[at] = value & _WORD_MASK

    def _write(self, record: Any, start: int) -> None:
        for name, word, kind in _fields(type(record)):  # type: ignore[arg-type]
            value, at = getattr(record, name), start + word
            if kind == _WHOLE:
                self._write_whole(value, at)
            elif kind == _RECORD:
                self._write(value, at)
            elif kind == _TABLE:
                self._write_table(value, at)
            elif kind == _CODE:
                self.words[at] = 0 if value is None else code_for(value)
            elif kind == _BYTES:
                self._append(at, len(value), value + bytes(-len(value) % WORD_BYTES))
            elif kind == _POINTER:
                self._write(value, self._append(at, 1, bytes(word_count(type(value)) * WORD_BYTES)))
            elif type(value) is Size:
                self.reals[at] = value
            else:
                self.words[at] = _bits(value)

    def _write_table(self, items: tuple[Any, ...], at: int) -> None:
        of_records = bool(items) and not isinstance(items[0], int)
        width = word_count(type(items[0])) if of_records else 1
        write = self._write if of_records else self._write_whole
        start = self._append(at, len(items), bytes(len(items) * width * WORD_BYTES))
        for i, item in enumerate(items):
            write(item, start + i * width)
