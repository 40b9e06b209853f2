"""Templates: records with blanks, each with the tape that says which inputs it is for and fills it in."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from struct import Struct
from typing import Any, Generic, TypeVar

import numpy as np

from numba_kernels.kernels.launch.encoding import Encoded
from numba_kernels.kernels.launch.methods import builtin
from numba_kernels.runtime.system import SYSTEM
from numba_kernels.simd.pointer import WORD_BYTES
from shapes.symbolic.scope import Scope
from shapes.symbolic.tape import Tape

Note = TypeVar("Note")


@dataclass(frozen=True)
class TemplateRecord:
    """The first three are those of a `Tape`, and the rest those of an `Encoded`."""

    bounds: bytes
    instructions: bytes
    constants: bytes
    words: bytes
    pointers: bytes
    wholes: bytes
    """Pairs of a word and a register, like `reals`."""
    reals: bytes


@dataclass
class ChoicesRecord:
    templates: tuple[int, ...]
    """Their addresses."""
    inputs: int
    registers_at: int
    """This word of a call's memory follows its record."""
    memory_words: int
    make_int: int
    latest: int = 0
    """The template that matched last is tried first. Threads may race on it, which is harmless."""


class Template(Generic[Note]):
    """For the guards that the scope has so far. The `note` is what Python needs to know of the record."""

    def __init__(self, scope: Scope, encoded: Encoded, note: Note) -> None:
        tape = Tape(scope, (*encoded.wholes.values(), *encoded.reals.values()))
        wholes, reals = (
            array("i", [number for at, size in blanks.items() for number in (at, tape.register(size))])
            for blanks in (encoded.wholes, encoded.reals)
        )
        tables = array("d", tape.constants), encoded.words, array("i", encoded.pointers), wholes, reals
        record = TemplateRecord(tape.bounds, tape.instructions, *(table.tobytes() for table in tables))
        self._words = Encoded(record).placed()
        self.address: int = self._words.ctypes.data
        self.note, self.inputs = note, len(scope.inputs)
        self.record_words, self.registers = len(encoded.words), tape.register_count


class Choices(Generic[Note]):
    """Templates for the same inputs. It never changes, so a thread that holds it needs no lock."""

    def __init__(self, templates: Sequence[Template[Note]]) -> None:
        self.templates, inputs = tuple(templates), templates[0].inputs
        registers_at = max(template.record_words for template in templates)
        self.memory_words = registers_at + max(template.registers for template in templates)
        addresses = tuple(template.address for template in templates)
        record = ChoicesRecord(addresses, inputs, registers_at, self.memory_words, SYSTEM.make_int)
        self._words = Encoded(record).placed()
        self.address: int = self._words.ctypes.data
        self._write_inputs, self._inputs_at = Struct(f"{inputs}d").pack_into, registers_at * WORD_BYTES
        self._fill = builtin("launch.fill")

    def filled(self, numbers: Sequence[Any]) -> tuple[np.ndarray, Note] | None:
        """New memory that starts with the record for these inputs, and its template's note."""
        memory: Any = np.empty(self.memory_words, np.int64)
        self._write_inputs(memory, self._inputs_at, *numbers)
        found = self._fill(self._words, memory)
        return (memory, self.templates[found].note) if found >= 0 else None


def joined(choices: Choices[Note] | None, template: Template[Note], most: int) -> Choices[Note]:
    """With one more template. Past `most`, the oldest goes."""
    return Choices((template, *(choices.templates if choices else ()))[:most])
