"""`grad` as users call it: nests, training steps, kinks, and whole random functions."""

import pickle
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest

import numba_kernels as nk
from benchmarks.training_models import MODELS, in_nk
from numba_kernels.ops.targets import using
from shapes.target import AVX2
from tests.gradients.checks import check_first
from tests.graph.random_functions import random_function
from tests.support.checks import assert_close, assert_same, noting
from tests.support.data import BFLOAT16, normal
from tests.support.targets import sweeps


@sweeps(25, 500)
def test_random_functions_match_finite_differences(seeds):
    for seed in seeds:
        function, arguments = random_function(seed)

        def loss(*arrays, function=function):
            return sum(np.sum(np.sin(own)) for own in function(*arrays))

        with noting(seed=seed):
            check_first(loss, [own.astype("f8") for own in arguments], np.random.default_rng(seed), 1e-5)


def fit(parameters, x, scale=1):
    return np.mean((x @ parameters["layers"][0] + parameters["bias"]) ** 2) * scale, {"rows": len(x)}


def test_nests_types_and_extras():
    parameters = {"layers": [np.ones(3, "f4"), np.ones((2, 2), "f2"), None], "bias": 0.5}
    (loss, extra), gradients = nk.value_and_grad(fit, has_aux=True)(
        parameters, np.eye(3, dtype="f4"), scale=2
    )
    assert (loss, extra, gradients["layers"][2]) == (4.5, {"rows": 3}, None)
    assert_close(gradients["layers"][0], np.full(3, 2, "f4"), 1e-6)
    assert_same(gradients["layers"][1], np.zeros((2, 2), "f2"))
    assert_close(gradients["bias"], np.array(6.0), 1e-6)
    (_, of_x), _ = pickle.loads(pickle.dumps(nk.grad(fit, (0, 1), True)))(parameters, [[1.0, 0, 0]])
    assert_same(of_x, np.full((1, 3), 3.0))


def test_only_the_chosen_use_of_an_array_counts():
    by_first = nk.grad(lambda a, b: np.sum(a * b))
    assert_same(nk.compile(lambda x: by_first(x, x))(np.arange(3.0)), np.arange(3.0))
    assert nk.grad(nk.grad(nk.grad(lambda x: x**4)))(2.0) == 48


@pytest.mark.parametrize("dtype", ["f2", BFLOAT16])
def test_half_floats_and_blocked_arrays(dtype):
    def loss(x, weight):
        return nk.mean(nk.layer_norm(nk.max_pool2d(nk.conv2d(x, weight, padding=1), 2)) ** 3)

    rng = np.random.default_rng(0)
    x, weight = (normal(rng, shape).astype(dtype) for shape in ((1, 3, 4, 8), (2, 3, 3, 3)))
    of_x, of_weight = nk.grad(loss, (0, 1))(nk.to_blocked(x), weight)
    assert isinstance(of_x, nk.Blocked)
    for found, wanted in zip(
        (of_x, of_weight), nk.grad(loss, (0, 1))(x.astype("f4"), weight.astype("f4")), strict=True
    ):
        assert_close(np.asarray(found), wanted.astype(dtype), 0.1)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (nk.relu, [-1, 0, 1], [0, 0, 1]),
        (nk.relu6, [0, 3, 6], [0, 1, 0]),
        (lambda x: np.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1]),
        (lambda x: np.clip(x, 0, None), [-1, 0, 1], [0, 1, 1]),
        (lambda x: nk.clip(x, 0, 6), [0, 6, 7], [1, 1, 0]),
        (lambda x: nk.leaky_relu(x, 0.25), [0, 1], [0.25, 1]),
        (np.abs, [-1, 0], [-1, 0]),
        (np.max, [1, 2, 2], [0, 0.5, 0.5]),
        (lambda x: nk.max_pool1d(x[None], 2), [1, 1, 0, 2], [1, 0, 0, 1]),
        (np.linalg.norm, [0, 0], [0, 0]),
        (np.std, [3, 3], [0, 0]),
        (np.prod, [0, 2, 3], [6, 0, 0]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 4], [np.nan, 0.25]),
        (lambda x: np.where(x > 0, np.log(x), 0), [-1, 4], [0, 0.25]),
    ],
)
def test_kinks_and_ties_are_pytorchs(function, x, expected):
    assert_same(nk.grad(lambda own: np.sum(function(own)))(np.array(x, "f4")), np.array(expected, "f4"))


def test_a_step_updates_in_place_and_is_traced_once():
    traces, rng = [], np.random.default_rng(0)

    def loss(weights, x):
        traces.append(None)
        hidden = nk.max_pool2d(
            nk.relu(nk.conv2d(nk.relu(nk.conv2d(x, weights[0], padding=1)), weights[1], padding=1)), 2
        )
        return -nk.log_softmax(hidden.reshape(len(x), -1) @ weights[2])[:, 0].mean()

    @nk.compile
    def step(weights, squares, x, rate):
        value, gradients = nk.value_and_grad(loss)(weights, x)
        for weight, square, gradient in zip(weights, squares, gradients, strict=True):
            square += 0.1 * (gradient**2 - square)
            weight -= rate * gradient / (np.sqrt(square) + 1e-8)
        return value

    weights = [normal(rng, shape) / 9 for shape in ((32, 1, 3, 3), (32, 32, 3, 3), (512, 5))]
    squares = list(map(np.zeros_like, weights))
    losses = [
        step(weights, squares, normal(rng, (n, 1, 8, 8)), 1e-3 / n) for n in (64, 64, 64, 29, 64, 5, 64, 2)
    ]
    assert len(traces) == 1 and losses[-2] < losses[0]
    kernels = str(step.profile(weights, squares, normal(rng, (64, 1, 8, 8)), 0.0))
    assert kernels.count("winograd") == 3


def test_cores_change_no_bit():
    weights, x = MODELS["u_net"].arrays()
    results = []
    for cores in (1, 64):
        with using(replace(AVX2, cores=cores)):
            results.append(nk.grad(partial(MODELS["u_net"].loss, in_nk(nk)))(weights, x[..., :32, :48]))
    for one, many in zip(*results, strict=True):
        assert_same(one, many)


def test_empty_arrays():
    def loss(x, weight, table):
        pooled = nk.interpolate(nk.max_pool2d(nk.conv2d(x, weight), 2), 3)
        return pooled.sum() + table[np.zeros(0, int)].sum() + (x[:, 0, 0] @ table).sum()

    arrays = np.ones((0, 2, 4, 4)), np.ones((3, 2, 1, 1)), np.ones((4, 2))
    for gradient, array in zip(nk.grad(loss, (0, 1, 2))(*arrays), arrays, strict=True):
        assert_same(gradient, array * 0)


@pytest.mark.parametrize(
    ("error", "cause", "call"),
    [
        (TypeError, "0-D float", lambda: nk.grad(np.sin)(np.ones(2))),
        (TypeError, "0-D float", lambda: nk.grad(np.argmax)(np.ones(2))),
        (TypeError, "int64", lambda: nk.grad(np.sum)(np.arange(2))),
        (TypeError, "argnums", lambda: nk.grad(np.sum, 1)(np.ones(2))),
        (TypeError, "pair", lambda: nk.grad(np.sum, has_aux=True)(np.ones(2))),
        (
            TypeError,
            "4 axes",
            lambda: nk.grad(lambda x: nk.ndimage.correlate(x, np.eye(4).reshape([2] * 4)).sum())(
                np.ones([2] * 4)
            ),
        ),
        (IndexError, "out of range", lambda: nk.grad(lambda x, i: x[i].sum())(np.ones(2), np.array([2]))),
    ],
)
def test_errors_name_their_cause(error, cause, call):
    with pytest.raises(error, match=cause):
        call()


def test_a_new_array_of_the_batchs_size_is_not_traced_again():
    traces = []

    def loss(w, x):
        traces.append(1)
        return np.sum(np.tanh(np.ones((len(x), 3)) + x @ w))

    gradient, w = nk.grad(loss), normal(rng := np.random.default_rng(0), (2, 3), float)
    for rows in range(9, 20):
        assert_close(
            gradient(w, x := normal(rng, (rows, 2), float)), x.T @ (1 - np.tanh(1 + x @ w) ** 2), 1e-5
        )
    assert len(traces) <= 2


def test_a_nested_function_may_write_into_new_arrays():
    def loss(w):
        squares = np.zeros(3)
        squares[1:] = w[1:] ** 2
        return squares.sum()

    gradient, w = nk.grad(loss), np.arange(3.0)
    for own in (nk.compile(lambda w: gradient(w)), nk.compile(gradient), nk.grad(nk.compile(loss))):
        assert_same(own(w), 2 * w)


def test_an_inner_gradient_may_close_over_an_outer_value():
    assert nk.grad(lambda x: x * nk.grad(lambda y: x * y)(1.0))(3.0) == 6


def test_an_infinite_slope_reaches_only_the_maximum():
    assert_same(nk.grad(lambda x: np.sqrt(x.max()))(np.array([-1.0, 0])), np.array([0, np.inf]))


def test_an_option_cannot_be_traced():
    with pytest.raises(TypeError, match="alpha must be a number"):
        nk.grad(lambda alpha: nk.matmul(np.eye(2) * alpha, np.eye(2), alpha=alpha).sum())(np.array(2.0))


def test_a_method_is_told_that_its_first_argument_is_self():
    class Scaled:
        def loss(self, x):
            return (2 * x).sum()

        by_self, by_x = nk.grad(loss), nk.grad(loss, argnums=1)

    with pytest.raises(TypeError, match=r"instance of Scaled.*self, write nk.grad\(method, argnums=1\)"):
        Scaled().by_self(np.ones(3))
    assert Scaled().by_x(np.ones(3)).tolist() == nk.grad(Scaled().loss)(np.ones(3)).tolist() == [2, 2, 2]


def test_a_gradient_by_a_dataclass_names_the_containers_that_work():
    @dataclass
    class Parameters:
        w: np.ndarray

    gradient = nk.grad(lambda x, parameters: (x * parameters.w).sum(), argnums=1)
    with pytest.raises(TypeError, match=r"argument 1 holds an instance of Parameters.*or a dict\.$"):
        nk.compile(lambda x: gradient(x, Parameters(x)))(np.ones(3))
