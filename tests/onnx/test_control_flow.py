"""Branches, loops, sizes that come from data, and the steps that NumPy serves."""

import pickle

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose

import numba_kernels as nk
from tests.onnx.models import load, node, ops, pattern
from tests.support.checks import assert_same


def parsed(text):
    return nk.load_onnx(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'))


BRANCH = """
model (float[n] x) => (float[m] y) <float zero = {0}> {
    total = ReduceSum<keepdims = 0>(x)
    is_positive = Greater(total, zero)
    y = If(is_positive) <
        then_branch = a () => (float[m] twice) { twice = Concat<axis = 0>(x, x) },
        else_branch = b () => (float[m] moved) <float step = {3}> { moved = Add(x, step) }
    >
}"""
DOUBLING = """
model (int64 trips, float[n] x, float limit) => (float[n] y, float[k] peaks) <bool always = {1}> {
    y, peaks = Loop(trips, always, x) <
        body = turn (int64 i, bool _, float[n] old) => (bool more, float[n] new, float peak) {
        new = Add(old, old)
        peak = ReduceMax<keepdims = 0>(new)
        more = Less(peak, limit)
    }>
}"""
RUNNING_SUMS = """
model (float[3] first, float[3, n] x) => (float[3] last, float[n, 3] sums) {
    last, sums = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        body = turn (float[3] old, float[3] column) => (float[3] new, float[3] shown) {
            new = Add(old, column)
            shown = Identity(new)
        }>
}"""


def test_a_branch_follows_each_calls_data():
    model = parsed(BRANCH)
    for own in (model, pickle.loads(pickle.dumps(model))):
        for size, sign in ((3, 1), (3, -1), (8, -1), (5, 1), (0, 1)):
            x = np.full(size, sign, np.float32)
            assert_same(own(x), np.tile(x, 2) if x.sum() > 0 else x + 3)


@pytest.mark.parametrize(("trips", "limit", "turns"), [(0, 9, 0), (2, 1e9, 2), (50, 100, 6), (30, 1e30, 30)])
def test_a_loop_ends_by_its_count_or_its_condition(trips, limit, turns):
    x = np.float32([1, 2, -3])
    y, peaks = parsed(DOUBLING)(trips, x, limit)
    assert_same(y, x * 2**turns)
    assert_same(peaks, np.float32(2 ** np.arange(2.0, turns + 2)))


def test_a_scan_of_any_length():
    model, first = parsed(RUNNING_SUMS), pattern(3)
    for length in (4, 0, 1, 25):
        last, sums = model(first, x := pattern(3, length))
        assert_same(last, first + x.sum(1))
        assert_same(sums, first + x.T[::-1].cumsum(0))


def test_a_recurrent_layer_is_one_node_for_any_length():
    model = load(
        [node("LSTM", "x,w,r", hidden_size=4)], ("steps", 1, 3), w=pattern(1, 16, 3), r=pattern(1, 16, 4)
    )
    assert ops(model, pattern(500, 1, 3)) == ops(model, pattern(7, 1, 3))
    assert ops(model, pattern(500, 1, 3)).count("recurrent") == 1


@pytest.mark.parametrize(
    ("op_type", "attributes", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 2.0, "scale": 3.0}, 2, 3),
        ("RandomUniformLike", {"low": -1.0, "high": 5.0}, 2, 3**0.5),
        ("Bernoulli", {}, 0.2, 0.4),
    ],
)
def test_random_numbers_are_new_in_each_call_and_follow_their_seed(op_type, attributes, mean, deviation):
    model, twin = (load([node(op_type, "x", seed=4.0, **attributes)], ("n",)) for _ in range(2))
    x = np.full(100_000, 0.2, np.float32)
    first, second = model(x), model(x)
    assert_allclose([first.mean(), first.std()], [mean, deviation], rtol=0.03)
    assert (first != second).any()
    assert_same(twin(x), first)
    assert "NumPy's Generator" in repr(model.profile(x))


def test_multinomial_draws_by_its_logits():
    chances = np.float32([[0.1, 0.6, 0.3]])
    drawn = load([node("Multinomial", "x", sample_size=20_000, seed=1.0)], (1, 3))(np.log(chances))
    assert_allclose(np.bincount(drawn[0]) / drawn.size, chances[0], atol=0.02)


def test_profile_names_numpys_fft():
    assert "NumPy's FFT" in repr(load([node("DFT", "x")], (1, 8, 1)).profile(pattern(1, 8, 1)))
