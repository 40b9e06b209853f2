"""Half floats are computed in float32. Only a Cast, an input or an output rounds."""

import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto, helper

import numba_kernels as nk
from tests.onnx.models import build, load, node, port, tensor
from tests.support.checks import assert_same
from tests.support.data import floats

HALVES = pytest.mark.parametrize(
    ("half", "code"), [(np.float16, TensorProto.FLOAT16), (bfloat16, TensorProto.BFLOAT16)]
)


def test_a_long_softmax():
    x = np.zeros(70_000, np.float16)
    assert_same(load([node("Softmax", "x")], [port("x", x.shape, x.dtype)])(x), x + np.float16(1 / 70_000))


def test_batch_normalization():
    x, given = np.float16([[124]]), dict(zip("gsmv", np.float16([[1], [0], [123.7], [9]]), strict=True))
    model = load([node("BatchNormalization", "x,g,s,m,v")], [port("x", x.shape, x.dtype)], **given)
    assert_same(model(x), np.float16([[(124 - float(given["m"][0])) / 3]]))


@HALVES
@pytest.mark.parametrize("source", ["input", "untyped input", "initializer", "Constant"])
def test_nothing_is_rounded_between_nodes(half, code, source):
    x = np.array([4096], half)
    nodes = [node("Add", "x,one", "s"), node("Cast", "s", "same", to=code), node("Sub", "same,x")]
    nodes += [helper.make_node("Constant", [], ["x"], value=tensor("", x))] * (source == "Constant")
    ports = {"input": [port("x", (1,), half)], "untyped input": [helper.make_empty_tensor_value_info("x")]}
    inputs, constants = ports.get(source, []), {"x": x} if source == "initializer" else {}
    model = load(nodes, inputs, "s,y", one=np.ones(1, half), **constants)
    for copy in (model, pickle.loads(pickle.dumps(model))):
        total, difference = copy(*[x] * len(inputs))
        assert_same(total, x)
        assert_same(difference, np.ones(1, half))


@HALVES
@pytest.mark.parametrize("like", [False, True])
def test_a_cast_to_a_half_type_rounds(half, code, like):
    down = node("CastLike", "x,w", "h") if like else node("Cast", "x", "h", to=code)
    model = load([down, node("Cast", "h", to=TensorProto.FLOAT)], (2,), w=np.ones(1, half))
    assert_same(model(floats([1.0001, 4097])), floats([1, 4096]))


def test_bfloat16_stored_as_integers():
    source = build([node("Identity", "w")], [])
    source.graph.initializer.add(
        name="w", dims=[2], data_type=TensorProto.BFLOAT16, int32_data=[0x3F80, 0xC000]
    )
    assert_same(nk.load_onnx(source)(), np.array([1, -2], bfloat16))


@pytest.mark.parametrize(
    ("dtype", "value"), [(np.float32, 1e300), (np.float16, -1e300), (np.float16, 70_000), (bfloat16, 1e39)]
)
def test_an_input_may_be_rounded_but_must_not_overflow(dtype, value):
    model = load([node("Identity", "x")], [port("x", (None,), dtype)])
    with pytest.raises(ValueError, match=f"'x'.*{np.dtype(dtype)}"):
        model([value, 1])
    fitting = np.array([0.1, 1e-300, -np.inf, np.nan])
    assert_same(model(fitting), fitting.astype(dtype))
