"""The tile's machine code, for CPUs that the host need not be."""

import re
from dataclasses import replace

import pytest

from numba_kernels.kernels import registry
from numba_kernels.runtime import compiler
from numba_kernels.runtime.host import Machine, host_machine
from numba_kernels.simd.emit import writing_for
from shapes.target import AVX2, AVX512, AVX512_BF16
from shapes.tiling import outer_tile

pytestmark = pytest.mark.skipif(not host_machine().triple.startswith("x86_64"), reason="needs an x86 host")

_AVX2 = "+avx,+avx2,+fma,+f16c"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"
CPUS = {
    AVX2: ("znver3", _AVX2),
    AVX512: ("skylake-avx512", _AVX512),
    AVX512_BF16: ("znver4", f"{_AVX512},+avx512bf16"),
}


def hottest_loop(kind, target, instruction):
    """Of the blocks that jump back to their own start, the one with the most of `instruction`."""
    machine = Machine(host_machine().triple, *CPUS[target])
    with writing_for(machine):
        text = compiler.assembly(registry.define(kind.spec), machine)
    loops = re.finditer(r"^(\.?LBB\w+):.*\n(?:\t.*\n)*?\tj\w+\t\1$", text, re.MULTILINE)
    return max((loop[0] for loop in loops), key=lambda loop: loop.count(instruction))


def check_loop(kind, target, instruction):
    loop = hottest_loop(kind, target, instruction)
    products = [line for line in loop.splitlines() if instruction in line]
    sums = kind.shape.rows * kind.columns // kind.register_lanes
    register = "%zmm" if target.register_bytes == 64 else "%ymm"
    assert len(products) >= sums and len(products) % sums == 0, loop
    assert all(register in line for line in products), loop
    # The loop has no result to store, so any vector store is a spill, and any use of the stack a reload.
    assert not re.findall(r"^\tv\w+\t%[xyz]mm\d+, \S*\(.*", loop, re.MULTILINE), loop
    assert not re.findall(r"^\tv.*\(%rsp\).*", loop, re.MULTILINE), loop


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("target", [AVX2, AVX512], ids=str)
def test_the_tile_stays_in_registers(target, dtype):
    check_loop(outer_tile(target, dtype), target, "vfmadd")


def test_pairs_use_the_bfloat16_dot_product_and_stay_in_registers():
    kind = replace(outer_tile(AVX512_BF16, "bfloat16"), product="pairs", a="uint32", b="uint32")
    check_loop(kind, AVX512_BF16, "vdpbf16ps")
