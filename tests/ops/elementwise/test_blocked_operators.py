import operator

import numpy as np
import pytest

import numba_kernels as nk
from tests.support.checks import assert_same

X = np.arange(1, 25, dtype=np.float32).reshape(1, 3, 2, 4)


@pytest.mark.parametrize("operate", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize("other", [2, 0.5, "blocked"], ids=type)
def test_arithmetic_stays_blocked_on_either_side(operate, other):
    plain, other = (X + 2, nk.to_blocked(X + 2)) if isinstance(other, str) else (other, other)
    blocked = nk.to_blocked(X)
    pairs = (operate(blocked, other), operate(X, plain)), (operate(other, blocked), operate(plain, X))
    for actual, expected in pairs:
        assert isinstance(actual, nk.Blocked)
        assert_same(np.asarray(actual), expected)


@pytest.mark.parametrize(
    "use",
    [
        np.sqrt,
        np.sum,
        lambda b: np.add(b, b),
        lambda b: X[0, :, :1, :1] - b,
        lambda b: b / (X + 1),
        lambda b: b * np.float32(3),
        lambda b: np.maximum(X[0], b),
        lambda b: X == b,  # noqa: SIM300  The array's operator is the one under test.
        lambda b: X[0, 0].T @ b,
        lambda b: X.astype(np.complex64) * b,
        lambda b: b * X.astype(np.complex64),
    ],
)
def test_numpy_still_reads_it_as_a_plain_array(use):
    actual, expected = use(nk.to_blocked(X)), use(X)
    assert type(actual) is type(expected) and np.array_equal(actual, expected)


def test_an_array_is_updated_in_place_and_a_blocked_is_not():
    total, blocked = X.copy(), nk.to_blocked(X)
    assert operator.iadd(total, blocked) is total
    assert_same(total, 2 * X)
    assert_same(np.asarray(operator.imul(blocked, 3)), 3 * X)
    assert_same(np.asarray(blocked), X)
    with pytest.raises(TypeError):
        np.add(X, X, out=blocked)
