"""Exact dot products, of the four bytes or two words along the summed axis that a 32-bit lane holds."""

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from numba_kernels.simd.convert import convert
from numba_kernels.simd.emit import builder, call, machine
from numba_kernels.simd.lanes import join
from numba_kernels.simd.vector import Vector, constant, ir_type
from shapes.dtypes import ITEM_BYTES

_X86_PRODUCTS = {
    4: ("sse2.pmadd.wd", "ssse3.pmadd.ub.sw.128"),
    8: ("avx2.pmadd.wd", "avx2.pmadd.ub.sw"),
    16: ("avx512.pmaddw.d.512", "avx512.pmaddubs.w.512"),
}
"""For the lanes of a register: the instructions that add pairs of products of words, and of bytes."""
_TOP_BITS = -0x7F7F7F80
Term = Callable[[Vector, Vector, Vector], Vector]


def _as(value: Vector, dtype: str, per_lane: int) -> ir.Value:
    return builder().bitcast(value.ir, ir_type(dtype, value.lanes * per_lane))


def _by_register(term: Term, lanes: int) -> Term:
    def in_parts(*operands: Vector) -> Vector:
        parts = (range(first, first + lanes) for first in range(0, operands[-1].lanes, lanes))
        return join([term(*(own.shuffled(part) for own in operands)) for part in parts])

    return in_parts


def _vnni_lanes() -> int:
    return 16 if machine().has("avx512vnni") else 8 * machine().has("avxvnni")


def _x86_lanes() -> int:
    return 16 if machine().has("avx512bw") else 8 if machine().has("avx2") else 4


def _vnni(name: str, dtype: str, a: Vector, b: Vector, sums: Vector) -> Vector:
    arguments = [sums.ir, *(_as(own, dtype, 4 // ITEM_BYTES[dtype]) for own in (a, b))]
    return sums.like(call(f"llvm.x86.avx512.{name}.{32 * sums.lanes}", sums.ir.type, arguments))


def _arm_dot(name: str, a: Vector, b: Vector, sums: Vector) -> Vector:
    arguments = [sums.ir, _as(a, "int8", 4), _as(b, "int8", 4)]
    return sums.like(call(f"llvm.aarch64.neon.{name}.v4i32.v16i8", sums.ir.type, arguments))


def _arm_signed(a: Vector, b: Vector, sums: Vector) -> Vector:
    """`sdot` takes a - 128. What that leaves out is the same for every row, so LLVM computes it once."""
    left_out = _arm_dot("sdot", constant(_TOP_BITS, "int32", 4), b, constant(0, "int32", 4))
    return _arm_dot("sdot", a ^ _TOP_BITS, b, sums - left_out)


def _word_products(a: ir.Value, b: ir.Value, sums: Vector) -> Vector:
    return sums + sums.like(call(f"llvm.x86.{_X86_PRODUCTS[sums.lanes][0]}", sums.ir.type, [a, b]))


def _small_bytes(a: Vector, b: Vector, sums: Vector) -> Vector:
    ones = constant(1, "int16", 2 * sums.lanes).ir
    pairs = call(
        f"llvm.x86.{_X86_PRODUCTS[sums.lanes][1]}", ones.type, [_as(a, "int8", 4), _as(b, "int8", 4)]
    )
    return _word_products(pairs, ones, sums)


def _widened_bytes(odd: bool) -> Term:
    def term(a: Vector, b: Vector, sums: Vector) -> Vector:
        x, y = (
            Vector(_as(own, kind, 2), kind, 2 * sums.lanes) for own, kind in ((a, "uint16"), (b, "int16"))
        )
        return _word_products((x >> 8 if odd else x & 255).ir, ((y if odd else y << 8) >> 8).ir, sums)

    return term


def _one_byte(position: int) -> Term:
    return lambda a, b, sums: sums + (a >> 8 * position & 255) * (b << 24 - 8 * position >> 24)


def quad_terms(*, is_small: bool) -> list[Term]:
    """Together they add to each of `sums` the products of a's four unsigned bytes and b's signed ones.

    A tile takes all its rows through one term before the next, which needs the fewest registers. If b
    `is_small`, within 64 of zero, two products fit a word, so x86's saturating instruction is exact.
    """
    cpu = machine()
    if cpu.is_arm and cpu.has("i8mm"):
        return [_by_register(lambda *operands: _arm_dot("usdot", *operands), 4)]
    if cpu.is_arm and cpu.has("dotprod"):
        return [_by_register(_arm_signed, 4)]
    if not cpu.triple.startswith("x86_64"):
        return list(map(_one_byte, range(4)))
    if lanes := _vnni_lanes():
        return [_by_register(partial(_vnni, "vpdpbusd", "int8"), lanes)]
    terms = [_small_bytes] if is_small and cpu.has("ssse3") else [_widened_bytes(False), _widened_bytes(True)]
    return [_by_register(term, _x86_lanes()) for term in terms]


def widened_pairs(signed_bytes: Vector) -> Vector:
    """As words, two to a lane."""
    lanes = signed_bytes.lanes // 2
    words = convert(signed_bytes, "int16")
    return Vector(builder().bitcast(words.ir, ir_type("int32", lanes)), "int32", lanes)


def add_word_pairs(a: Vector, b: Vector, sums: Vector) -> Vector:
    """Both are signed."""
    if not machine().triple.startswith("x86_64"):
        return sums + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16)
    if lanes := _vnni_lanes():
        return _by_register(partial(_vnni, "vpdpwssd", "int16"), lanes)(a, b, sums)
    return _by_register(
        lambda a, b, sums: _word_products(_as(a, "int16", 2), _as(b, "int16", 2), sums), _x86_lanes()
    )(a, b, sums)
