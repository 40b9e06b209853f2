"""Quantised models run as they are written, on integer kernels."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import helper
from onnx.reference import ReferenceEvaluator

import numba_kernels as nk
from numba_kernels.ops.targets import using
from tests.onnx.models import build, dense, int64, load, node, ops, port
from tests.quantised.test_products import BYTES, random_bytes
from tests.support.checks import assert_same
from tests.support.targets import every_target, sweeps


def convolved(x, weight, groups, strides, dilations, pads):
    """In int64."""
    axes = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:axes], pads[axes:], strict=True)])
    spans = (np.array(weight.shape[2:]) - 1) * dilations + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    parts = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    summed = [1, *range(-axes, 0)]
    return np.moveaxis(np.concatenate([np.tensordot(*part, (summed, summed)) for part in parts], -1), -1, 1)


def check_random_convolutions(seeds):
    for rng in map(np.random.default_rng, seeds):
        axes, (x_type, weight_type) = (
            rng.choice([1, 2, 2, 3]),
            (BYTES[int(own)] for own in rng.random(2) < [0.3, 0.7]),
        )
        groups, channels, filters = [
            (1, 3, 20),
            (1, 16, 64),
            (1, 37, 5),
            (1, 160, 70),
            (24, 1, 1),
            (2, 5, 18),
        ][rng.integers(6)]
        kernel, strides, dilations, pads = (
            rng.integers(low, high, count).tolist()
            for low, high, count in ((1, 4, axes), (1, 3, axes), (1, 3, axes), (0, 3, 2 * axes))
        )
        weight = random_bytes(rng, weight_type, groups * filters, channels, *kernel)
        zero, weight_zero = (
            random_bytes(rng, own, n) * (rng.random() < 0.6)
            for own, n in ((x_type, 1), (weight_type, len(weight)))
        )
        window = {"group": groups, "strides": strides, "dilations": dilations, "pads": pads}
        # A pooling of single pixels hands over a blocked input.
        first = (
            node("MaxPool", "x", "same", kernel_shape=[1] * axes)
            if rng.random() < 0.5
            else node("Identity", "x", "same")
        )
        nodes, shape = (
            [first, node("ConvInteger", "same,w,z,wz", **window)],
            ("n", groups * channels, *[None] * axes),
        )
        model = load(nodes, [port("x", shape, x_type)], w=weight, z=zero[0], wz=weight_zero)
        centred = weight - weight_zero.reshape(-1, *[1] * (axes + 1)).astype(np.int64)
        for images in (2, 1, 3):
            x = random_bytes(rng, x_type, images, groups * channels, *rng.integers(5, 12, axes))
            expected = convolved(x - zero.astype(np.int64), centred, groups, strides, dilations, pads)
            assert_same(model(x), expected.astype(np.int32, order="C"))


@sweeps(20, 400)
def test_convolutions_are_exact(seeds):
    check_random_convolutions(seeds)


@every_target
@sweeps(2, 40)
def test_convolutions_on_every_target(target, seeds):
    with using(target):
        check_random_convolutions(seeds)


def test_zero_points_for_each_row_and_column_that_are_fed():
    rng = np.random.default_rng(0)
    model = load(
        [node("MatMulInteger", "a,b,az,bz")],
        [port(name, None, BYTES[name[0] == "a"]) for name in ("a", "b", "az", "bz")],
    )
    for batch, rows, columns in (((), 5, 70), ((2,), 9, 3)):
        a, a_zero = random_bytes(rng, np.int8, *batch, rows, 21), random_bytes(rng, np.int8, *batch, rows, 1)
        b, b_zero = (
            random_bytes(rng, np.uint8, *batch, 21, columns),
            random_bytes(rng, np.uint8, *batch, 1, columns),
        )
        assert_same(
            model(a, b, a_zero, b_zero), (a - a_zero.astype(np.int32)) @ (b - b_zero.astype(np.int32))
        )


def with_pairs(dtype, middle):
    """Convolution, pooling, a depthwise convolution, a residual and a product, each between pairs."""
    rng, nodes, constants = np.random.default_rng(0), [], {}

    def pair(name, scale, zero):
        constants.update({f"{name} s": np.float32(scale), f"{name} z": dtype(zero + middle)})
        nodes.append(node("QuantizeLinear", f"{name},{name} s,{name} z", f"{name} q"))
        nodes.append(node("DequantizeLinear", f"{name} q,{name} s,{name} z", f"{name}'"))

    def weighted(op_type, x, name, *shape, **attributes):
        constants[f"{name} w"] = rng.integers(-127, 128, shape, np.int8)
        constants[f"{name} ws"] = rng.uniform(0.002, 0.004, shape[0]).astype(np.float32)
        constants[f"{name} b"] = rng.standard_normal(shape[0], np.float32)
        nodes.append(node("DequantizeLinear", f"{name} w,{name} ws", f"{name} w'", axis=0))
        nodes.append(node(op_type, f"{x}',{name} w',{name} b", name, **attributes))

    pair("x", 0.03, 5)
    weighted("Conv", "x", "a", 24, 3, 3, 3, pads=[1] * 4)
    pair("a", 0.04, -128)
    nodes.append(node("MaxPool", "a'", "b", kernel_shape=[2, 2]))
    pair("b", 0.04, -128)
    weighted("Conv", "b", "c", 24, 1, 3, 3, pads=[1] * 4, group=24)
    pair("c", 0.06, 3)
    weighted("Conv", "c", "d", 24, 24, 3, 3, pads=[1] * 4)
    nodes.append(node("Add", "d,b'", "e"))
    pair("e", 0.2, -7)
    nodes += [node("ReduceMean", "e',axes", "f", keepdims=0)]
    pair("f", 0.173, 0)
    weighted("Gemm", "f", "g", 10, 24, transB=1)
    return build(nodes, ("n", 3, "h", "w"), "e',g", opset=21, axes=int64(2, 3), **constants)


@pytest.mark.parametrize(("dtype", "middle"), [(np.uint8, 128), (np.int8, 0)])
def test_pairs_are_folded_into_integer_kernels(dtype, middle):
    proto = with_pairs(dtype, middle)
    model, reference = pickle.loads(pickle.dumps(nk.load_onnx(proto))), ReferenceEvaluator(proto)
    for shape in ((1, 3, 9, 8), (2, 3, 12, 7)):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        for ours, theirs in zip(model(x), reference.run(None, {"x": x}), strict=True):
            # The evaluator's float sums can round a value that is nearly halfway the other way.
            assert_allclose(ours, theirs, atol=0.21, strict=True)
            assert np.mean(abs(ours - theirs) > 1e-4) < 0.01
    graph = model.graph(x)
    assert [own.op for own in graph.nodes if "conv" in own.op] == ["integer_conv"] * 3
    assert ops(model, x)[1:5] == ["integer_conv", "max_pool2d", "integer_conv", "integer_conv"]
    assert all(
        value.dtype.itemsize == 1
        for own in graph.nodes
        for value in own.operands
        if value.constant and value.view.size > 24
    )


def test_a_pair_that_is_not_folded_says_why():
    weight = np.arange(12, dtype=np.int8).reshape(4, 3)
    model = load(
        [node("DequantizeLinear", "w,s", "v"), node("MatMul", "x,v", name="dense")],
        (4,),
        w=weight,
        s=np.float32(2),
    )
    assert_same(model(x := np.ones(4, np.float32)), x @ weight * 2)
    assert "'dense': only one of its operands is quantised" in "".join(model.graph(x).notes)


def contributed(op_type, inputs, shape, dtype, constants, **attributes):
    model = build(
        [node(op_type, inputs, domain="com.microsoft", **attributes)], [port("x", shape, dtype)], **constants
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.ir_version = 10
    return model


@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [(4, 32, ""), (4, 128, "packed"), (4, 64, "floats"), (4, 16, ""), (8, 32, "packed")],
)
def test_few_bit_weights(bits, block, zeros):
    rng, (outputs, features), per_byte = np.random.default_rng(0), (70, 300), 8 // bits
    count = -(-features // block)
    codes, points = (
        rng.integers(2**bits, size=(outputs, *own), dtype=np.uint8)
        for own in ((count, block), (count + -count % per_byte,))
    )
    packed, packed_points = (
        own if bits == 8 else own[..., ::2] | own[..., 1::2] << 4 for own in (codes, points)
    )
    scales, points = (
        rng.standard_normal((outputs, count), np.float32) / 99,
        points[:, :count].astype(np.float32),
    )
    constants = {"b": packed, "s": scales.ravel(), "z": packed_points if zeros == "packed" else points}
    inputs, sizes = (
        "x,b,s" + ",z" * bool(zeros),
        {"K": features, "N": outputs, "bits": bits, "block_size": block},
    )
    model = nk.load_onnx(contributed("MatMulNBits", inputs, ("n", features), np.float32, constants, **sizes))
    weight = (codes - (points[..., None] if zeros else 8.0)) * scales[..., None]
    for rows in (1, 5, 40):
        x = rng.standard_normal((rows, features), np.float32)
        assert_allclose(model(x), x @ weight.reshape(outputs, -1)[:, :features].T, atol=2e-3)
    assert (ops(model, x) == ["Linear"]) == (bits == 4 and block >= 32)


PAIRS = {
    "s": np.float32(0.05),
    "z": np.uint8(120),
    "t": np.float32(0.02),
    "u": np.uint8(99),
    "even": np.arange(6) % 2 == 0,
    "other": np.arange(6, dtype=np.uint8) * 40,
}
MATRIX = {
    "w": np.arange(-12, 12, dtype=np.int8).reshape(6, 4),
    "ws": np.float32([1, 2, 3, 4]) / 99,
    "wz": np.int8([0, 1, 2, 3]),
    "b": np.int32([5, -900, 7, 80]),
}
CONTRIBUTED = {
    "QLinearAdd": ("x,s,z,other,t,u,s,u", (3, 6), {}),
    "QLinearMul": ("x,s,z,other,t,u,s,u", (3, 6), {}),
    "QLinearSigmoid": ("x,s,z,t,u", (3, 6), {}),
    "QLinearLeakyRelu": ("x,s,z,t,u", (3, 6), {"alpha": 0.2}),
    "QLinearSoftmax": ("x,s,z,t,u", (3, 6), {"opset": 13}),
    "QLinearGlobalAveragePool": ("x,s,z,t,u", (2, 3, 4, 5), {"channels_last": 1}),
    "QLinearAveragePool": ("x,s,z,t,u", (2, 3, 4, 5), {"kernel_shape": [2, 3]}),
    "QLinearConcat": ("t,u,x,s,z,other,t,u", (5,), {"axis": 0}),
    "QLinearWhere": ("even,x,s,z,other,t,u,s,u", (3, 6), {}),
    "QGemm": ("x,s,z,w,ws,wz,b,s,u", (3, 6), {"alpha": 0.5}),
    "MatMulIntegerToFloat": ("x,w,s,ws,z,wz", (3, 6), {}),
    "DynamicQuantizeMatMul": ("x,w,ws,wz,ws", (3, 6), {}),
}


@pytest.mark.peer
@pytest.mark.parametrize("op_type", CONTRIBUTED)
def test_onnxruntimes_own_operators(op_type):
    inputs, shape, attributes = CONTRIBUTED[op_type]
    x = (
        np.random.default_rng(0)
        .integers(256, size=shape)
        .astype(np.float32 if "Dynamic" in op_type else np.uint8)
    )
    constants = {name: own for name, own in (PAIRS | MATRIX).items() if name in inputs.split(",")}
    proto = contributed(op_type, inputs, shape, x.dtype, constants, **attributes)
    (theirs,) = (
        pytest.importorskip("onnxruntime").InferenceSession(proto.SerializeToString()).run(None, {"x": x})
    )
    ours = nk.load_onnx(proto)(x)
    assert ours.dtype == theirs.dtype
    assert_allclose(ours.astype(float), theirs, rtol=1e-5, atol=1 if ours.dtype == np.uint8 else 1e-4)


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_model_keeps_its_precision_in_a_pickle(precision):
    model, x = nk.load_onnx(dense(), precision), np.random.default_rng(0).random((4, 5))
    assert ops(model, x) == ["Linear"]
    assert_same(pickle.loads(pickle.dumps(model))(x), model(x))


def test_a_quantised_file_is_not_rounded_again():
    weight, x = np.arange(-60, 60, dtype=np.int8).reshape(40, 3), np.linspace(-1, 2, 40, dtype=np.float32)
    proto = build(
        [node("DequantizeLinear", "w,s", "v"), node("MatMul", "x,v")], (40,), w=weight, s=np.float32(2)
    )
    assert_same(nk.load_onnx(proto, "int4")(x), nk.load_onnx(proto)(x))


def test_pairs_too_deep_for_32_bits_run_in_floats():
    nodes = [
        node("DequantizeLinear", "x,s", "a"),
        node("DequantizeLinear", "w,s", "b"),
        node("MatMul", "a,b"),
    ]
    model = load(
        nodes, [port("x", (70_000,), np.uint8)], w=np.full((70_000, 2), 127, np.int8), s=np.float32(1)
    )
    assert_allclose(model(np.full(70_000, 255)), 70_000 * 255 * 127, rtol=1e-4)
