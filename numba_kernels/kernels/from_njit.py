"""Lets a user's `@njit` code call a step, which it sees as the address of a table of integers.

All steps have one Numba type, so a new step recompiles nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import literal_unroll, types
from numba.core.imputils import lower_builtin, lower_constant
from numba.core.typing.templates import signature
from numba.extending import (
    NativeValue,
    intrinsic,
    models,
    overload,
    overload_attribute,
    register_model,
    unbox,
)
from numba.np.numpy_support import as_dtype

from numba_kernels.kernels.registry import code_for
from numba_kernels.kernels.step import Step
from numba_kernels.simd.bridge import cast_to, invoke, pointer_at
from shapes.plan import FIRST_INPUT, LINE_BYTES, RESULT, SCRATCH, spec

# The head of the table. The constants' addresses follow, and then each array's type, rank and shape.
_CODE, _RECORD, _SCRATCH_BYTES, _ARRAYS, _CONSTANTS, _HEAD = range(6)
_integers = cast_to("int64")
_frozen_into_code: list[Any] = []


def _type_code(dtype: np.dtype) -> int:
    return ord(dtype.kind) * 256 + dtype.itemsize


def make_table(
    step: Step, forms: Sequence[tuple[Any, np.dtype]], constants: Sequence[np.ndarray]
) -> np.ndarray:
    """`forms` has the shape and type of each input, and then of the result."""
    head = (
        code_for(spec("run_serially")),
        step.record_address,
        step.serial_scratch_bytes,
        len(forms),
        len(constants),
    )
    described = [word for shape, dtype in forms for word in (_type_code(dtype), len(shape), *shape)]
    return np.array([*head, *(array.ctypes.data for array in constants), *described], np.int64)


class StepType(types.Callable):
    def __init__(self) -> None:
        super().__init__("numba_kernels.Step")

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return None if keywords else signature(types.none, *map(types.unliteral, arguments), recvr=self)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, call: Any) -> Any:
        return StepType


STEP_TYPE = StepType()


@register_model(StepType)
class _StepModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: StepType) -> None:
        super().__init__(manager, numba_type, manager.lookup(types.intp).get_value_type())


@unbox(StepType)
def _unbox(numba_type: StepType, step: Any, boxing: Any) -> NativeValue:
    number = boxing.pyapi.object_getattr_string(step, "_address")
    address = boxing.pyapi.number_as_ssize_t(number)
    boxing.pyapi.decref(number)
    return NativeValue(address, is_error=boxing.pyapi.c_api_error())


@lower_constant(StepType)
def _freeze(context: Any, builder: Any, numba_type: StepType, step: Any) -> Any:
    """For a global or closed-over step. A dynamic address keeps the user's code out of their cache."""
    _frozen_into_code.append(step)
    pointer = context.add_dynamic_addr(builder, step._address, info="numba_kernels.Step")
    return builder.ptrtoint(pointer, context.get_value_type(types.intp))


@intrinsic
def _address_of(typing: Any, step: Any) -> Any:
    return types.intp(step), lambda context, builder, call, values: values[0]


def _span(array: Any, table: Any, at: int) -> Any:
    """The array's span of addresses, and where the next description starts; or (0, 0, -1) if it differs."""


@overload(_span, strict=False)
def _span_for(array: Any, table: Any, at: Any) -> Any:
    if not (isinstance(array, types.Array) and isinstance(array.dtype, types.Number | types.Boolean)):
        return lambda array, table, at: (0, 0, -1)
    code, rank = _type_code(as_dtype(array.dtype)), array.ndim

    def span(array: Any, table: Any, at: Any) -> Any:
        if table[at] != code or table[at + 1] != rank or not (array.flags.c_contiguous or array.size == 0):
            return 0, 0, -1
        for axis, size in enumerate((*array.shape, 0)):
            if axis < rank and table[at + 2 + axis] != size:
                return 0, 0, -1
        start = np.intp(array.ctypes.data)
        return start, start + array.nbytes, at + 2 + rank

    return span


def _buffers(step: Any, arrays: Any) -> Any:
    """The addresses of the call's buffers, with room for its scratch's. Raises unless the arrays fit."""


@overload(_buffers)
def _buffers_for(step: Any, arrays: Any) -> Any:
    # With a read-only out no count is right. A constant test would prune the rest, and its type with it.
    usable = len(arrays) if len(arrays) and getattr(arrays[-1], "mutable", False) else -1

    def buffers(step: Any, arrays: Any) -> Any:
        table = _integers(pointer_at(_address_of(step)))
        count, constants = len(arrays), table[_CONSTANTS]
        if usable != table[_ARRAYS]:
            raise ValueError("step: takes the arrays that bind was given, and then a writeable out.")
        found, ends = np.empty(1 + count + constants, np.int64), np.empty(1 + count, np.int64)
        number, at = 0, _HEAD + constants
        for array in literal_unroll(arrays):
            slot = RESULT if number == count - 1 else FIRST_INPUT + number
            found[slot], ends[slot], at = _span(array, table, at)
            if at < 0:
                raise ValueError("step: arrays must be C-contiguous, of the bound shapes and types.")
            number += 1  # noqa: SIM113  literal_unroll cannot be enumerated.
        for slot in range(FIRST_INPUT, 1 + count):
            if max(found[slot], found[RESULT]) < min(ends[slot], ends[RESULT]):
                raise ValueError("step: out must overlap no input.")
        for i in range(constants):
            found[1 + count + i] = table[_HEAD + i]
        return found

    return buffers


@intrinsic
def _keep_alive(typing: Any, array: Any) -> Any:
    """Numba frees an array after its last use, and an address is no use."""
    return types.none(array), lambda context, builder, call, values: context.get_dummy_value()


def _call(step: Any, arrays: Any) -> None:
    found, table = _buffers(step, arrays), _integers(pointer_at(_address_of(step)))
    scratch = np.empty(table[_SCRATCH_BYTES] + LINE_BYTES, np.uint8)
    found[SCRATCH] = (np.intp(scratch.ctypes.data) + LINE_BYTES - 1) & -LINE_BYTES
    invoke(table[_CODE], table[_RECORD], np.intp(found.ctypes.data))
    _keep_alive((found, scratch, arrays))


def _check(step: Any, arrays: Any) -> None:
    _buffers(step, arrays)


@lower_builtin(StepType, StepType, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, call: Any, values: Any) -> Any:
    arrays = types.BaseTuple.from_types(call.args[1:])
    packed = values[0], context.make_tuple(builder, arrays, values[1:])
    function = _call if call.args[0] == STEP_TYPE else _check
    return context.compile_internal(builder, function, signature(types.none, STEP_TYPE, arrays), packed)


class _CheckType(StepType):
    """`step.check`. The same address, which a call does not run: `overload_method` refuses callables."""

    def __init__(self) -> None:
        types.Callable.__init__(self, "numba_kernels.Step.check")


_CHECK_TYPE = _CheckType()
register_model(_CheckType)(_StepModel)


@intrinsic
def _as_check(typing: Any, step: Any) -> Any:
    return signature(_CHECK_TYPE, step), lambda context, builder, call, values: values[0]


@overload_attribute(StepType, "check", strict=False)
def _check_for(step: Any) -> Any:
    return lambda step: _as_check(step)
