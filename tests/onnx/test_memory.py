import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import numba_kernels as nk
from tests.onnx.models import build, node, port
from tests.support.checks import assert_same
from tests.support.data import ones

COUNT = 2**20
WEIGHT_BYTES = 4 * COUNT


@pytest.fixture
def measure():
    """Starts to count allocations, with the cycle collector off."""

    def start():
        gc.disable()
        tracemalloc.start()

    yield start
    tracemalloc.stop()
    gc.enable()


def test_a_deleted_model_frees_its_weights_at_once(measure):
    source, x = build([node("MatMul", "x,w")], (8, 1024), w=ones(1024, 1024)), ones(8, 1024)
    nk.load_onnx(source)(x)
    measure()
    for _ in range(3):
        assert_same(nk.load_onnx(source)(x), 1024 * x)
    assert tracemalloc.get_traced_memory()[0] < WEIGHT_BYTES / 2


def test_folding_keeps_no_intermediate_constant(measure):
    nodes = [node("Add", f"c{i},one", f"c{i + 1}") for i in range(40)]
    source = build(
        [*nodes, node("Gather", "c40,x")], [port("x", (None,), np.int64)], c0=ones(COUNT), one=ones(1)
    )
    for count in (1, 2):
        nk.load_onnx(source)([0] * count)
    measure()
    model = nk.load_onnx(source)
    for count in (1, 2):
        assert_same(model([0] * count), 41 * ones(count))
    held, peak = tracemalloc.get_traced_memory()
    assert held < 2.5 * WEIGHT_BYTES
    assert peak < 5 * WEIGHT_BYTES


def test_a_model_outlives_its_file_and_needs_no_temporary_folder(tmp_path, monkeypatch):
    path, x = tmp_path / "model.onnx", ones(8, 1024)
    path.write_bytes(build([node("MatMul", "x,w")], ("n", 1024), w=ones(1024, 2048)).SerializeToString())
    models = [nk.load_onnx(path)]
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    models.append(nk.load_onnx(path))
    path.write_bytes(b"")
    for model in (*models, pickle.loads(pickle.dumps(models[0]))):
        for rows in (8, 1):
            assert_same(model(x[:rows]), 1024 * ones(rows, 2048))
