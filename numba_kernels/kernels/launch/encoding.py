"""Lays a job out in memory as the records that kernels read."""

import struct
from array import array
from typing import Any, get_origin

import numpy as np

from numba_kernels.kernels.registry import code_for
from numba_kernels.simd.pointer import WORD_BYTES, Pointer, is_record, layout

_WORD_MASK = 2**64 - 1


class Encoded:
    """A record and the tables that it points to. `words` is valid while this object lives."""

    def __init__(self, record: Any) -> None:
        self._blocks: list[array[int]] = []
        self._jobs: dict[int, int] = {}
        self.words = np.array(self._words(record), np.uint64)

    def _keep(self, words: list[int] | bytes) -> int:
        self._blocks.append(array("Q", words))
        return self._blocks[-1].buffer_info()[0]

    def _words(self, record: Any) -> list[int]:
        words: list[int] = []
        kind: Any = type(record)
        for name, (_, annotation) in layout(kind)[0].items():
            value = getattr(record, name)
            words += self._words(value) if is_record(annotation) else [self._word(value, annotation)]
        return words

    def _word(self, value: Any, annotation: Any) -> int:
        if annotation in (int, bool):
            return value & _WORD_MASK
        if annotation is float:
            return struct.unpack("Q", struct.pack("d", value))[0]
        if annotation is bytes:
            return self._keep(value + bytes(-len(value) % WORD_BYTES))
        if annotation is Pointer:
            # Equal nodes of a graph share one job.
            if id(value) not in self._jobs:
                self._jobs[id(value)] = self._keep(self._words(value))
            return self._jobs[id(value)]
        if get_origin(annotation) is tuple:
            items = ([item & _WORD_MASK] if isinstance(item, int) else self._words(item) for item in value)
            return self._keep([len(value), *(word for words in items for word in words)]) + WORD_BYTES
        return 0 if value is None else code_for(value)
