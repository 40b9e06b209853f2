"""A loaded model as its user sees it."""

import pickle
from importlib.resources import files

import numpy as np
import onnx
import pytest

import numba_kernels as nk
from numba_kernels.onnx import backend
from numba_kernels.ops import weights
from tests.onnx.models import build, dense, dense_result, int64, load, node, ops, pattern, port
from tests.support.checks import assert_same

X = pattern(2, 5)


def sum_and_difference():
    nodes = [node("Add", "a,b", "sum"), node("Sub", "a,b", "difference")]
    return build(nodes, [port("a", (2, 5)), port("b", (2, 5))], "sum,difference")


@pytest.mark.parametrize("source", ["proto", "bytes", "path", "text", "external data"])
def test_sources(source, tmp_path):
    path = tmp_path / "dense.onnx"
    onnx.save(dense(), path, save_as_external_data=source == "external data", size_threshold=0)
    given = {"proto": dense(), "bytes": path.read_bytes(), "text": str(path)}.get(source, path)
    assert_same(nk.load_onnx(given)(X), dense_result(X))


def test_ports():
    model = nk.load_onnx(dense())
    assert [(p.name, p.shape, p.dtype) for p in (*model.inputs, *model.outputs)] == [
        ("x", ("batch", 5), np.float32),
        ("y", ("batch", 3), np.float32),
    ]


def test_call_and_run():
    model, feed = nk.load_onnx(sum_and_difference()), {"b": X, "a": 3 * X}
    called, listed = model(3 * X, b=X), model.run(None, feed)
    assert (type(called), type(listed)) == (tuple, list)
    for results in (called, listed, model(**feed), model.run(["difference", "sum"], feed)[::-1]):
        assert_same(np.stack(results), np.stack([4 * X, 2 * X]))
    with pytest.raises(ValueError, match="product"):
        model.run(["product"], feed)


def test_results_are_the_callers_own():
    nodes = [node("Identity", "x", "a"), node("Identity", "x", "b"), node("Identity", "w", "c")]
    model, x = load(nodes, X.shape, "a,b,c", w=X), X.copy()
    for result in (*model(x), *model(x), x):
        assert_same(result, X)
        result[...] = 9


def test_a_new_size_repacks_nothing(monkeypatch):
    packed, run_packing = [], weights.run_packing
    monkeypatch.setattr(weights, "run_packing", lambda *given: packed.append(given) or run_packing(*given))
    # The scale makes a derived weight, which must be shared too.
    w, scale = pattern(32, 64), pattern(64) + 4
    model = load([node("MatMul", "x,w", "p"), node("Mul", "p,s")], (1, "length", 32), w=w, s=scale)
    for length in (24, 25, 40, 24):
        x = pattern(1, length, 32)
        assert_same(model(x), x @ w * scale)
        assert len(packed) == 1


def test_shape_arithmetic_follows_a_symbolic_axis():
    nodes = [node("Shape", "x", "s", end=1), node("Concat", "rest,s", "to", axis=0), node("Reshape", "x,to")]
    model = load(nodes, ("batch", 2, 3), rest=int64(-1))
    for batch in (1, 4):
        x = pattern(batch, 2, 3)
        assert ops(model, x) == ["reshape"]
        assert_same(model(x), x.reshape(6, batch))


def test_an_input_that_decides_a_shape():
    nodes = [node("Mul", "half,two", "to"), node("Reshape", "x,to")]
    model = load(nodes, [port("x", (12,)), port("half", (2,), np.int64)], two=int64(2, 1))
    half = int64(0, 0)
    for sizes in ((1, 6), (2, 3), (1, 6)):
        half[:] = sizes
        assert_same(model(pattern(12), half), pattern(2 * sizes[0], sizes[1]))


def test_pickle_keeps_external_weights_and_precision(tmp_path):
    onnx.save(dense(), tmp_path / "dense.onnx", save_as_external_data=True, location="w", size_threshold=0)
    model = nk.load_onnx(tmp_path / "dense.onnx", precision="bfloat16")
    (tmp_path / "w").unlink()
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.inputs, copy.outputs) == (model.inputs, model.outputs)
    assert "quantize" in ops(copy, X)
    assert_same(copy(X), dense_result(X))


def test_a_stored_model_still_opens():
    model = pickle.loads((files("tests.fixtures") / "model_format_1.pickle").read_bytes())
    assert_same(model(X), dense_result(X))


def test_backend():
    prepared = backend.prepare(sum_and_difference())
    assert_same(prepared.run([3 * X, X])[0], 4 * X)
    assert_same(prepared.run({"b": X, "a": 3 * X})["difference"], 2 * X)
    (result,) = backend.run_model(dense(), X)
    assert_same(result, dense_result(X))


def test_backend_has_only_the_cpu():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    with pytest.raises(ValueError, match="CUDA"):
        backend.prepare(dense(), "CUDA")
