"""The bfloat16 dot product, on pairs of neighbours along the summed axis held in one 32-bit lane."""

from llvmlite import ir

from numba_kernels.simd.convert import convert
from numba_kernels.simd.emit import builder, call, machine
from numba_kernels.simd.vector import Vector, fma


class _BFloat(ir.Type):
    """llvmlite lacks the type."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat(), 32)


def make_pairs(even: Vector, odd: Vector) -> Vector:
    low, high = (convert(half.bits_as("uint16"), "uint32") for half in (even, odd))
    return low | high << 16


def dot_pairs(a: Vector, b: Vector, sums: Vector) -> Vector:
    """sums + a.even * b.even + a.odd * b.odd. The instruction takes subnormals as 0."""
    a = a.spread(b.lanes)
    if machine().has("avx512bf16") and sums.lanes == 16:
        operands = [sums.ir, builder().bitcast(a.ir, _PAIRS), builder().bitcast(b.ir, _PAIRS)]
        return sums.like(call("llvm.x86.avx512bf16.dpbf16ps.512", sums.ir.type, operands))
    odd = fma((a & 0xFFFF0000).bits_as("float32"), (b & 0xFFFF0000).bits_as("float32"), sums)
    return fma((a << 16).bits_as("float32"), (b << 16).bits_as("float32"), odd)
