"""What exporters spell out becomes one node, with the same result."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numba_kernels as nk
from numba_kernels.kernels import registry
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


RMS_SPELLINGS = {
    "divided": [node("Sqrt", "total", "root"), node("Div", "x,root", "normed")],
    "reciprocal": [
        node("Sqrt", "total", "root"),
        node("Reciprocal", "root", "r"),
        node("Mul", "x,r", "normed"),
    ],
    "power": [node("Pow", "total,exponent", "r"), node("Mul", "r,x", "normed")],
}


@pytest.mark.parametrize("spelling", RMS_SPELLINGS)
@pytest.mark.parametrize("axes", [[-1], [1, 2], [1]], ids=str)
def test_rms_norm(spelling, axes):
    nodes = [node("Pow", "x,two", "square"), node("ReduceMean", "square", "mean", axes=axes)]
    nodes += [node("Add", "mean,eps", "total"), *RMS_SPELLINGS[spelling], node("Mul", "gain,normed")]
    x, gain = pattern(2, 3, 37), pattern(37)
    model = load(nodes, x.shape, opset=11, two=floats(2), eps=floats(0.5), exponent=floats(-0.5), gain=gain)
    assert (ops(model, x) == ["rms_norm"]) == (axes != [1])
    assert_allclose(model(x), x / np.sqrt((x * x).mean(tuple(axes), keepdims=True) + 0.5) * gain, atol=1e-5)


def test_silu():
    model, x = load([node("Sigmoid", "x", "s"), node("Mul", "x,s")], (7,)), pattern(7)
    assert ops(model, x) == ["silu"]
    assert_allclose(model(x), reference.activate(x, "silu"), atol=1e-6)


def test_argmax_and_gather_are_one_node_each():
    model, x = (
        load([node("ArgMax", "x", "i", axis=1), node("Gather", "w,i")], (4, 5), w=pattern(5)),
        pattern(4, 5),
    )
    assert ops(model, x) == ["argmax", "gather"]
    assert_same(model(x), pattern(5)[x.argmax(1, keepdims=True)])


def torch_modules():
    import torch
    from transformers import activations
    from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
    from transformers.models.llama.modeling_llama import LlamaRMSNorm
    from transformers.models.t5.modeling_t5 import T5LayerNorm

    return {
        "silu": [torch.nn.SiLU()],
        "gelu_tanh": [
            torch.nn.GELU("tanh"),
            activations.NewGELUActivation(),
            activations.FastGELUActivation(),
        ],
        "rms_norm": [torch.nn.RMSNorm(24), LlamaRMSNorm(24), GemmaRMSNorm(24), T5LayerNorm(24)],
    }


@pytest.mark.peer
@pytest.mark.parametrize("op", ["silu", "gelu_tanh", "rms_norm"])
@pytest.mark.parametrize("exporter", [{"dynamo": False, "opset_version": 17}, {"dynamo": True}], ids=str)
def test_what_pytorch_exports(op, exporter, tmp_path):
    torch, _, _ = map(pytest.importorskip, ("torch", "transformers", "onnxscript"))
    x = torch.randn(2, 3, 24, generator=torch.manual_seed(0))
    for module in torch_modules()[op]:
        if isinstance(module, torch.nn.RMSNorm) and not exporter["dynamo"]:
            continue  # The older exporter refuses it.
        for weight in module.requires_grad_(False).eval().parameters():
            weight.normal_()
        torch.onnx.export(module, (x,), tmp_path / "model.onnx", **exporter)
        model = nk.load_onnx(tmp_path / "model.onnx")
        assert ops(model, x.numpy()) == [op], module
        assert_allclose(model(x.numpy()), module(x).numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("axis", "scale_shape", "fused"), [(-1, (8,), True), (1, (3, 1), True), (-1, (3, 8), False)]
)
def test_rms_normalization(axis, scale_shape, fused):
    x, scale = pattern(2, 3, 8), pattern(*scale_shape)
    model = load([node("RMSNormalization", "x,s", axis=axis, epsilon=0.25)], x.shape, opset=23, s=scale)
    mean_square = np.mean(np.float64(x) ** 2, tuple(range(axis % 3, 3)), keepdims=True)
    assert_allclose(model(x), x / np.sqrt(mean_square + 0.25) * scale, rtol=1e-6)
    assert ops(model, x) == ["rms_norm"] + ["multiply"] * (not fused)


def test_a_bias_after_a_norm_that_has_no_weight():
    x, bias = pattern(3, 8), pattern(8)
    nodes = [node("RMSNormalization", "x,s", "n"), node("Add", "n,b")]
    model = load(nodes, x.shape, opset=23, s=np.float32(1), b=bias)
    expected = x / np.sqrt(np.mean(np.float64(x) ** 2, -1, keepdims=True) + 1e-5) + bias
    assert_allclose(model(x), expected, atol=1e-6)


def test_attention_of_any_length_compiles_nothing_after_its_first_run(monkeypatch):
    nodes = [
        node("Transpose", "x", "k", perm=(0, 2, 1)),
        node("MatMul", "x,k", "s"),
        node("Softmax", "s", "p"),
    ]
    model, asked = load([*nodes, node("MatMul", "p,x")], (2, "length", 8)), []
    define = registry.address_of
    monkeypatch.setattr(registry, "address_of", lambda name, how: asked.append(name) or define(name, how))
    assert ops(model, pattern(2, 3, 8)) == ["attention"]
    model(pattern(2, 3, 8))
    asked.clear()
    for length in (2, 7, 20, 40, 64, 150):
        x = pattern(2, length, 8) / 4
        assert_allclose(model(x), reference.attention(x, x, x, scale=1), atol=1e-5)
    assert not asked
