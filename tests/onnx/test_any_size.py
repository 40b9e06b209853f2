"""A model with open sizes is traced once, and gives what the same model with fixed sizes gives."""

import itertools

import numpy as np
import onnx
import pytest

import numba_kernels as nk
from numba_kernels.graph.compiled import Compiled
from numba_kernels.kernels.launch import encoding
from numba_kernels.onnx.sweep import prepare_every_size
from tests.onnx.models import int64, load, node, pattern, port
from tests.support.checks import assert_close, assert_same, noting


@pytest.fixture
def traces(monkeypatch):
    """The compiled function of each trace."""
    seen, add = [], Compiled._add_trace
    monkeypatch.setattr(Compiled, "_add_trace", lambda self, given: seen.append(self) or add(self, given))
    return seen


def resize(by, mode, coordinates, **options):
    options.update(mode=mode, coordinate_transformation_mode=coordinates)
    if by == "scales":
        return [node("Resize", "x,,scales", **options)], {"scales": np.float32([2, 1.7])}
    nodes = [node("Shape", "x", "s"), node("Add", "s,more", "sizes"), node("Resize", "x,,,sizes", **options)]
    return nodes, {"more": int64(3, 5)}


COORDINATES = "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
MODELS = {
    **{
        " ".join(choice): resize(*choice)
        for choice in itertools.product(("scales", "sizes"), ("nearest", "linear"), COORDINATES)
    },
    **{
        f"pad {mode}": ([node("Pad", "x,pads", mode=mode)], {"pads": int64(1, 9, 2, 0)})
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    "positions": (
        [
            node("Shape", "x", "s"),
            node("Gather", "s,one", "width"),
            node("Range", "zero,width,one", "range"),
            node("Cast", "range", "real", to=onnx.TensorProto.FLOAT),
            node("Mul", "x,real"),
        ],
        {"zero": np.int64(0), "one": np.int64(1)},
    ),
    "flip": (
        [node("Slice", "x,last,before,axis,last")],
        {"last": int64(-1), "before": int64(1 - 2**63), "axis": int64(0)},
    ),
    "scale by a size": (
        [
            node("Size", "x", "n"),
            node("Cast", "n", "real", to=onnx.TensorProto.FLOAT),
            node("Sqrt", "real", "root"),
            node("Div", "x,root"),
        ],
        {},
    ),
    "filled and joined": (
        [node("Shape", "x", "s"), node("ConstantOfShape", "s", "zeros"), node("Concat", "x,zeros", axis=1)],
        {},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_open_sizes(name, traces):
    nodes, constants = MODELS[name]
    model = load(nodes, ("height", "width"), opset=19, **constants)
    for shape in [(4, 4), (1, 6), (2, 1), (5, 3), (3, 11), (30, 7), (7, 30), (12, 13), (10, 10), (9, 20)]:
        with noting(shape=shape):
            assert_close(model(x := pattern(*shape)), load(nodes, shape, opset=19, **constants)(x), 1e-6)
    # Each size of 1 is a class of its own, and a square may be.
    assert traces.count(model._compiled) <= 5


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_is_numpys(mode):
    model = load([node("Pad", "x,pads", mode=mode)], ("n",), opset=19, pads=int64(7, 9))
    for size in (5, 1, 2, 3, 12):
        assert_same(model(pattern(size)), np.pad(pattern(size), (7, 9), mode))


def test_a_shape_that_is_fed_or_computed_from_data(traces):
    nodes = [
        node("ReduceSum", "lengths", "total"),
        node("Concat", "total,two", "shape", axis=0),
        node("Expand", "x,shape"),
    ]
    model = load(nodes, [port("x", (2,)), port("lengths", ("n",), np.int64)], two=int64(2))
    for length in range(2, 30):
        assert_same(model(pattern(2), int64(1, length, 0)), np.tile(pattern(2), (length + 1, 1)))
    assert len(traces) == 1


def test_after_the_sweep_of_warm_no_size_needs_another_kernel(monkeypatch):
    """The mask's length is tied to the sum of two others, as in a decoder."""
    nodes = [
        node("Concat", "past,x", "keys", axis=0),
        node("MatMul", "keys,w", "projected"),
        node("Transpose", "projected", "turned"),
        node("MatMul", "x,turned", "scores"),
        node("Add", "scores,mask", "masked"),
        node("Softmax", "masked"),
    ]
    ports = [port("x", ("new", 24)), port("past", ("past", 24)), port("mask", ("total",))]
    model, specs = load(nodes, ports, w=pattern(24, 24)), set()

    def feed(new, past):
        return {"x": pattern(new, 24), "past": pattern(past, 24), "mask": pattern(new + past)}

    # The sweep plans every size, which is the point; compiling them all would only take time.
    monkeypatch.setattr(encoding, "code_for", lambda spec: specs.add(spec) or 0)
    monkeypatch.setattr(nk.ops.weights, "run_packing", lambda program, source: np.empty(1))
    prepare_every_size(model, feed(2, 16))
    swept, rng = set(specs), np.random.default_rng(1)
    model = load(nodes, ports, w=pattern(24, 24))
    for new, past in (2 ** rng.uniform(0, 11, (60, 2))).astype(int).tolist():
        model._prepare(feed(new, past - 1))
    assert specs == swept
