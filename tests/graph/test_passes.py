"""What is left of a function after the passes. Every graph is also checked against eager calls."""

from dataclasses import replace

import numpy as np
import pytest

import numba_kernels as nk
from benchmarks.attention import attention_block
from benchmarks.attention_weights import attention_weights
from numba_kernels.graph.ir import Graph, Value
from numba_kernels.graph.passes import fold_constants
from numba_kernels.graph.planning import make_node, verify
from numba_kernels.ops.dispatch import OPERATORS
from tests.support.checks import assert_close, assert_same

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


IMAGE, FILTERS, ROWS, MATRIX = normal(1, 16, 4, 4), normal(16, 16, 3, 3) / 12, normal(2, 6, 8), normal(8, 8)
CONV, PER_CHANNEL, VECTOR = nk.Conv2d(FILTERS, normal(16), padding=1), normal(16, 1, 1), normal(8)


def graph_of(function, *arguments, precision="float32"):
    fast = nk.compile(function, precision=precision)
    expected, actual = function(*arguments), fast(*arguments)
    for pair in zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]:
        assert type(pair[0]) is type(pair[1])
        assert_close(*map(np.asarray, pair), 1e-4 if precision == "float32" else 0.05)
    return fast.graph(*arguments)


def ops_of(function, *arguments, **options):
    return " ".join(node.op for node in graph_of(function, *arguments, **options).nodes)


def unused_then_relu(x):
    nk.tanh(x)
    return nk.relu(x)


def second_consumer(x):
    y = CONV(x)
    return nk.relu(y), y


def two_heads(x):
    heads = nk.transpose(nk.reshape(x, (2, 6, 2, 4)), (0, 2, 1, 3))
    mixed = heads @ MATRIX[:4, :4]
    return nk.reshape(nk.transpose(mixed, (0, 2, 1, 3)), (2, 6, 8))


@pytest.mark.parametrize(
    ("function", "argument", "ops"),
    [
        (unused_then_relu, ROWS, "relu"),
        (lambda x: nk.softmax(x) + nk.softmax(x), ROWS, "softmax add"),
        (lambda x: nk.transpose(nk.transpose(nk.reshape(x * 1 - 0, x.shape)))[:], ROWS, ""),
        (lambda x: nk.relu(nk.add(x, VECTOR)), ROWS, "add"),
        (lambda x: nk.relu(CONV(x) * PER_CHANNEL + PER_CHANNEL - 2), IMAGE, "conv2d"),
        (lambda x: nk.gelu(x + CONV(x) / 3), IMAGE, "conv2d"),
        (lambda x: CONV(x) + nk.tanh(x), IMAGE, "tanh conv2d"),
        (lambda x: nk.relu(CONV(x)) + x, IMAGE, "conv2d add"),
        (lambda x: CONV(x) * (PER_CHANNEL * 0), IMAGE, "conv2d multiply"),
        (lambda x: x @ MATRIX - np.arange(48, dtype=np.uint8).reshape(6, 8), ROWS, "matmul"),
        (lambda x: x @ MATRIX - np.full(8, -128, np.int8), ROWS, "matmul"),
        (second_consumer, IMAGE, "conv2d relu"),
        (lambda x: nk.tanh((x * 0.5) @ MATRIX * 3 + VECTOR + x), ROWS, "matmul"),
        (lambda x: nk.Linear(MATRIX, VECTOR)(x) * VECTOR, ROWS, "matmul"),
        (lambda x: x @ nk.transpose(x, (0, 2, 1)) + x[..., :1] + x[:1, :, :6], ROWS, "slice slice matmul"),
        (two_heads, ROWS, "matmul"),
        (lambda x: CONV(nk.max_pool2d(CONV(x), 2) * 2), IMAGE, "conv2d max_pool2d multiply conv2d"),
        (lambda x: nk.from_blocked(CONV(nk.to_blocked(x))), IMAGE, "conv2d"),
        (lambda x: nk.relu(CONV(x)), nk.to_blocked(IMAGE), "conv2d"),
        (nk.softmax, nk.to_blocked(IMAGE), "reorder softmax"),
    ],
)
def test_nodes_left(function, argument, ops):
    assert ops_of(function, argument) == ops


def convnext_block(x):
    x = nk.tanh(x)
    rows = nk.layer_norm(nk.transpose(CONV(x), (0, 2, 3, 1)))
    return x * PER_CHANNEL + nk.transpose(rows @ FILTERS[:, :, 0, 0], (0, 3, 1, 2)) + CONV(x)


def patch_embedding(x):
    return nk.layer_norm(nk.transpose(nk.reshape(CONV(x), (1, 16, 16)), (0, 2, 1)))


def test_transposes_around_convolutions_cancel():
    assert ops_of(patch_embedding, IMAGE) == "transpose conv2d reshape layer_norm"
    assert ops_of(convnext_block, IMAGE) == "transpose tanh conv2d layer_norm multiply matmul transpose"


def test_one_transpose_does_not_turn_a_long_chain_of_convolutions():
    graph = graph_of(lambda x: nk.transpose(CONV(CONV(CONV(x))), (0, 2, 3, 1)), IMAGE)
    assert [node.output.blocked for node in graph.nodes] == [True, True, False, False]


def rolled(x):
    x = nk.concatenate([x[:, 1:], x[:, :1]], 1)
    return nk.concatenate([x[:, :, -3:], x[:, :, :-3]], 2)


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (rolled, "reshape gather reshape"),
        (
            lambda x: nk.reshape(nk.transpose(rolled(x), (0, 2, 1, 3))[:, ::-1], (-1, 32)),
            "reshape gather reshape",
        ),
        (lambda x: rolled(x)[..., :8], "reshape gather reshape slice"),
        (lambda x: rolled(nk.concatenate([x, x], -1)), "reshape gather reshape"),
        (lambda x: nk.concatenate([x[:, 1:], x[:, :1]], 1), "slice slice concatenate"),
    ],
)
def test_shuffled_rows_are_one_gather(function, ops):
    x = normal(2, 4, 6, 16)
    assert ops_of(function, x) == ops
    assert_same(nk.compile(function)(x), function(x))


def test_values_stay_blocked_through_split_and_concatenate_of_any_channels():
    def function(x):
        low, high = nk.split(CONV(x), sizes=[8, 8], axis=1)
        return CONV(nk.concatenate([nk.sigmoid(high), low], 1))

    graph = graph_of(function, IMAGE)
    assert [node.op for node in graph.nodes] == ["conv2d", "split", "sigmoid", "concatenate", "conv2d"]
    assert all(value.blocked for node in graph.nodes[:-1] for value in node.outputs)


def test_a_value_is_reordered_once_for_all_the_consumers_that_need_it():
    def function(x):
        y = CONV(x)
        return CONV(y), nk.softmax(y), nk.sum(y)

    assert ops_of(function, IMAGE) == "conv2d conv2d reorder softmax sum"


def test_an_addend_that_enlarges_is_not_fused_and_the_graph_says_why():
    layer, addend = nk.Conv2d(normal(8, 16, 4, 4)), normal(1, 8, 4, 4)
    graph = graph_of(lambda x: nk.add(layer(x), addend), IMAGE)
    assert [node.op for node in graph.nodes] == ["conv2d", "add"]
    assert "enlarges" in str(graph)


def test_an_addend_that_looks_like_a_bias_adds_along_the_width():
    layer = nk.Conv2d(np.zeros((4, 16, 1, 1), np.float32))
    along = np.arange(4, dtype=np.float32)
    assert_same(nk.compile(lambda x: layer(x) + along)(IMAGE), np.broadcast_to(along, (1, 4, 4, 4)))


def test_the_residual_may_be_the_input():
    x = np.ones((1, 1, 3, 3), np.float32)
    result = nk.compile(lambda v: nk.conv2d(v, np.ones_like(x), padding=1) + v)(x)
    assert_same(result[0, 0], np.float32([[5, 7, 5], [7, 10, 7], [5, 7, 5]]))
    assert (x == 1).all()


def test_constants_fold_unless_they_would_grow_absurdly():
    small = make_node("relu", OPERATORS["relu"], [Value.of(VECTOR)])
    huge = make_node("expand", None, [Value.of(VECTOR)], to=(10**9, 8))
    graph = Graph([], [small, huge], [small.output, huge.output])
    fold_constants(graph)
    assert graph.nodes == [huge]
    assert_same(graph.outputs[0].constant.array, np.maximum(VECTOR, 0))


def test_the_verifier_catches_wrong_order_and_wrong_types():
    graph = nk.compile(lambda x: nk.softmax(nk.relu(x))).graph(ROWS)
    with pytest.raises(AssertionError, match="before it is defined"):
        verify(Graph(graph.inputs, graph.nodes[::-1], graph.outputs))
    graph.nodes[-1] = replace(graph.nodes[-1], outputs=(Value(ROWS.shape, "float64"),))
    with pytest.raises(AssertionError, match="should give"):
        verify(graph)


def unpacked(x):
    q, k, v = nk.split(x, 3, axis=1)
    return nk.matmul(q, k, transpose_b=True) @ v


def mixed_consumers(x):
    _unused, once, twice = nk.split(x, 3, axis=1)
    return once @ MATRIX, twice @ MATRIX, nk.sum(twice), twice


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (unpacked, "quantize split matmul matmul dequantize"),
        (lambda x: nk.split(x, 3, axis=1)[1] @ MATRIX, "quantize split matmul dequantize"),
        (mixed_consumers, "quantize split matmul matmul dequantize sum dequantize dequantize"),
        (
            lambda x: nk.concatenate([x @ MATRIX, x], 1) @ MATRIX,
            "quantize matmul concatenate matmul dequantize",
        ),
        (lambda x: nk.softmax(nk.relu(x)), "relu softmax"),
        (lambda x: nk.subtract(x, 0.3) @ MATRIX, "map matmul dequantize"),
    ],
)
def test_bfloat16_borders(function, ops):
    graph = graph_of(function, ROWS, precision="bfloat16")
    assert " ".join(node.op for node in graph.nodes) == ops
    for node in graph.nodes:
        wanted = "bfloat16" if node.op in ("split", "concatenate", "matmul", "dequantize") else "float32"
        assert {value.dtype.name for value in node.operands} == {wanted}


def test_a_mask_of_the_lowest_float_stays_finite_in_bfloat16():
    mask = np.full((6, 8), np.finfo(np.float32).min)
    for function, arguments in (
        (lambda x: x @ MATRIX + mask, [ROWS]),
        (lambda x, m: x @ MATRIX + m, [ROWS, mask]),
    ):
        fast = nk.compile(lambda *given, function=function: nk.softmax(function(*given)), "bfloat16")
        assert_same(fast(*arguments), np.full(ROWS.shape, 1 / 8, np.float32))


def test_a_view_that_feeds_a_product_is_not_rounded_for_its_other_users():
    def function(x):
        y = nk.reshape(x, (1, 8))
        return y @ MATRIX, y - 1000

    x = np.arange(1001, 1009, dtype=np.float32)
    assert_same(nk.compile(function, "bfloat16")(x)[1], x[None] - 1000)


def test_a_swin_attention_block_has_one_quantize_and_one_dequantize():
    weights, x = attention_weights(windows=4, width=32, heads=2), normal(4, 49, 32)
    ops = ops_of(attention_block(weights), x, precision="bfloat16").split()
    assert (ops.count("quantize"), ops.count("dequantize"), ops.count("matmul"), ops.count("add")) == (
        1,
        1,
        4,
        0,
    )


def test_options_that_mean_the_same_are_the_same():
    def function(x):
        spellings = 1, (1, 1), "same", [[1, 1], [np.int64(1), 1]]
        convolved = [nk.conv2d(x, FILTERS, padding=padding) for padding in spellings]
        return (
            *convolved,
            nk.mean(x, -1),
            nk.mean(x, [3]),
            nk.max_pool2d(x, 2),
            nk.max_pool2d(x, (2, 2), stride=2),
        )

    assert ops_of(function, IMAGE) == "conv2d mean max_pool2d"


def test_a_mean_reads_the_blocked_layout():
    def squeeze_and_excite(x):
        y = CONV(x)
        return CONV(y * nk.sigmoid(nk.mean(y, (2, 3), keepdims=True)))

    graph = graph_of(squeeze_and_excite, IMAGE)
    assert [node.op for node in graph.nodes] == ["conv2d", "mean", "sigmoid", "multiply", "conv2d"]
    assert graph.nodes[1].operands[0].blocked


def gelu_tanh(x, cubic=0.044715, linear=None):
    return x / 2 * (nk.tanh(((x if linear is None else linear) + x * x * x * cubic) * (2 / np.pi) ** 0.5) + 1)


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (lambda x: nk.sigmoid(y := x @ MATRIX) * y, "matmul"),
        (lambda x: gelu_tanh(x @ MATRIX + VECTOR), "matmul"),
        (lambda x: gelu_tanh(nk.softmax(x)), "softmax gelu_tanh"),
        (lambda x: nk.sigmoid(x) * (x + 1), "map"),
        (lambda x: nk.multiply(x, nk.sigmoid(x), activation="relu"), "map"),
        (lambda x: nk.sigmoid(x) * x * 1.000001, "map"),
    ],
)
def test_formulas(function, ops):
    assert ops_of(function, ROWS) == ops


@pytest.mark.parametrize("change", [{"cubic": 0.0447}, {"linear": VECTOR}])
def test_a_formula_that_is_only_nearly_right_stays_as_it_is(change):
    assert "gelu_tanh" not in ops_of(lambda x: gelu_tanh(x, **change), ROWS)
