"""An invalid or absurd model gets a quick ValueError that names the culprit."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import numba_kernels as nk
from tests.onnx.models import build, int64, load, node, port, tensor
from tests.support.data import floats, ones

X = ones(1, 1, 4, 4)
MILLION = 10**6
CONSTANTS = dict(
    w=ones(1, 1, 1, 1),
    whole=np.ones(1, np.int32),
    double=np.ones(1),
    zero=floats(0),
    one=floats(1),
    lowest=floats(-np.inf),
    nan=floats(np.nan),
    vast=floats([1, 1, 3e38, 3e38]),
    long=floats([1, 1, 1, 1e9]),
    sizes=int64(1, 1, 1, 4 * 10**9),
    shape=int64(MILLION, MILLION, 4, 4),
    pads=int64(0, 0, 0, 0, 0, 0, 0, 4 * 10**9),
)


def constant(**fields):
    return helper.make_node("Constant", [], ["y"], value=TensorProto(**fields))


NODES = {
    "float and int32": node("Add", "x,whole"),
    "float and double": node("Concat", "x,double", axis=0),
    "root of an integer": node("Sqrt", "whole"),
    "logic on floats": node("And", "x,x"),
    "float indices": node("Gather", "x,one"),
    "float condition": node("Where", "x,x,x"),
    "an initializer defined again": node("Neg", "x", "w"),
    "an input defined again": node("Neg", "w", "x"),
    "one output twice": node("Split", "x", "y,y", axis=3),
    "its own input": node("Add", "x,y"),
    "undefined input": node("Add", "x,absent"),
    "empty weight name": node("Conv", "x,,one"),
    "no weight": node("Conv", "x,"),
    "empty part": node("Concat", "x,,x", axis=0),
    "kernel_shape as an int": node("MaxPool", "x", kernel_shape=2),
    "axis as a float": node("Softmax", "x", axis=1.0),
    "alpha as a string": node("LeakyRelu", "x", alpha="half"),
    "cast to a list": node("Cast", "x", to=[1, 1]),
    "cast to type 99": node("Cast", "x", to=99),
    "type 99": constant(data_type=99),
    "short raw data": constant(data_type=TensorProto.FLOAT, dims=[4], raw_data=bytes(7)),
    "short data": constant(data_type=TensorProto.FLOAT, dims=[4], float_data=[1]),
    "negative size": constant(data_type=TensorProto.FLOAT, dims=[-1], float_data=[1]),
    "no value": helper.make_node("Constant", [], ["y"]),
    "no axes": node("Unsqueeze", "x"),
    "countless pieces": node("Split", "x", num_outputs=10**10),
    "resize by 3e38": node("Resize", "x,,vast"),
    "resize by 1e9": node("Resize", "x,,long"),
    "resize to 4e9": node("Resize", "x,,,sizes"),
    "range to -inf": node("Range", "zero,lowest,one"),
    "range by nan": node("Range", "zero,one,nan"),
    "expand": node("Expand", "x,shape"),
    "expand a constant": node("Expand", "w,shape"),
    "tile": node("Tile", "x,shape"),
    "fill": node("ConstantOfShape", "shape"),
    "reflect": node("Pad", "x,pads", mode="reflect"),
    "kernel past the image": node("MaxPool", "x", kernel_shape=[MILLION] * 2),
    "kernel, same": node("MaxPool", "x", kernel_shape=[MILLION] * 2, auto_pad="SAME_UPPER"),
    "kernel, padded": node("AveragePool", "x", kernel_shape=[MILLION] * 2, pads=[MILLION // 2] * 4),
    "kernel, fully padded": node("MaxPool", "x", kernel_shape=[1, MILLION], pads=[0, MILLION - 1] * 2),
}


@pytest.mark.parametrize("fault", NODES)
def test_a_damaged_node_is_named(fault):
    NODES[fault].name = "culprit"
    with pytest.raises(ValueError, match="culprit"):
        load([NODES[fault]], X.shape, **CONSTANTS)(X)


def test_a_name_defined_twice():
    with pytest.raises(ValueError, match=r"'y'.*twice.*Relu node 0.*Neg node 1"):
        load([node("Relu", "x"), node("Neg", "x")], (1,))


@pytest.mark.parametrize(
    ("field", "extra"), [("input", port("x", (1,))), ("initializer", tensor("w", ones(1)))]
)
def test_an_input_or_initializer_defined_twice(field, extra):
    source = build([node("Add", "x,w")], (1,), w=ones(1))
    getattr(source.graph, field).append(extra)
    with pytest.raises(ValueError, match=f"'{extra.name}'.*twice"):
        nk.load_onnx(source)


def test_an_output_of_another_type_than_declared():
    with pytest.raises(ValueError, match=r"'y'.*float32.*int64"):
        load([node("Shape", "x")], (1,), [port("y", (1,))])


def test_an_untyped_input_is_checked_when_it_is_fed():
    model = load([node("Add", "x,w", name="culprit")], [helper.make_empty_tensor_value_info("x")], w=ones(1))
    assert model(ones(1)) == 2
    with pytest.raises(ValueError, match=r"culprit.*int64"):
        model(int64(1))
