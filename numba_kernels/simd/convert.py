"""Conversions between element types, half floats among them."""

from typing import Any

from llvmlite import ir

from numba_kernels.simd.emit import I32, builder, call, machine
from numba_kernels.simd.vector import Vector, ir_type, where
from shapes.dtypes import FLOATS, HALVES, ITEM_BYTES, SIGNED


def _cast(instruction: str, value: Vector, dtype: str) -> Vector:
    return Vector(getattr(builder(), instruction)(value.ir, ir_type(dtype, value.lanes)), dtype, value.lanes)


def _half_type(lanes: int) -> ir.Type:
    return ir.VectorType(ir.HalfType(), lanes) if lanes else ir.HalfType()


def _converts_float16() -> bool:
    """Without the instructions LLVM calls a library function, which the JIT cannot find."""
    return machine().has("f16c") or machine().is_arm


def _widen(half: Vector) -> Vector:
    if half.dtype == "float16" and _converts_float16():
        return _cast("fpext", half.like(builder().bitcast(half.ir, _half_type(half.lanes))), "float32")
    bits = _cast("zext", half, "uint32")
    if half.dtype == "bfloat16":
        return (bits << 16).bits_as("float32")
    magnitude = bits & 0x7FFF
    subnormal = (_cast("sitofp", magnitude, "float32") * 2.0**-24).bits_as("uint32")
    normal = (magnitude << 13) + ((127 - 15) << 23)
    finite = where(magnitude < 0x0400, subnormal, normal)
    return (where(magnitude < 0x7C00, finite, normal | 0x7F800000) | (bits & 0x8000) << 16).bits_as("float32")


def _round_off(bits: Vector, dropped: int) -> Vector:
    """Shift right, rounding to nearest even."""
    return (bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1)) >> dropped


def _narrow(value: Vector, dtype: str) -> Vector:
    bits = value.bits_as("uint32")
    if dtype == "bfloat16":
        return _cast("trunc", where(value.is_nan(), 0x7FC0, _round_off(bits, 16)), dtype)
    if _converts_float16():
        return value.like(builder().fptrunc(value.ir, _half_type(value.lanes))).bits_as(dtype)
    magnitude = abs(value)
    # Beside 0.5 a float32 has the spacing of a subnormal float16, so the addition does the rounding.
    subnormal = (magnitude + 0.5).bits_as("uint32") - 0x3F000000
    normal = _round_off(magnitude.bits_as("uint32") - ((127 - 15) << 23), 13)
    finite = where(magnitude < 2.0**-14, subnormal, where(magnitude < 2.0**16, normal, 0x7C00))
    return _cast("trunc", where(value.is_nan(), 0x7E00, finite) | (bits >> 16 & 0x8000), dtype)


def _truncated(value: Vector, dtype: str) -> Vector:
    """As x86 does it, which is what NumPy gives there. LLVM leaves a value that does not fit undefined."""
    signed = "int64" if dtype in ("int64", "uint32", "uint64") else "int32"
    if (value.dtype, signed, value.lanes) == ("float32", "int32", 16) and machine().has("avx512f"):
        whole, every_lane, usual_exceptions = ir_type(signed, 16), ir.IntType(16)(-1), I32(4)
        arguments = [value.ir, whole(None), every_lane, usual_exceptions]
        truncated = call("llvm.x86.avx512.mask.cvttps2dq.512", whole, arguments)
        return convert(Vector(truncated, signed, 16), dtype)
    limit = 2.0 ** (8 * ITEM_BYTES[signed] - 1)
    if dtype == "uint64":
        value = where(value >= limit, where(value < 2 * limit, value - 2 * limit, 0.0), value)
    return convert(_cast("fptosi", where(abs(value) < limit, value, -limit), signed), dtype)


def convert(value: Vector, dtype: str) -> Vector:
    """As NumPy's `astype`. Half floats go through float32."""
    if value.dtype == dtype:
        return value
    if value.dtype in HALVES:
        return convert(_widen(value), dtype)
    if dtype in HALVES:
        return _narrow(convert(value, "float32"), dtype)
    if "bool" in (value.dtype, dtype) and value.dtype != "mask":
        return convert(value.differs(0), dtype)
    source, destination = ir_type(value.dtype), ir_type(dtype)
    if not isinstance(destination, ir.IntType):
        if value.is_real:
            return _cast("fpext" if dtype == "float64" else "fptrunc", value, dtype)
        return _cast("sitofp" if value.dtype in SIGNED else "uitofp", value, dtype)
    if value.is_real:
        return _truncated(value, dtype)
    if source.width == destination.width:
        return Vector(value.ir, dtype, value.lanes)
    widen = "sext" if value.dtype in SIGNED else "zext"
    return _cast("trunc" if source.width > destination.width else widen, value, dtype)


def number_as(number: Any, dtype: str) -> Vector:
    """Reads a pointer to a `Number`."""
    return convert(number.real if dtype in FLOATS else number.whole, dtype)
