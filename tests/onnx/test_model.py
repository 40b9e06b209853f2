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


def stored(name):
    return pickle.loads((files("tests.fixtures") / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_model_still_opens(version):
    model = stored(f"model_format_{version}")
    assert (model.inputs, model.outputs) == ([("x", ("batch", 5), "f4")], [("y", ("batch", 3), "f4")])
    for copy in (model, pickle.loads(pickle.dumps(model))):
        assert_same(copy(X), dense_result(X))


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_model_with_a_function_still_opens(version):
    """It is x * pattern(5) + b in float16, with the factor a Constant in a function, and b = pattern(5)."""
    model, x = stored(f"function_model_format_{version}"), X.astype(np.float16)
    assert_same(model(x), (X * pattern(5) + pattern(5)).astype(np.float16))


def test_a_stored_model_keeps_its_defaults_and_metadata():
    model = stored("function_model_format_2")
    assert_same(model(X, b=np.zeros(5)), (X * pattern(5)).astype(np.float16))
    assert model.get_modelmeta().custom_metadata_map == {"labels": "a,b"}


def test_the_algorithm_reaches_the_compiled_function_and_its_pickle():
    model = nk.load_onnx(dense(), algorithm="direct")
    assert model._compiled._algorithm == pickle.loads(pickle.dumps(model))._compiled._algorithm == "direct"
    with pytest.raises(ValueError, match=r"algorithm.*'fft'"):
        nk.load_onnx(dense(), algorithm="fft")


def test_an_initializer_that_is_an_input_may_be_fed():
    nodes = [node("Neg", "a", "n"), node("Neg", "b", "m"), node("Sub", "n,m", "d"), node("Mul", "x,d")]
    a, b, other = pattern(5), pattern(5) + 3, pattern(5) * 4
    model = load(nodes, [port("a", (5,)), port("x", X.shape), port("b", (5,))], a=a, b=b)
    for feed in ({"a": other}, {}, {"b": other}, {"b": a, "a": other}, {"a": b}, {}):
        assert_same(model.run(None, {"x": X, **feed})[0], X * (feed.get("b", b) - feed.get("a", a)))
    assert ops(model, X) == ["multiply"]
    with pytest.raises(ValueError, match=r"'a'.*\(2, 5\)"):
        model(X, a=X)


def test_a_fed_initializer_may_decide_a_shape():
    model = load([node("Reshape", "x,to")], [port("x", X.shape), port("to", (2,), np.int64)], to=int64(5, 2))
    assert [model(X).shape, model(X, to=[1, 10]).shape, model(X, to=[10, 1]).shape] == [
        (5, 2),
        (1, 10),
        (10, 1),
    ]


def test_an_initializer_that_is_no_input_cannot_be_fed():
    with pytest.raises(ValueError, match=r"'b'.*unknown"):
        nk.load_onnx(dense())(X, b=pattern(3))


def described():
    inputs = [port("x", ("batch", None, 3)), port("w", (1,), np.float64), port("flag", (), bool)]
    outputs = [port("y", ("batch", None, 3), np.float64)]
    nodes = [node("Cast", "x", "c", to=onnx.TensorProto.DOUBLE), node("Where", "flag,c,w")]
    source = build(nodes, inputs, outputs, w=np.ones(1))
    source.MergeFrom(onnx.ModelProto(producer_name="p", domain="d", doc_string="text", model_version=3))
    source.ir_version, source.graph.doc_string = 9, "about"
    source.metadata_props.add(key="labels", value="a,b")
    return source


def description(session):
    meta = session.get_modelmeta()
    fields = "producer_name graph_name graph_description domain description version custom_metadata_map"
    ports = [(arg.name, arg.type, arg.shape) for arg in session.get_inputs() + session.get_outputs()]
    return ports, [getattr(meta, field) for field in fields.split()]


def test_the_description_of_a_session():
    model, shape = nk.load_onnx(described()), ["batch", None, 3]
    ports = [("x", "tensor(float)", shape), ("flag", "tensor(bool)", []), ("y", "tensor(double)", shape)]
    for copy in (model, pickle.loads(pickle.dumps(model))):
        assert description(copy) == (ports, ["p", "tiny", "about", "d", "text", 3, {"labels": "a,b"}])


@pytest.mark.peer
def test_the_description_matches_onnxruntime():
    session = pytest.importorskip("onnxruntime").InferenceSession(described().SerializeToString())
    assert description(nk.load_onnx(described())) == description(session)


def test_run_options_are_none():
    model = nk.load_onnx(dense())
    assert_same(model.run(None, {"x": X}, run_options=None)[0], dense_result(X))
    with pytest.raises(TypeError, match="run_options"):
        model.run(None, {"x": X}, {})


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
