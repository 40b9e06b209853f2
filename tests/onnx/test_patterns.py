"""What exporters spell out becomes one node, with the same result."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.onnx.models import int64, load, node, ops, pattern
from tests.support import reference
from tests.support.checks import assert_same
from tests.support.data import floats


@pytest.mark.parametrize("order", [("x,t", "m,half"), ("x,half", "t,m"), ("half,t", "x,m")])
def test_gelu(order):
    nodes = [node("Div", "x,root", "d"), node("Erf", "d", "e"), node("Add", "e,one", "t")]
    nodes += [node("Mul", order[0], "m"), node("Mul", order[1])]
    model, x = load(nodes, (7,), root=floats(2**0.5), one=floats(1), half=floats(0.5)), pattern(7)
    assert ops(model, x) == ["gelu"]
    assert_allclose(model(x), [v / 2 * (1 + math.erf(v / 2**0.5)) for v in x.tolist()], atol=1e-6)


def test_layer_norm():
    nodes = [
        node("ReduceMean", "x", "mean", axes=[-1]),
        node("Sub", "x,mean", "d"),
        node("Pow", "d,two", "square"),
        node("ReduceMean", "square", "variance", axes=[-1]),
        node("Add", "variance,eps", "total"),
        node("Sqrt", "total", "root"),
        node("Div", "d,root", "normed"),
        node("Mul", "normed,gain", "scaled"),
        node("Add", "scaled,shift"),
    ]
    x, gain, shift = pattern(2, 3, 5), pattern(5), floats(range(5))
    model = load(nodes, x.shape, opset=11, two=floats(2), eps=floats(0.5), gain=gain, shift=shift)
    assert ops(model, x) == ["layer_norm"]
    normed = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.5)
    assert_allclose(model(x), normed * gain + shift, atol=1e-5)


@pytest.mark.parametrize(("value", "expected"), [(0, ["conv2d"]), (2, ["pad", "conv2d"])])
def test_only_zero_padding_moves_into_conv(value, expected):
    x, w = pattern(1, 2, 5, 5), pattern(3, 2, 3, 3)
    nodes = [node("Pad", "x,pads,value", "p"), node("Conv", "p,w", pads=[1, 0, 0, 0])]
    model = load(nodes, x.shape, w=w, pads=int64(0, 0, 0, 1, 0, 0, 2, 0), value=floats(value))
    assert ops(model, x) == expected
    padded = np.pad(x, ((0, 0), (0, 0), (0, 2), (1, 0)), constant_values=value)
    assert_same(model(x), floats(reference.conv2d(padded, w, padding=((1, 0), (0, 0)))))


def test_batch_normalization_fuses_into_conv():
    # As many filters as columns, so that a scale along the wrong axis would still broadcast.
    x, w, bias = pattern(1, 2, 5, 5), pattern(3, 2, 3, 3), pattern(3)
    norm = dict(zip("gsmv", floats([[2, -1, 3], [1, 2, 3], [4, 0, -2], [1, 4, 9]]), strict=True))
    nodes = [node("Conv", "x,w,bias", "c"), node("BatchNormalization", "c,g,s,m,v", epsilon=0.25)]
    model = load(nodes, x.shape, w=w, bias=bias, **norm)
    assert ops(model, x) == ["conv2d"]
    gain, shift, mean, variance = (vector[:, None, None] for vector in norm.values())
    expected = (reference.conv2d(x, w, bias) - mean) / np.sqrt(variance + 0.25) * gain + shift
    assert_allclose(model(x), expected, atol=1e-4)
