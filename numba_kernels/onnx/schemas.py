"""What ONNX's operator schemas say about the types of attributes, operands and results.

Exporters often use a type or an attribute an opset early. Its meaning is not in doubt, so a node passes if
its own or any later version of the operator admits it.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, defs

from numba_kernels.onnx.values import ELEMENT_TYPES

OLDEST_OPSET = 7
TYPE_STRINGS = {
    dtype: f"tensor({TensorProto.DataType.Name(code).lower()})" for code, dtype in ELEMENT_TYPES.items()
}
_TYPES = {text: dtype for dtype, text in TYPE_STRINGS.items()}
_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional
_VARIADIC = defs.OpSchema.FormalParameterOption.Variadic
_AS_FLOATS = {AttributeProto.INT: AttributeProto.FLOAT, AttributeProto.INTS: AttributeProto.FLOATS}

OperandType = str | None
"""A type string, "" for an operand that is left out, or None if the type is not known."""


@cache
def _versions(op_type: str, opset: int) -> list[defs.OpSchema]:
    """The schema for this opset, then the later ones. Another vendor's operator has none."""
    if not defs.has(op_type):
        return []
    schemas = [defs.get_schema(op_type)]
    while (since := schemas[0].since_version) > opset and defs.has(op_type, since - 1):
        schemas.insert(0, defs.get_schema(op_type, since - 1))
    return schemas


def unchanged_until_oldest(op_type: str, opset: int) -> bool:
    """An older file is as good, if the operator meant the same then."""
    return all(schema.since_version <= opset for schema in _versions(op_type, OLDEST_OPSET)[:1])


@cache
def _attribute_types(op_type: str) -> dict[str, int]:
    schemas: list[Any] = _versions(op_type, OLDEST_OPSET)
    return {name: formal.type.value for schema in schemas for name, formal in schema.attributes.items()}


def check_attribute(op_type: str, name: str, attribute: AttributeProto) -> None:
    if attribute.ref_attr_name:
        raise ValueError(f"its {name} refers to a function's attribute, outside any function")
    expected = _attribute_types(op_type).get(name, attribute.type)
    if expected not in (attribute.type, _AS_FLOATS.get(attribute.type)):
        wanted, given = map(AttributeProto.AttributeType.Name, (expected, attribute.type))
        raise ValueError(f"its {name} must be of type {wanted}, not {given}")
    if attribute.type == AttributeProto.TENSOR and not attribute.HasField("t"):
        raise ValueError(f"its {name} holds no tensor")


def _formal(formals: Sequence[Any], position: int) -> Any:
    """None if the schema has no operand or result at this position."""
    if position < len(formals):
        return formals[position]
    return formals[-1] if formals and formals[-1].option == _VARIADIC else None


def _bind_types(schema: defs.OpSchema, operands: tuple[OperandType, ...]) -> dict[str, str]:
    """The type that each of the schema's type variables takes."""
    bound: dict[str, str] = {}
    formals = schema.inputs
    for position, given in enumerate(operands):
        if (formal := _formal(formals, position)) is None:
            raise ValueError(f"it has {len(operands)} inputs, but takes {len(formals)}")
        if given == "" and formal.option != _OPTIONAL:
            raise ValueError(f"its input {formal.name} is required, but has an empty name")
        if given and given not in formal.types:
            raise ValueError(f"its input {formal.name} cannot be a {given}")
        if given and formal.is_homogeneous and (other := bound.setdefault(formal.type_str, given)) != given:
            raise ValueError(f"its input {formal.name} is a {given}, but must match an earlier {other}")
    return bound


@lru_cache(maxsize=4096)
def result_types(
    op_type: str, opset: int, operands: tuple[OperandType, ...], count: int
) -> tuple[np.dtype | None, ...]:
    """None where the operands do not decide. A ValueError if they break the operator's constraints."""
    faults = []
    for schema in _versions(op_type, opset):
        try:
            bound = _bind_types(schema, operands)
        except ValueError as fault:
            faults.append(str(fault))
            continue
        formals = (_formal(schema.outputs, position) for position in range(count))
        return tuple(formal and _result_type(formal, bound) for formal in formals)
    if faults:
        raise ValueError(faults[0])
    return (None,) * count


def _result_type(formal: Any, bound: dict[str, str]) -> np.dtype | None:
    first, *others = formal.types
    return _TYPES.get(bound.get(formal.type_str, "" if others else first))
