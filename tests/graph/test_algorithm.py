"""Which convolutions of a graph may take Winograd."""

import pickle

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import current_tracer
from numba_kernels.ops import unexported  # noqa: F401  Its operators join the table.
from numba_kernels.ops.dispatch import OPERATORS
from tests.support import reference
from tests.support.checks import assert_same

RNG = np.random.default_rng(0)
WEIGHT = RNG.standard_normal((32, 32, 3, 3), np.float32)
MASK = np.ones((1, 32, 28, 28), np.float32)
MASK[:, :, 9:19, 9:19] = 0


def apply(op, *operands, **options):
    typed = tuple(np.float32(v) if isinstance(v, int | float) else v for v in operands)
    return OPERATORS[op](typed, None, options)


def convolve(x, weight=WEIGHT, **options):
    return nk.conv2d(x, weight, padding=1, **options)


def algorithms(fast):
    return [node.options["algorithm"] for node in fast.graph(MASK).nodes if node.op == "conv2d"]


class Network:
    direct = nk.compile(lambda self, x: convolve(x), algorithm="direct")
    auto = nk.compile(lambda self, x: convolve(x))


def test_direct_is_for_each_convolution_that_names_no_algorithm():
    layer = nk.Conv2d(WEIGHT, padding=1)
    fast = nk.compile(algorithm="direct")(lambda x: convolve(layer(convolve(x)), algorithm="winograd"))
    assert algorithms(fast) == ["direct", "direct", "winograd"]
    with pytest.raises(ValueError, match="algorithm"):
        nk.compile(algorithm="winograd")


def test_methods_keep_their_algorithm():
    network = Network()
    assert (algorithms(network.direct), algorithms(network.auto)) == (["direct"], ["auto"])


def test_nested_functions_keep_their_algorithm():
    direct, auto = nk.compile(convolve, algorithm="direct"), nk.compile(convolve)
    assert algorithms(nk.compile(lambda x: auto(direct(convolve(x))))) == ["auto", "direct", "auto"]
    assert algorithms(nk.compile(lambda x: auto(x), algorithm="direct")) == ["direct"]


def test_pickles_keep_their_algorithm_and_those_without_one_open():
    assert algorithms(pickle.loads(pickle.dumps(nk.compile(convolve, algorithm="direct")))) == ["direct"]
    released = b"cnumba_kernels\ncompile\n(cnumba_kernels\nrelu\nVfloat32\ntR."
    assert_same(pickle.loads(released)(-MASK), 0 * MASK)


@pytest.mark.parametrize("weight", [np.ones_like(WEIGHT), WEIGHT], ids=["ones", "any"])
@pytest.mark.parametrize("form", ["constant", "argument", "folded"])
def test_the_hole_in_a_mask_stays_exactly_zero(weight, form):
    def holes(x, given):
        if form == "folded":
            x = Traced(current_tracer(), current_tracer().value_of("a constant", MASK))
        return apply("equal", convolve(x, given if form == "argument" else weight), 0)

    found = nk.compile(holes)(MASK, weight)
    assert found.sum() == 2048
    assert_same(found, reference.conv2d(MASK, weight, padding=1) == 0)


@pytest.mark.parametrize("weight", [abs(WEIGHT), -abs(WEIGHT), np.round(WEIGHT)])
def test_weights_that_count_or_average_stay_direct_even_when_scaled(weight):
    fast = nk.compile(lambda x: convolve(x, weight) * WEIGHT[0, :, :1, :1])
    assert algorithms(fast) == ["direct"]
    assert "one sign or all whole" in str(fast.graph(MASK))


@pytest.mark.parametrize(
    ("follower", "reason"),
    [
        (lambda y: apply("greater", nk.max_pool2d(y * 0.5, 2)[0].T, 0), "comparison"),
        (lambda y: apply("less", 0.5, nk.sigmoid(y)), "comparison"),
        (lambda y: apply("where", y, 1, 2), "comparison"),
        (lambda y: apply("argmax", nk.softmax(y, 1), axis=1), "comparison"),
        (lambda y: apply("argmin", y, axis=1), "comparison"),
        (lambda y: apply("floor", nk.concatenate([y, y])), "rounding"),
        (lambda y: apply("ceil", nk.matmul(MASK, MASK, residual=y)), "rounding"),
        (lambda y: apply("cast", y, dtype="bool"), "rounding"),
        (lambda y: nk.sum(y, 1, np.int32), "rounding"),
        (lambda y: apply("sqrt", apply("cast", y, dtype="float64")), "root"),
        (lambda y: apply("sqrt", y + 1e-8), "root"),
        (lambda y: apply("sqrt", nk.sum(y * y, 1)), "root"),
        (lambda y: apply("sqrt", apply("exp", y) - 1), "root"),
        (lambda y: apply("power", nk.split(y, 2, 1)[1], 0.5), "root"),
        (lambda y: apply("power", y, -1), "reciprocal"),
        (lambda y: apply("log", nk.relu(y)), "logarithm"),
        (lambda y: 1 / (y + 1e-8), "divisor"),
    ],
)
def test_a_result_whose_exact_value_matters_stays_direct(follower, reason):
    fast = nk.compile(lambda x: follower(convolve(convolve(x))))
    assert algorithms(fast) == ["auto", "direct"]
    assert any("not Winograd" in note and reason in note for note in fast.graph(MASK).notes)


def average(y):
    return nk.mean(y, 1, keepdims=True)


def variance(y):
    return average((y - average(y)) * (y - average(y)))


@pytest.mark.parametrize(
    "follower",
    [
        lambda y: y / 3,
        lambda y: apply("power", y, 3),
        lambda y: (y - average(y)) / apply("sqrt", variance(y) + 1e-5),
        lambda y: (y - average(y)) / (apply("sqrt", variance(y)) + 1e-5),
        lambda y: y * apply("power", average(apply("power", y, 2)) + 1e-6, -0.5),
        lambda y: y / apply("sqrt", nk.relu(average(y * y) - average(y) * average(y)) + 1e-5),
        lambda y: y / nk.clip(apply("sqrt", nk.sum(y * y, 1, keepdims=True)), 1e-12),
        lambda y: apply("exp", y) / nk.sum(apply("exp", y), 1, keepdims=True),
        lambda y: apply("log", 1 + apply("exp", y)),
        lambda y: apply("log", nk.softmax(nk.layer_norm(y))),
        lambda y: apply("greater", y @ MASK, 0),
        lambda y: (apply("floor", y), y)[1],
    ],
)
def test_norms_softmax_and_products_leave_the_choice_open(follower):
    assert algorithms(nk.compile(lambda x: follower(convolve(x)))) == ["auto"]
