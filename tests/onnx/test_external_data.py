import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import numba_kernels as nk
from tests.onnx.models import build, dense, dense_result, int64, node, pattern
from tests.support.checks import assert_same

X = pattern(2, 5)


@pytest.fixture
def path(tmp_path):
    """Of a model whose weights are beside it, in weights.data."""
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "dense.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="weights.data", size_threshold=0)
    return path


def set_entry(path, key, value):
    """In every tensor. None removes the entry."""
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        entries = {entry.key: entry.value for entry in tensor.external_data} | {key: value}
        del tensor.external_data[:]
        for name, text in entries.items():
            if text is not None:
                tensor.external_data.add(key=name, value=text)
    path.write_bytes(model.SerializeToString())


def link_into(folder, file):
    folder.mkdir(exist_ok=True)
    file.symlink_to(file.rename(folder / f"blob-{len(file.name)}"))


def test_the_current_folder_plays_no_part(path, tmp_path, monkeypatch):
    (tmp_path / "weights.data").write_bytes(bytes(1000))
    monkeypatch.chdir(tmp_path)
    assert_same(nk.load_onnx("model/dense.onnx")(X), dense_result(X))


def test_length_is_optional(path):
    set_entry(path, "length", None)
    assert_same(nk.load_onnx(path)(X), dense_result(X))


def test_the_hugging_face_cache(path, tmp_path):
    for file in (path, path.with_name("weights.data")):
        link_into(tmp_path / "blobs", file)
    assert_same(nk.load_onnx(path)(X), dense_result(X))


def test_a_link_to_the_model_alone(path, tmp_path):
    (tmp_path / "latest.onnx").symlink_to(path)
    assert_same(nk.load_onnx(tmp_path / "latest.onnx")(X), dense_result(X))


@pytest.mark.parametrize("way", ["absolute", "parent", "link", "links to two folders"])
def test_data_outside_the_folder_is_refused(path, tmp_path, way):
    data = path.with_name("weights.data")
    if way.startswith("link"):
        link_into(tmp_path / "elsewhere", data)
    else:
        outside = data.rename(tmp_path / "weights.data")
        set_entry(path, "location", str(outside) if way == "absolute" else "../weights.data")
    if way == "links to two folders":
        link_into(tmp_path / "blobs", path)
    with pytest.raises(ValueError, match="inside the model's folder: it lies outside"):
        nk.load_onnx(path)


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(b"1234")])
def test_a_missing_or_short_data_file_is_named(path, damage):
    damage(path.with_name("weights.data"))
    with pytest.raises(ValueError, match=r"weights\.data"):
        nk.load_onnx(path)


@pytest.mark.parametrize("key", ["offset", "length"])
@pytest.mark.parametrize("value", ["-4", "many", str(10**30)])
def test_a_wrong_extent_is_named(path, key, value):
    set_entry(path, key, value)
    with pytest.raises(ValueError, match=r"'w'.*weights\.data"):
        nk.load_onnx(path)


def test_external_data_needs_a_path(path):
    with pytest.raises(ValueError, match=r"weights\.data.*path"):
        nk.load_onnx(path.read_bytes())


def external(name, shape):
    tensor = TensorProto(name=name, dims=shape, data_type=TensorProto.FLOAT, data_location="EXTERNAL")
    tensor.external_data.add(key="location", value="data")
    return tensor


def saved_with_function(source, folder, inputs, body):
    opsets = [helper.make_opsetid("", 18)]
    source.functions.append(helper.make_function("local", "F", inputs, ["b"], body, opsets))
    (folder / "model.onnx").write_bytes(source.SerializeToString())
    return folder / "model.onnx"


def test_an_external_constant_in_a_function(tmp_path):
    pattern(5).tofile(tmp_path / "data")
    body = [helper.make_node("Constant", [], ["w"], value=external("", [5])), node("Mul", "a,w", "b")]
    source = build([node("F", "x", domain="local")], X.shape)
    model = nk.load_onnx(saved_with_function(source, tmp_path, ["a"], body))
    (tmp_path / "data").unlink()
    for copy in (model, pickle.loads(pickle.dumps(model))):
        assert_same(copy(X), X * pattern(5))


@pytest.mark.slow
def test_a_function_with_over_2_gb_of_weights(tmp_path):
    count = 2**29 + 8
    with (tmp_path / "data").open("wb") as file:
        file.seek(4 * (count - 1))
        file.write(np.float32(7).tobytes())
    source = build([node("F", "w,i", domain="local")], [], i=int64(0, count - 1))
    source.graph.initializer.append(external("w", [count]))
    path = saved_with_function(source, tmp_path, ["a", "at"], [node("Gather", "a,at", "b")])
    assert_same(nk.load_onnx(path)(), np.float32([0, 7]))
