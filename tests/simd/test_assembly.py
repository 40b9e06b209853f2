"""The tile's machine code, for CPUs that the host need not be."""

import re
from dataclasses import replace

import pytest

from numba_kernels.kernels import registry
from numba_kernels.runtime import compiler
from numba_kernels.runtime.host import Machine, host_machine
from numba_kernels.simd.emit import writing_for
from shapes.target import AVX2, AVX512, AVX512_BF16
from shapes.tile.epilogue import EpilogueTypes
from shapes.tile.kind import outer_tile

pytestmark = pytest.mark.skipif(not host_machine().triple.startswith("x86_64"), reason="needs an x86 host")

_AVX2 = "+avx,+avx2,+fma,+f16c"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"
CPUS = {
    AVX2: ("znver3", _AVX2),
    AVX512: ("skylake-avx512", _AVX512),
    AVX512_BF16: ("znver4", f"{_AVX512},+avx512bf16"),
}


def product_loops(kind, target, instruction):
    """The blocks that jump back to their own start, and hold the products of at least a whole tile."""
    machine = Machine(host_machine().triple, *CPUS[target])
    with writing_for(machine):
        text = compiler.assembly(registry.define(kind.spec), machine)
    text = re.sub(r"\n\s*#.*", "", text)
    loops = re.finditer(r"^(\.?LBB\w+):.*\n(?:\t.*\n)*?\tj\w+\t\1$", text, re.MULTILINE)
    sums = kind.shape.rows * kind.columns // kind.register_lanes
    single_blocks = (loop[0] for loop in loops if loop[0].count("\tj") == 1)
    return [loop for loop in single_blocks if loop.count(instruction) >= sums]


def check_loop(kind, target, instruction):
    loops = [
        loop
        for form in (False, True)
        for loop in product_loops(replace(kind, unrolled=form), target, instruction)
    ]
    assert len(loops) >= 4, "two heights are unrolled, and the rolled form has several"
    register = "%zmm" if target.register_bytes == 64 else "%ymm"
    for loop in loops:
        assert all(register in line for line in loop.splitlines() if instruction in line), loop
        # The loop has no result to store, so any vector store is a spill, and any use of the stack a reload.
        assert not re.findall(r"^\tv\w+\t%[xyz]mm\d+, \S*\(.*", loop, re.MULTILINE), loop
        assert not re.findall(r"^\tv.*\(%rsp\).*", loop, re.MULTILINE), loop


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("target", [AVX2, AVX512], ids=str)
def test_the_tile_stays_in_registers(target, dtype):
    check_loop(outer_tile(target, EpilogueTypes(*[dtype] * 4)), target, "vfmadd")


def test_pairs_use_the_bfloat16_dot_product_and_stay_in_registers():
    types = EpilogueTypes("float32", *["bfloat16"] * 3)
    kind = replace(outer_tile(AVX512_BF16, types), product="pairs", a="uint32", b="uint32")
    check_loop(kind, AVX512_BF16, "vdpbf16ps")
