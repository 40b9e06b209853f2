"""Where ONNX differs from NumPy, from our own functions, or from one opset to the next."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.onnx.models import int64, load, node, ops, pattern, port
from tests.support.checks import assert_same
from tests.support.data import floats, ones

INT64 = np.iinfo(np.int64)


def run(single, x, **options):
    return load([single], [port("x", x.shape, x.dtype)], **options)(x)


def test_zero_pad_is_not_the_padding_of_max_pool():
    nodes = [node("Pad", "x,pads", "p"), node("MaxPool", "p", kernel_shape=[2, 2], strides=[2, 2])]
    model = load(nodes, (1, 1, 2, 2), pads=int64(0, 0, 1, 1, 0, 0, 1, 1))
    assert_same(model(-ones(1, 1, 2, 2)), 0 * ones(1, 1, 2, 2))


def test_negative_pad_crops():
    assert_same(run(node("Pad", "x,pads"), floats([1, 2, 3]), pads=int64(-1, 1)), floats([2, 3, 0]))


@pytest.mark.parametrize(
    ("inputs", "expected"), [("x,low,high", [6, 0]), ("x,,high", [6, -10]), ("x,low,", [10, 0])]
)
def test_clip_is_not_relu(inputs, expected):
    result = run(node("Clip", inputs), floats([10, -10]), low=floats(0), high=floats(6))
    assert_same(result, floats(expected))


@pytest.mark.parametrize(("opset", "expected"), [(9, 1 / 12), (12, 1 / 12), (13, 1 / 3), (99, 1 / 3)])
def test_softmax_by_opset(opset, expected):
    result = run(node("Softmax", "x", axis=1), 0 * ones(2, 3, 4), opset=opset)
    assert_allclose(result, expected * ones(2, 3, 4), rtol=1e-6, strict=True)


@pytest.mark.parametrize(("noop", "expected"), [(1, ones(2, 3)), (0, floats([[6]]))])
def test_empty_axes(noop, expected):
    assert_same(
        run(node("ReduceSum", "x,axes", noop_with_empty_axes=noop), ones(2, 3), axes=int64()), expected
    )


def test_prelu_slope_aligns_to_the_last_axes():
    slope = floats([1, 2, 3])
    assert_same(run(node("PRelu", "x,slope"), -ones(1, 3, 3, 3), slope=slope), -ones(1, 3, 3, 3) * slope)


def test_expand_broadcasts_both_ways():
    x = pattern(3, 1)
    assert_same(run(node("Expand", "x,to"), x, to=int64(2, 1, 4)), x * ones(2, 1, 4))


def test_zero_in_reshape_copies_the_size():
    x = pattern(2, 3, 4)
    assert_same(run(node("Reshape", "x,to"), x, to=int64(0, -1)), x.reshape(2, 12))


def test_uneven_split_shortens_only_the_last_piece():
    pieces = run(node("Split", "x", "a,b,c,d", num_outputs=4), pattern(10), outputs="a,b,c,d")
    assert [len(piece) for piece in pieces] == [3, 3, 3, 1]
    assert_same(np.concatenate(pieces), pattern(10))


@pytest.mark.parametrize(("attributes", "expected"), [({}, 1), ({"count_include_pad": 1}, 0.25)])
def test_average_pool_leaves_out_padding_by_default(attributes, expected):
    pool = node("AveragePool", "x", kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, **attributes)
    assert_same(run(pool, ones(1, 1, 2, 2)), expected * ones(1, 1, 2, 2))


def test_integer_division_truncates_whether_folded_or_not():
    a, b = int64(-7, 7, -7, 7), int64(2, -2, -2, 2)
    assert_same(run(node("Div", "x,b"), a, b=b), int64(-3, -3, 3, 3))
    assert_same(load([node("Div", "a,b")], [], a=a, b=b)(), int64(-3, -3, 3, 3))


@pytest.mark.parametrize(("end", "step", "expected"), [(INT64.max, 1, [2, 3]), (INT64.min, -1, [2, 1, 0])])
def test_slice_to_either_extreme(end, step, expected):
    result = run(node("Slice", "x,a,b,,c"), floats(range(4)), a=int64(2), b=int64(end), c=int64(step))
    assert_same(result, floats(expected))


@pytest.mark.parametrize("index", [np.int64(-1), int64(-1)])
def test_a_0d_index_drops_its_axis(index):
    assert_same(run(node("Gather", "x,i"), pattern(3, 4), i=index), pattern(3, 4)[index])


def test_old_files_list_initializers_as_inputs():
    model = load([node("Add", "x,b")], [port("b", (3,)), port("x", (3,))], opset=9, b=pattern(3))
    assert [given.name for given in model.inputs] == ["x"]
    assert ops(model, ones(3)) == ["add"]


@pytest.mark.parametrize("opset", [7, 8])
@pytest.mark.parametrize(("spatial", "shape"), [(1, (2,)), (0, (2, 3))])
def test_batch_normalization_before_opset_9(opset, spatial, shape):
    x, gain = pattern(4, 2, 3), pattern(*shape)
    given = dict(g=gain, s=ones(*shape), m=2 * ones(*shape), v=4 * ones(*shape))
    result = run(
        node("BatchNormalization", "x,g,s,m,v", spatial=spatial, epsilon=0.0), x, opset=opset, **given
    )
    assert_same(result, (x - 2) / 2 * gain.reshape(2, -1) + 1)


def test_a_network_of_opset_7():
    nodes = [node("MaxPool", "x", "p", kernel_shape=[1, 2]), node("Flatten", "p", "f")]
    nodes += [node("Dropout", "f", "d"), node("Gemm", "d,w,b", "g"), node("Sum", "g,g")]
    x, w, b = pattern(2, 1, 3, 2), pattern(3, 4), pattern(4)
    assert_same(load(nodes, x.shape, opset=7, w=w, b=b)(x), 2 * (x.max(-1)[:, 0] @ w + b))


def test_an_operator_that_changed_since_an_older_opset_is_refused():
    with pytest.raises(NotImplementedError, match="Add with opset 6"):
        load([node("Add", "x,x")], (1,), opset=6)


def test_nodes_out_of_order():
    nodes = [node("Sub", "b,a"), node("Mul", "a,a", "b"), node("Neg", "x", "a")]
    assert_same(load(nodes, (1,))(floats([3])), floats([12]))


def test_repeated_axes_count_once():
    x = pattern(2, 1, 3)
    assert_same(run(node("ReduceSum", "x,axes"), x, axes=int64(2, -1, 2)), x.sum(2, keepdims=True))
    assert_same(run(node("Squeeze", "x,axes"), x, axes=int64(1, -2)), x[:, 0])


def test_any_nonzero_flag_transposes():
    x, w = pattern(3, 2), pattern(4, 3)
    assert_same(run(node("Gemm", "x,w", transA=2, transB=-1), x, w=w), x.T @ w.T)


def test_an_unnamed_piece_of_a_split_takes_its_share():
    assert_same(run(node("Split", "x", "a,y,"), pattern(6), opset=13), pattern(6)[2:4])


def test_a_type_that_a_later_opset_admits():
    assert_same(run(node("Relu", "x"), int64(-1, 2), opset=13), int64(0, 2))


@pytest.mark.parametrize("length", [16, 20])
@pytest.mark.parametrize("level", [0, -1, -0.05135363])
@pytest.mark.parametrize("op_type", ["STFT", "DFT"])
def test_an_exported_phase_of_a_constant_signal_is_a_number(op_type, level, length):
    transform = node(op_type, "x,hop,window" if op_type == "STFT" else "x", "z", onesided=1)
    phase = [
        node("Split", "z", "re,im", axis=-1, num_outputs=2),
        node("Div", "im,re", "ratio"),
        node("Atan", "ratio", "angle"),
        node("Add", "angle,pi", "above"),
        node("Sub", "angle,pi", "below"),
        node("Greater", "im,zero", "is_above"),
        node("Less", "re,zero", "is_left"),
        node("Where", "is_above,above,below", "left"),
        node("Where", "is_left,left,angle"),
    ]
    window = floats(np.hanning(length + 1)[:-1])
    constants = {"hop": np.int64(5), "window": window, "pi": floats(np.pi), "zero": floats(0)}
    phases = load([transform, *phase], (1, length, 1), **constants)(level * ones(1, length, 1))
    assert np.isfinite(phases).all()
    if level:
        assert phases.flat[0] == np.float32(np.pi)
