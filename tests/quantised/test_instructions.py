"""The integer tile on CPUs that the host need not be: by its assembly, by running it, and in an emulator."""

import re
from dataclasses import replace

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from numba_kernels.kernels import registry
from numba_kernels.runtime import compiler
from numba_kernels.runtime.host import Machine, host_machine
from numba_kernels.simd.emit import ADDRESS, writing_for, writing_to
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.quads import add_word_pairs, quad_terms
from shapes.elementwise.expression import X
from shapes.target import AVX2, AVX512, SSE2
from shapes.tile.ending import Ending
from shapes.tile.kind import byte_tile, unsigned_type
from tests.runtime.processes import run_python

on_x86 = pytest.mark.skipif(not host_machine().triple.startswith("x86_64"), reason="needs an x86 host")
_AVX2 = "+ssse3,+avx,+avx2,+fma"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"


@on_x86
@pytest.mark.parametrize(
    ("target", "cpu", "features", "is_small", "instruction"),
    [
        (SSE2, "x86-64", "", True, "pmaddwd"),
        (AVX2, "znver3", _AVX2, False, "vpmaddwd"),
        (AVX2, "znver3", _AVX2, True, "vpmaddubsw"),
        (AVX2, "alderlake", f"{_AVX2},+avxvnni", False, "vpdpbusd"),
        (AVX512, "skylake-avx512", _AVX512, False, "vpmaddwd"),
        (AVX512, "cascadelake", f"{_AVX512},+avx512vnni", False, "vpdpbusd"),
    ],
    ids=str,
)
def test_each_x86_has_its_instruction_and_none_that_could_saturate(
    target, cpu, features, is_small, instruction
):
    taken = unsigned_type(replace(target, widens_bytes="vnni" not in features), is_small=is_small)
    kind = replace(byte_tile(target, 64, taken, is_small=is_small), ending=Ending(X, (), 0, "int32"))
    with writing_for(machine := Machine(host_machine().triple, cpu, features)):
        text = compiler.assembly(registry.define(kind.spec), machine)
    register = {16: "%xmm", 32: "%ymm", 64: "%zmm"}[target.register_bytes]
    assert (
        len(re.findall(rf"{instruction}\t.*{register}", text)) >= 4 * target.tile.rows * target.tile.vectors
    )
    assert ("maddubsw" in text) == (instruction == "vpmaddubsw")


_EXTREMES = """
    import numpy as np
    import numba_kernels as nk
    from numba_kernels.ops.quantised import INTEGER_MATMUL

    rng = np.random.default_rng(0)
    a, b = rng.integers(256, size=(9, 5000), dtype=np.uint8), rng.integers(-128, 128, (5000, 64), np.int8)
    a[0], b[:, 0], b[:, 1] = 255, -128, 127
    assert (nk.matmul(a, b, dtype=np.int32) == a.astype(int) @ b).all()
    small = b.clip(-64, 64)
    assert (INTEGER_MATMUL((a, small), None, {"is_small": True}) == a.astype(int) @ small).all()
    layer = nk.Linear(b.T, precision="int4")
    assert np.allclose(layer(a[:2]), a[:2] @ layer.weight.T, 1e-4, 200)
"""


@on_x86
@pytest.mark.parametrize(
    ("cpu", "needs"),
    [
        ("x86-64", "sse2"),
        ("haswell", "avx2"),
        pytest.param("skylake-avx512", "avx512bw", marks=pytest.mark.slow),
    ],
)
def test_the_extremes_on_older_x86(cpu, needs):
    if not host_machine().has(needs):
        pytest.skip(f"the host has no {needs}")
    assert run_python(_EXTREMES + "    print('exact')", NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="") == "exact"


def arm_code(features):
    """A function of one pointer: to vectors of a and b, and then to the sums of their bytes and words."""
    machine, module = Machine("aarch64-unknown-linux-gnu", "generic", features), ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ADDRESS]), "dots")
    with writing_for(machine), writing_to(builder := ir.IRBuilder(function.append_basic_block())):
        places = [Pointer(function.args[0], "int32") + 16 * i for i in range(4)]
        a, b, sums, word_sums = (place.load(16) for place in places)
        for term in quad_terms(is_small=False):
            sums = term(a, b, sums)
        places[2].store(sums)
        places[3].store(add_word_pairs(a, b, word_sums))
        builder.ret_void()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        generator = llvm.Target.from_triple(machine.triple).create_target_machine(
            machine.cpu, features, opt=3
        )
    except RuntimeError:
        pytest.skip("this llvmlite cannot write code for Arm")
    sections = llvm.ObjectFileRef.from_data(
        generator.emit_object(llvm.parse_assembly(str(module)))
    ).sections()
    code = next(section.data() for section in sections if section.is_text() and section.size())
    return code, generator.emit_assembly(llvm.parse_assembly(str(module)))


@pytest.mark.parametrize(
    ("features", "instruction"), [("+neon", "ml[as]"), ("+neon,+dotprod", "\tsdot"), ("+neon,+i8mm", "usdot")]
)
def test_arm_in_an_emulator(features, instruction):
    code, text = arm_code(features)
    assert re.search(instruction, text)
    unicorn, arm = pytest.importorskip("unicorn"), pytest.importorskip("unicorn.arm64_const")
    if "i8mm" in features:
        pytest.skip("the emulator lacks this instruction")
    data = np.random.default_rng(0).integers(-(2**31), 2**31, (4, 16), np.int32)
    data[0, :2], data[1, :2] = -1, (-0x7F7F7F80, 0x7F7F7F7F)
    cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
    cpu.ctl_set_cpu_model(arm.UC_CPU_ARM64_MAX)
    cpu.mem_map(0x1000, 0x4000)
    cpu.mem_write(0x1000, code)
    cpu.mem_write(0x3000, data.tobytes())
    for register, value in (("X0", 0x3000), ("SP", 0x5000), ("LR", 0x2000), ("CPACR_EL1", 3 << 20)):
        cpu.reg_write(getattr(arm, f"UC_ARM64_REG_{register}"), value)
    cpu.emu_start(0x1000, 0x2000)
    for row, types in ((2, ("u1", "i1")), (3, ("i2", "i2"))):
        products = data[0].view(types[0]).astype(np.int64) * data[1].view(types[1])
        expected = (data[row] + products.reshape(16, -1).sum(1)).astype(np.int32)
        assert cpu.mem_read(0x3000 + 64 * row, 64) == expected.tobytes()
