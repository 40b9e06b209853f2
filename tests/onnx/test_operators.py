"""Operators with forms that ONNX's node cases leave out, on random inputs, against other implementations.

Each model runs at several sizes, since later ones reuse the first one's trace.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import helper
from onnx.reference import ReferenceEvaluator

import numba_kernels as nk
from numba_kernels.onnx.walk import Walk
from tests.onnx.models import build, int64, load, node, port

CASES = {}
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def case(name, op_type, feed, outputs="y", *, inputs=None, constants=None, evaluated=True, **attributes):
    """`feed` makes the inputs for a size. ONNX's evaluator lacks some forms, which only the peer checks."""
    domain, _, op_type = op_type.rpartition(".")
    example, constants = feed(5), constants or {}
    nodes = [node(op_type, inputs or ",".join([*example, *constants]), outputs, domain=domain, **attributes)]
    ports = [
        port(name, own.shape if name == "sizes" else [None] * own.ndim, own.dtype)
        for name, own in example.items()
    ]
    model = build(nodes, ports, outputs, opset=21, **constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.ir_version = 10
    CASES[name] = model, feed, evaluated and not domain


for cell, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
    results = "y,h,c" if cell == "LSTM" else "y,h"
    for ways, size, direction in ((1, 7, "forward"), (1, 70, "reverse"), (2, 33, "bidirectional")):
        weights = {"w": normal(ways, gates * size, 6), "r": normal(ways, gates * size, size) / size}
        weights["b"] = normal(ways, 2 * gates * size)
        options = {"constants": weights, "hidden_size": size, "direction": direction}
        case(
            f"{cell} {direction}",
            cell,
            lambda n: {"x": normal(n, 15 - n, 6)},
            results,
            **options,
            evaluated=size == 7,
        )
        case(
            f"{cell} {direction}, ragged",
            cell,
            lambda n, shape=(ways, 3, size): {
                "x": normal(n, 3, 6),
                "n": np.int32([n, 1, 2]),
                "h0": normal(*shape),
            },
            results,
            inputs="x,w,r,b,n,h0",
            evaluated=False,
            clip=1.5,
            **options,
            **({"linear_before_reset": 1} if cell == "GRU" else {}),
        )

case("TopK", "TopK", lambda n: {"x": normal(3, 9 * n, 2), "k": int64(n)}, "y,i", axis=1, largest=0)
case("NonZero", "NonZero", lambda n: {"x": normal(n, 4, 3) > 0.5})
case("NonZero of zeros", "NonZero", lambda n: {"x": np.zeros((n, 2), np.float32)})
case("Unique", "Unique", lambda n: {"x": rng.integers(-4, 4, 3 * n)}, "y,i,j,n")
case("CumSum", "CumSum", lambda n: {"x": normal(n, 20)}, constants={"a": np.int64(0)}, exclusive=1, reverse=1)
case(
    "GatherElements",
    "GatherElements",
    lambda n: {"x": normal(4, n), "i": rng.integers(-n, n, (4, 9))},
    axis=1,
)
case(
    "GatherND",
    "GatherND",
    lambda n: {"x": normal(2, n, 3), "i": rng.integers(n, size=(2, 4, 1))},
    batch_dims=1,
)
for reduction in ("add", "mul", "max"):
    case(
        f"ScatterND {reduction}",
        "ScatterND",
        lambda n: {"x": normal(n, 19), "i": rng.integers(n, size=(8, 1)), "u": normal(8, 19)},
        reduction=reduction,
    )
case(
    "NonMaxSuppression",
    "NonMaxSuppression",
    lambda n: {"boxes": normal(2, 9 * n, 4), "scores": normal(2, 3, 9 * n)},
    constants={"most": int64(12), "overlap": np.float32([0.2]), "least": np.float32([-0.5])},
    evaluated=False,
)
for mode, padding in (("linear", "zeros"), ("cubic", "reflection"), ("nearest", "border")):
    case(
        f"GridSample {mode}",
        "GridSample",
        lambda n: {"x": normal(2, 3, n, 6), "grid": normal(2, 4, n, 2)},
        mode=mode,
        padding_mode=padding,
    )
for mode in ("linear", "cubic"):
    case(
        f"Resize {mode}, antialiased",
        "Resize",
        lambda n: {"x": normal(1, 2, 3 * n, 11), "sizes": int64(1, 2, 4, n)},
        inputs="x,,,sizes",
        mode=mode,
        antialias=1,
    )
case(
    "STFT", "STFT", lambda n: {"x": normal(2, 9 * n, 1)}, constants={"hop": np.int64(3), "window": normal(16)}
)
case("Einsum", "Einsum", lambda n: {"a": normal(2, n, 3, 4), "b": normal(4, n)}, equation="...ijk,ki->...j")
case(
    "InstanceNormalization",
    "InstanceNormalization",
    lambda n: {"x": normal(2, 3, n, 4)},
    constants={"s": normal(3), "b": normal(3)},
)
case(
    "GroupNormalization",
    "GroupNormalization",
    lambda n: {"x": normal(2, 6, n)},
    constants={"s": normal(6), "b": normal(6)},
    num_groups=2,
)
case("ReduceLogSumExp", "ReduceLogSumExp", lambda n: {"x": normal(n, 4) * 9}, constants={"axes": int64(0)})
for corners in (0, 1):
    case(
        f"AffineGrid {corners}",
        "AffineGrid",
        lambda n: {"theta": normal(1, 2, 3), "sizes": int64(1, 2, n, 4)},
        align_corners=corners,
    )
case("DepthToSpace", "DepthToSpace", lambda n: {"x": normal(2, 12, n, 3)}, blocksize=2, mode="CRD")


def seen(n):
    return (np.arange(n) < [[n], [2]]).astype(np.int32)


def contributed(op_type, *arguments, name="", **options):
    case(op_type + name, f"com.microsoft.{op_type}", *arguments, **options)


NORM = {"scale": normal(24), "shift": normal(24)}
for op_type in ("BiasGelu", "FastGelu"):
    contributed(op_type, lambda n: {"x": normal(2, n, 24)}, constants={"bias": normal(24)})
contributed(
    "FusedMatMul", lambda n: {"a": normal(2, 4, n), "b": normal(2, 3, 4)}, alpha=0.5, transA=1, transB=1
)
contributed(
    "SkipLayerNormalization",
    lambda n: {"x": normal(2, n, 24), "skip": normal(2, n, 24)},
    constants=NORM | {"bias": normal(24)},
)
contributed(
    "SkipSimplifiedLayerNormalization",
    lambda n: {"x": normal(2, n, 24), "skip": normal(2, n, 24)},
    constants={"scale": normal(24)},
)
contributed(
    "EmbedLayerNormalization",
    lambda n: {"ids": rng.integers(9, size=(2, n), dtype=np.int32), "kinds": seen(n), "mask": seen(n)},
    "y,lengths",
    inputs="ids,kinds,words,places,segments,scale,shift,mask",
    constants={"words": normal(9, 24), "places": normal(16, 24), "segments": normal(2, 24), **NORM},
)
for name, mask in (("", seen), (" by lengths", lambda n: np.int32([n, 2]))):
    contributed(
        "Attention",
        lambda n, mask=mask: {"x": normal(2, n, 24), "mask": mask(n)},
        name=name,
        inputs="x,w,b,mask",
        constants={"w": normal(24, 72) / 4, "b": normal(72)},
        num_heads=3,
        unidirectional=int(not name),
    )
contributed(
    "MultiHeadAttention",
    lambda n: {
        "q": normal(2, 3, 24),
        "k": normal(2, n, 24),
        "v": normal(2, n, 12),
        "b": normal(60),
        "mask": seen(n),
    },
    num_heads=3,
)
contributed(
    "MultiHeadAttention",
    lambda n: {"q": normal(2, 4, 24), "k": normal(2, n, 24), "v": normal(2, n, 24)},
    name=", causal across lengths",
    num_heads=3,
    unidirectional=1,
)
contributed(
    "FusedGemm",
    lambda n: {"a": normal(n, 4), "b": normal(4, 3)},
    activation="LeakyRelu",
    activation_alpha=0.3,
)
for activation, parameters in (("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])):
    contributed(
        "FusedConv",
        lambda n: {"x": normal(1, 3, n, 5)},
        name=activation,
        constants={"w": normal(4, 3, 2, 2)},
        activation=activation,
        activation_params=parameters,
    )


def check(name, reference):
    model, feed, _ = CASES[name]
    ours, theirs = nk.load_onnx(model), reference(model)
    for inputs in map(feed, (5, 3, 14, 6)):
        for actual, expected in zip(ours.run(None, inputs), theirs.run(None, inputs), strict=True):
            assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("name", [name for name, (_, _, evaluated) in CASES.items() if evaluated])
def test_against_the_evaluator(name):
    check(name, ReferenceEvaluator)


@pytest.mark.peer
@pytest.mark.parametrize("name", CASES)
def test_against_onnxruntime(name):
    session = pytest.importorskip("onnxruntime").InferenceSession
    check(name, lambda model: session(model.SerializeToString()))


def test_a_large_mean_does_not_ruin_a_normalisation():
    x, gains = normal(2, 4, 50) / 10 + 300, {"s": np.ones(4, np.float32), "b": np.zeros(4, np.float32)}
    grouped = load(
        [node("GroupNormalization", "x,s,b", num_groups=4, epsilon=0.0)], x.shape, opset=21, **gains
    )
    centred = x - x.mean(-1, float, keepdims=True)
    for model in (grouped, load([node("MeanVarianceNormalization", "x", axes=[2])], x.shape)):
        assert_allclose(model(x), centred / centred.std(-1, keepdims=True), atol=1e-3)


@pytest.mark.parametrize("name", ["TopK", "Unique", "GatherElements", "GridSample linear", "AffineGrid 0"])
def test_new_sizes_are_not_traced_again(name, monkeypatch):
    (proto, feed, _), traces, walk = CASES[name], [], Walk.__call__
    monkeypatch.setattr(Walk, "__call__", lambda *given: traces.append(1) or walk(*given))
    model = nk.load_onnx(proto)
    for size in range(10, 30):
        model.run(None, feed(size))
    assert len(traces) <= 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n": np.int32([9, 1, 1])}, "from 0 to 5"),
        ({"n": np.int32([1, -1, 1])}, "from 0 to 5"),
        ({"h0": normal(1, 3, 6)}, "initial_h"),
    ],
)
def test_a_recurrent_layer_names_what_does_not_fit(changes, message):
    proto, feed, _ = CASES["LSTM forward, ragged"]
    with pytest.raises(ValueError, match=message):
        nk.load_onnx(proto).run(None, feed(5) | changes)
