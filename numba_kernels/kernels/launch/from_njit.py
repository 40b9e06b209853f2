"""Lets a user's `@njit` code call a step, which it sees as the address of a table of integers.

All steps have one Numba type, so a new step recompiles nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import literal_unroll, types
from numba.core.cgutils import create_struct_proxy
from numba.core.imputils import impl_ret_borrowed, lower_builtin, lower_constant
from numba.core.typing.templates import signature
from numba.extending import (
    NativeValue,
    box,
    intrinsic,
    models,
    overload,
    overload_attribute,
    register_model,
    unbox,
)
from numba.np.numpy_support import as_dtype

from numba_kernels.kernels.launch.encoding import word_of
from numba_kernels.kernels.launch.record import StepRecord
from numba_kernels.kernels.launch.step import Step
from numba_kernels.kernels.registry import code_for
from numba_kernels.runtime.cache import symbol_for
from numba_kernels.simd.bridge import cast_to, invoke, pointer_at
from shapes.operands import LINE_BYTES
from shapes.plan import FIRST_INPUT, RESULT, SCRATCH, spec

# The head of the table. Each array's type, rank and shape follow.
_CODE, _RECORD, _SCRATCH_BYTES, _ARRAYS, _HEAD = range(5)
_integers = cast_to("int64")
_frozen_into_code: list[Any] = []


def _type_code(dtype: np.dtype) -> int:
    return ord(dtype.kind) * 256 + dtype.itemsize


def make_table(step: Step, forms: Sequence[tuple[Any, np.dtype]]) -> np.ndarray:
    """`forms` has the shape and type of each input, and then of the result."""
    scratch_bytes = step.words[word_of(StepRecord, "serial_scratch_bytes")]
    head = code_for(spec("launch.serial")), step.words.ctypes.data, scratch_bytes, len(forms)
    described = [word for shape, dtype in forms for word in (_type_code(dtype), len(shape), *shape)]
    return np.array([*head, *described], np.int64)


class StepType(types.Callable):
    def __init__(self) -> None:
        # Named by our sources, so that a user's `cache=True` function compiles again after an upgrade.
        super().__init__(f"numba_kernels.Step[{symbol_for('step')}]")

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return None if keywords else signature(types.none, *map(types.unliteral, arguments), recvr=self)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, call: Any) -> Any:
        return StepType


STEP_TYPE = StepType()


@register_model(StepType)
class _StepModel(models.StructModel):
    """`owner` counts references to the Python `object`, as an array's does. A frozen step has none."""

    def __init__(self, manager: Any, numba_type: StepType) -> None:
        members = (
            ("owner", types.MemInfoPointer(types.voidptr)),
            ("object", types.intp),
            ("table", types.intp),
        )
        super().__init__(manager, numba_type, members)


@unbox(StepType)
def _unbox(numba_type: StepType, step: Any, boxing: Any) -> NativeValue:
    native = create_struct_proxy(numba_type)(boxing.context, boxing.builder)
    number = boxing.pyapi.object_getattr_string(step, "_address")
    native.table = boxing.pyapi.number_as_ssize_t(number)
    boxing.pyapi.decref(number)
    native.object = boxing.builder.ptrtoint(step, native.object.type)
    native.owner = boxing.pyapi.nrt_meminfo_new_from_pyobject(native.owner, step)
    return NativeValue(native._getvalue(), is_error=boxing.pyapi.c_api_error())


@box(StepType)
def _box(numba_type: StepType, value: Any, boxing: Any) -> Any:
    native = create_struct_proxy(numba_type)(boxing.context, boxing.builder, value)
    step = boxing.builder.inttoptr(native.object, boxing.pyapi.pyobj)
    boxing.pyapi.incref(step)
    boxing.context.nrt.decref(boxing.builder, numba_type, value)
    return step


@lower_constant(StepType)
def _freeze(context: Any, builder: Any, numba_type: StepType, step: Any) -> Any:
    """For a global or closed-over step. A dynamic address keeps the user's code out of their cache."""
    _frozen_into_code.append(step)
    native = create_struct_proxy(numba_type)(context, builder)
    for member, address in (("object", id(step)), ("table", step._address)):
        pointer = context.add_dynamic_addr(builder, address, info="numba_kernels.Step")
        setattr(native, member, builder.ptrtoint(pointer, native.table.type))
    return native._getvalue()


@intrinsic
def _address_of(typing: Any, step: Any) -> Any:
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return create_struct_proxy(step)(context, builder, values[0]).table

    return types.intp(step), lower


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
        count = len(arrays)
        if usable != table[_ARRAYS]:
            raise ValueError("step: takes the arrays that bind was given, and then a writeable out.")
        found, ends = np.empty(1 + count, np.int64), np.empty(1 + count, np.int64)
        number, at = 0, _HEAD
        for array in literal_unroll(arrays):
            slot = RESULT if number == count - 1 else FIRST_INPUT + number
            found[slot], ends[slot], at = _span(array, table, at)
            if at < 0:
                raise ValueError("step: arrays must be C-contiguous, of the bound shapes and types.")
            number += 1  # noqa: SIM113  literal_unroll cannot be enumerated.
        for slot in range(FIRST_INPUT, 1 + count):
            if max(found[slot], found[RESULT]) < min(ends[slot], ends[RESULT]):
                raise ValueError("step: out must overlap no input.")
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
    has_fault = invoke(table[_CODE], table[_RECORD], np.intp(found.ctypes.data))
    _keep_alive((found, scratch, arrays, step))
    if has_fault:
        raise ValueError(
            "step: a kernel met a value that it cannot take. Call the step from Python to see it."
        )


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
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return impl_ret_borrowed(context, builder, _CHECK_TYPE, values[0])

    return signature(_CHECK_TYPE, step), lower


@overload_attribute(StepType, "check", strict=False)
def _check_for(step: Any) -> Any:
    return lambda step: _as_check(step)
