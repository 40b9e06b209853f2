"""Finds the template that a call's sizes satisfy, and writes its record. It needs no Python."""

import numpy as np

from numba_kernels.kernels.launch.share import tuple_item
from numba_kernels.kernels.launch.templates import ChoicesRecord, TemplateRecord
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import address, cast_to, codegen, invoke, pointer_at, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.pointer import WORD_BYTES, Pointer
from numba_kernels.simd.runs import copy_run
from shapes.symbolic import operations
from shapes.symbolic.tape import BOUND, INSTRUCTION

_as_words, _as_reals, _as_halves = cast_to("int64"), cast_to("float64"), cast_to("int32")
_as_choices, _as_template = cast_to(ChoicesRecord), cast_to(TemplateRecord)
_BOUND_BYTES, _INSTRUCTION_BYTES = BOUND.size, INSTRUCTION.size
_floor = codegen(lambda real: real.intrinsic("floor"))
_power = codegen(lambda base, exponent: base.intrinsic("pow", exponent))
_to_single = codegen(lambda real: convert(convert(real, "float32"), "float64"))


@helper
def _computed(operation: int, a: float, b: float, c: float) -> float:
    if operation == operations.ADD:
        return a + b
    if operation == operations.SUBTRACT:
        return a - b
    if operation == operations.MULTIPLY:
        return a * b
    if operation == operations.FLOOR_DIVIDE:
        return _floor(a / b)
    if operation == operations.DIVIDE:
        return a / b
    if operation == operations.MODULO:
        return a - b * _floor(a / b)
    if operation == operations.SMALLER:
        return b if b < a else a
    if operation == operations.LARGER:
        return b if b > a else a
    if operation == operations.IF_NEGATIVE:
        return b if a < 0 else c
    return _power(a, b) if operation == operations.POWER else _to_single(a)


@helper
def _holds(template: Pointer, registers: Pointer, inputs: int) -> bool:
    for i in range(len(template.bounds) // _BOUND_BYTES):
        bound = template.bounds + i * _BOUND_BYTES
        value = registers[_as_words(bound)[0]]
        if not _as_reals(bound)[1] <= value <= _as_reals(bound)[2]:
            return False
    count, constants = len(template.instructions) // _INSTRUCTION_BYTES, template.constants
    for i in range(len(constants) // WORD_BYTES):
        registers[inputs + count + i] = _as_reals(constants)[i]
    for i in range(count):
        instruction = template.instructions + i * _INSTRUCTION_BYTES
        parts, limits = _as_halves(instruction), _as_reals(instruction)
        value = _computed(parts[0], registers[parts[1]], registers[parts[2]], registers[parts[3]])
        if not limits[2] <= value <= limits[3]:
            return False
        registers[inputs + i] = value
    return True


@helper
def _write(template: Pointer, registers: Pointer, words: Pointer) -> None:
    copy_run(_as_words(template.words), words, len(template.words) // WORD_BYTES)
    pointers, wholes, reals = (
        _as_halves(template.pointers),
        _as_halves(template.wholes),
        _as_halves(template.reals),
    )
    for i in range(len(template.pointers) // 4):
        words[pointers[i]] += address(words)
    for i in range(len(template.wholes) // 8):
        words[wholes[2 * i]] = np.int64(registers[wholes[2 * i + 1]])
    for i in range(len(template.reals) // 8):
        _as_reals(words)[reals[2 * i]] = registers[reals[2 * i + 1]]


def build() -> Routine:
    def fill(given: Pointer, memory: Pointer) -> int:
        """The number of the template, or -1. From Python, `memory` is a tuple of both arguments."""
        from_python = not address(given)
        choices = _as_choices(tuple_item(memory, 0) if from_python else given)
        words = _as_words(tuple_item(memory, 1) if from_python else memory)
        registers, found, first = _as_reals(words + choices.registers_at), -1, choices.latest
        for turn in range(len(choices.templates)):
            number = first if turn == 0 else turn - (turn <= first)
            template = _as_template(pointer_at(choices.templates[number]))
            if _holds(template, registers, choices.inputs):
                _write(template, registers, words)
                found = number
                break
        if found >= 0 and found != first:
            choices.latest = found
        return invoke(choices.make_int, found) if from_python else found

    return routine(fill)
