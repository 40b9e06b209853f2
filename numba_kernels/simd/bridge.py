"""Joins generated code to Numba code.

A kernel's loop nest is ordinary Numba. Its vector arithmetic is in functions marked `@codegen`, which run
as Python while the kernel compiles: their `range` loops unroll, and their values emit instructions.
"""

import operator
from collections.abc import Callable
from functools import cache
from inspect import signature as python_signature
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.imputils import lower_cast, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import models, register_model

from numba_kernels.runtime.compiler import Routine, teach_numba
from numba_kernels.simd.emit import ADDRESS, I64, builder, writing_to
from numba_kernels.simd.pointer import BYTE, Pointer, SizedPointer, call_address, layout, stack
from numba_kernels.simd.vector import Vector, ir_type

_SIZED = ir.LiteralStructType([ADDRESS, I64])


class PointerType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        name = element if isinstance(element, str) else f"{element.__module__}.{element.__qualname__}"
        super().__init__(f"pointer[{name}]")


class SizedPointerType(PointerType):
    def __init__(self) -> None:
        self.element = BYTE
        types.Type.__init__(self, "sized pointer")


class VectorType(types.Type):
    def __init__(self, element: str, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")


@register_model(PointerType)
@register_model(SizedPointerType)
@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _ir_type_of(numba_type))


def _scalar_dtype(numba_type: types.Type) -> str:
    return "mask" if isinstance(numba_type, types.Boolean) else str(types.unliteral(numba_type))


def _ir_type_of(numba_type: types.Type) -> ir.Type:
    if isinstance(numba_type, PointerType):
        return _SIZED if isinstance(numba_type, SizedPointerType) else ADDRESS
    if isinstance(numba_type, VectorType):
        return ir_type(numba_type.element, numba_type.lanes)
    return ir_type(_scalar_dtype(numba_type))


def _wrap(numba_type: types.Type, value: ir.Value) -> Any:
    if isinstance(numba_type, SizedPointerType):
        start, item_bytes = (builder().extract_value(value, i) for i in range(2))
        return SizedPointer(Pointer(start), Vector(item_bytes, "int64"))
    if isinstance(numba_type, PointerType):
        return Pointer(value, numba_type.element)
    if isinstance(numba_type, VectorType):
        return Vector(value, numba_type.element, numba_type.lanes)
    return Vector(value, _scalar_dtype(numba_type))


def _unwrap(result: Pointer | Vector) -> ir.Value:
    if not isinstance(result, SizedPointer):
        return result.ir
    start = builder().insert_value(_SIZED(ir.Undefined), result.ir, 0)
    return builder().insert_value(start, result.item_bytes.ir, 1)


def _type_of(result: Any) -> types.Type:
    if result is None:
        return types.none
    if isinstance(result, Pointer):
        return SizedPointerType() if isinstance(result, SizedPointer) else PointerType(result.element)
    if result.lanes:
        return VectorType(result.dtype, result.lanes)
    return types.boolean if result.dtype == "mask" else getattr(types, result.dtype)


def _result_type(function: Callable[..., Any], arguments: tuple[types.Type, ...]) -> types.Type:
    """Found by generating it in a function that is then thrown away."""
    signature = ir.FunctionType(ir.VoidType(), map(_ir_type_of, arguments))
    trial = ir.Function(ir.Module(), signature, "trial")
    with writing_to(ir.IRBuilder(trial.append_basic_block())):
        return _type_of(function(*map(_wrap, arguments, trial.args)))


def _expose(key: Any, function: Callable[..., Any], *leading: type) -> None:
    """Make Numba run `function` where it meets a call of `key` whose first arguments are `leading`."""
    returns_nothing = getattr(function, "__annotations__", {}).get("return", ...) is None
    result_type = cache(
        lambda arguments: types.none if returns_nothing else _result_type(function, arguments)
    )

    def lower(context: Any, target: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        with writing_to(target):
            result = function(*map(_wrap, signature.args, values))
            return context.get_dummy_value() if result is None else _unwrap(result)

    teach_numba(key, result_type, lower, *leading)


def codegen(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let Numba code call `function`. Its integers and floats arrive as Vectors."""
    _expose(function, function)
    return function


for _operation in (operator.add, operator.iadd, operator.getitem, operator.setitem):
    _expose(_operation, _operation, PointerType)
_expose(len, Pointer.table_length, PointerType)


@lower_cast(PointerType, PointerType)
def _forget_element(context: Any, target: Any, source: Any, goal: Any, value: ir.Value) -> ir.Value:
    """Any pointer may be stored in an untyped field."""
    with writing_to(target):
        return _wrap(source, value).ir


@cache
def _field_type(record: PointerType, name: str) -> types.Type:
    return _result_type(lambda pointer: getattr(pointer, name), (record,))


@infer_getattr
class _Fields(AttributeTemplate):
    key = PointerType

    def generic_resolve(self, record: PointerType, name: str) -> types.Type | None:
        known = not isinstance(record.element, str) and name in layout(record.element)[0]
        return _field_type(record, name) if known else None


@lower_getattr_generic(PointerType)
def _get_field(context: Any, target: ir.IRBuilder, record: PointerType, value: Any, name: str) -> ir.Value:
    with writing_to(target):
        return _unwrap(getattr(_wrap(record, value), name))


@lower_setattr_generic(PointerType)
def _set_field(context: Any, target: ir.IRBuilder, signature: Any, values: Any, name: str) -> None:
    with writing_to(target):
        record, value = map(_wrap, signature.args, values)
        setattr(record, name, value)


@codegen
def invoke(code: Any, *arguments: Any) -> Any:
    """Call the routine at an address."""
    return call_address(code, *arguments)


@codegen
def address(pointer: Any) -> Any:
    """A pointer, or a field that names a routine, as an integer: 0 if it is absent."""
    return pointer.as_integer()


@codegen
def pointer_at(integer: Any) -> Pointer:
    return Pointer(builder().inttoptr(integer.ir, ADDRESS))


@cache
def cast_to(element: Any) -> Callable[[Any], Any]:
    return codegen(lambda pointer: pointer.cast(element))


@cache
def on_stack(element: Any, count: int = 1) -> Callable[[], Any]:
    return codegen(lambda: stack(element, count))


def routine(function: Callable[..., Any]) -> Routine:
    """The annotations give the signature: `int`, an untyped `Pointer`, or a record."""
    annotations = [parameter.annotation for parameter in python_signature(function).parameters.values()]
    return Routine(
        function,
        tuple(types.intp if a is int else PointerType(BYTE if a is Pointer else a) for a in annotations),
    )
