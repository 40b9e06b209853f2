"""The tile that multiplies whole matrices of bytes: by AMX if the host has it, and else in vectors."""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.kernels import registry
from numba_kernels.ops.targets import using
from numba_kernels.runtime import compiler
from numba_kernels.runtime.host import Machine, host_machine
from numba_kernels.simd.emit import writing_for
from shapes.elementwise.expression import X
from shapes.target import AVX512_AMX
from shapes.tile.ending import Ending
from shapes.tile.kind import byte_tile
from tests.onnx.models import load, node, port
from tests.quantised.test_files import check_random_convolutions
from tests.quantised.test_instructions import on_x86
from tests.quantised.test_products import BYTES, exact, random_bytes
from tests.runtime.processes import run_python
from tests.support.checks import assert_same
from tests.support.targets import sweeps

targets = pytest.mark.parametrize(
    "target",
    [AVX512_AMX, replace(AVX512_AMX, l1_bytes=4096, l2_bytes=16384, cores=16)],
    ids=["amx", "cramped"],
)
with_amx = pytest.mark.skipif(not host_machine().has("amx-int8"), reason="needs AMX")

_EXACT = """
    import numpy as np
    import numba_kernels as nk
    from numba_kernels.ops.targets import using
    from numba_kernels.runtime.host import host_target
    from shapes.target import AVX512_AMX

    a, b = np.full((19, 5000), 255, np.uint8), np.full((5000, 64), -128, np.int8)
    with using(AVX512_AMX):
        print((nk.matmul(a, b, dtype=np.int32) == 255 * -128 * 5000).all(), host_target().matrix_dot)
"""


@targets
@sweeps(12, 300)
def test_products_of_any_rows_depth_and_columns(target, seeds):
    with using(target):
        for rng in map(np.random.default_rng, seeds):
            rows, depth, columns = rng.integers((10, 48, 1), (70, 700, 150))
            a_batch, b_batch = [((), ()), ((3,), ()), ((2,), (2,))][rng.integers(3)]
            a, b = (
                random_bytes(rng, BYTES[0], *a_batch, rows, depth),
                random_bytes(rng, BYTES[1], *b_batch, depth, columns),
            )
            assert "matrices" in str(nk.explain(nk.matmul, a, b, dtype=np.int32))
            assert_same(nk.matmul(a, b, dtype=np.int32), exact(a, b).astype(np.int32))


@targets
@sweeps(6, 200)
def test_convolutions(target, seeds):
    with using(target):
        check_random_convolutions(seeds)


def test_padding_far_larger_than_the_image_is_not_copied():
    rng = np.random.default_rng(0)
    x, weight = random_bytes(rng, np.uint8, 1, 64, 8, 8), random_bytes(rng, np.int8, 16, 64, 3, 3)
    nodes = [
        node("MaxPool", "x", "blocked", kernel_shape=[1, 1]),
        node("ConvInteger", "blocked,w", dilations=[10**6] * 2, pads=[10**6] * 4),
    ]
    with using(AVX512_AMX):
        result = load(nodes, [port("x", x.shape, np.uint8)], w=weight)(x)
    assert (result == np.einsum("nchw,fc->nfhw", x.astype(np.int64), weight[:, :, 1, 1])).all()


def test_the_extremes_at_the_greatest_depth():
    a, b = np.full((17, 65_793), 255, np.uint8), np.full((65_793, 17), -128, np.int8)
    with using(AVX512_AMX):
        assert (nk.matmul(a, b, dtype=np.int32) == 255 * -128 * 65_793).all()


@on_x86
def test_the_registers_shapes_are_saved_and_put_back():
    kind = replace(byte_tile(AVX512_AMX, 64, "uint8", in_matrices=True), ending=Ending(X, (), 0, "int32"))
    machine = Machine(host_machine().triple, "sapphirerapids", "+avx512f,+avx512bw,+amx-tile,+amx-int8")
    with writing_for(machine):
        text = compiler.assembly(registry.define(kind.spec), machine)
    assert text.count("ldtilecfg") > text.count("sttilecfg") > 0
    assert set(re.findall(r"tdpbusd\t%tmm[5-7], %tmm4, %tmm(\d)", text)) == set("0123")


@with_amx
@pytest.mark.skipif(sys.platform != "linux", reason="asks Linux")
def test_a_process_that_is_denied_the_registers_does_without():
    small_signal_stack = """
    import ctypes
    room = ctypes.create_string_buffer(4096)
    signal_stack = (ctypes.c_size_t * 3)(ctypes.addressof(room), 0, len(room))
    assert ctypes.CDLL(None).sigaltstack(signal_stack, None) == 0
    """
    assert run_python(small_signal_stack + _EXACT) == "True False"


@with_amx
@pytest.mark.slow
def test_the_same_plan_in_sse2():
    assert run_python(_EXACT, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="") == "True False"
