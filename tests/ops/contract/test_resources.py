"""What a call may cost, other than time."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.runtime import memory
from shapes.conv.rules import plan_conv
from shapes.plan import make_plan
from shapes.target import ALL_TARGETS
from shapes.view import View
from tests.runtime.processes import run_with_cache


def test_explain_compiles_nothing(tmp_path):
    script = """
        x, w = np.ones((2, 32, 32, 32), np.float32), np.ones((32, 32, 3, 3), np.float32)
        calls = [(nk.conv2d, x, w), (nk.Conv2d(w), x), (nk.Linear(x[0, 0]), x), (nk.matmul_grad, x, x, x)]
        calls += [(f, x, x) for f in (nk.add, nk.matmul)] + [(nk.max_pool2d, x, 2)]
        calls += [(f, x) for f in (nk.gelu, nk.sum, nk.softmax, nk.layer_norm, nk.to_blocked, nk.transpose)]
        print(all(nk.explain(*call).kernel for call in calls), compiled)
    """
    assert run_with_cache(tmp_path, script) == "True []"


@pytest.mark.parametrize(("a", "b"), [((1024, 8, 128), (128, 128)), ((128, 128), (1024, 128, 8))])
def test_matmul_grad_makes_no_temporary_for_the_whole_batch(a, b, monkeypatch):
    a, b = np.ones(a, np.float32), np.ones(b, np.float32)
    grad = a @ b
    nk.matmul_grad(a, b, grad)  # Compiling allocates too.
    monkeypatch.setattr(memory, "_idle", [])  # Kept scratch would hide a temporary.
    monkeypatch.setattr(memory, "_blocks", {})
    tracemalloc.start()
    try:
        nk.matmul_grad(a, b, grad)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    per_matrix_gradients = 1024 * 128 * 128 * 4
    # Each worker has scratch of its own, so the bound is loose enough for many cores.
    assert 0 <= peak - a.nbytes - b.nbytes < per_matrix_gradients / 4


@pytest.mark.parametrize("target", ALL_TARGETS, ids=str)
@pytest.mark.parametrize(
    ("weight", "options"),
    [
        ((64, 64, 3, 3), {"algorithm": "direct"}),
        ((64, 64, 3, 3), {"algorithm": "winograd"}),
        ((512, 512, 3, 3), {"algorithm": "winograd"}),
        ((256, 256, 1, 1), {"padding": 0}),
        ((64, 3, 7, 7), {"stride": 2}),
        ((64, 1, 5, 5), {"groups": 64}),
    ],
)
def test_a_blocked_convolution_of_a_large_image_needs_a_few_caches(target, weight, options):
    x = View.dense((2, weight[1] * options.get("groups", 1), 2048, 2048), blocked=True)
    constant = replace(View.dense(weight), constant=True)
    program = make_plan("conv2d", plan_conv, target, x, constant, **{"padding": 1, **options}).program
    assert program.scratch_bytes == 0
    assert max(phase.worker_bytes for phase in program.phases) <= 8 * target.l2_bytes


@pytest.mark.parametrize("count", [2**14, 2**20])
def test_a_large_result_starts_a_page(count):
    assert nk.relu(np.ones(count, np.float32)).ctypes.data % 4096 == 0
