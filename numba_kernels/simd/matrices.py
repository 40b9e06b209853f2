"""Exact products of byte matrices, in Intel's AMX registers. Other CPUs take the same steps in vectors."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from numba_kernels.simd.emit import call, machine
from numba_kernels.simd.flow import repeat
from numba_kernels.simd.pointer import BYTE, Pointer, stack
from numba_kernels.simd.quads import quad_terms
from numba_kernels.simd.vector import Vector, constant, from_scalars, index
from shapes.target import BLOCK
from shapes.tile.kind import MATRIX_DEPTH, MATRIX_ROWS

_SHAPES = [1, 0, *[0x0040004000400040] * 2, 0, 0, 0x1010101010101010, 0]
"""The first palette, and eight registers of 16 rows of 64 bytes."""
_A, _FIRST_B, _B_REGISTERS = 4, 5, 3


def _run(intrinsic: str, *operands: int | Pointer | Vector) -> None:
    """A plain number names a register. LLVM allocates none of them for these forms."""
    arguments = [ir.IntType(8)(own) if isinstance(own, int) else own.ir for own in operands]
    call(f"llvm.x86.{intrinsic}", ir.VoidType(), arguments)


@contextmanager
def matrix_registers() -> Iterator[None]:
    """Their shapes are put back afterwards, since another library on this thread may rely on its own."""
    if not machine().has("amx-int8"):
        yield
        return
    ours, theirs = stack("int64", len(_SHAPES)), stack("int64", len(_SHAPES))
    ours.store(from_scalars(list(map(index, _SHAPES))))
    _run("sttilecfg", theirs)
    _run("ldtilecfg", ours)
    yield
    _run("ldtilecfg", theirs)


class MatrixSums:
    """16 rows of up to four vectors, which start at zero and are in `memory` after `store`."""

    def __init__(self, memory: Pointer, vectors: int) -> None:
        self._memory, self._vectors, self._in_registers = memory, vectors, machine().has("amx-int8")
        if self._in_registers:
            for v in range(vectors):
                _run("tilezero", v)
        else:
            for i in repeat(MATRIX_ROWS * vectors):
                (memory + i * BLOCK).store(constant(0, "int32", BLOCK))

    def add(self, a: Pointer, b: Pointer, width: Vector) -> None:
        """a is 16 rows of 64 unsigned bytes. b is 16 rows of `width` quads of signed ones."""
        if not self._in_registers:
            return self._add_in_vectors(a.cast("int32"), b.cast("int32"), width)
        _run("tileloadd64", _A, a, index(MATRIX_DEPTH))
        for v in range(self._vectors):
            own = _FIRST_B + v % _B_REGISTERS
            # With a hint that lets a's rows stay in L1.
            _run("tileloaddt164", own, b.cast(BYTE) + 4 * BLOCK * v, width * 4)
            _run("tdpbusd", v, _A, own)

    def _add_in_vectors(self, a: Pointer, b: Pointer, width: Vector) -> None:
        quads = MATRIX_DEPTH // 4
        for row in repeat(MATRIX_ROWS):
            for quad in repeat(quads):
                for v in repeat(self._vectors):
                    total = self._memory + (row * self._vectors + v) * BLOCK
                    left, right = a[row * quads + quad], b + (quad * width + v * BLOCK)
                    for term in quad_terms(is_small=False):
                        total.store(term(left.spread(BLOCK), right.load(BLOCK), total.load(BLOCK)))

    def store(self) -> None:
        for v in range(self._vectors * self._in_registers):
            _run("tilestored64", v, self._memory + v * BLOCK, index(4 * BLOCK * self._vectors))
