import numpy as np
import pytest

import numba_kernels as nk
from tests.support import data
from tests.support.checks import assert_same
from tests.support.data import floats, ones

X = np.arange(24, dtype=np.float32).reshape(2, 1, 3, 4)
SCALAR = floats(5)


@pytest.mark.parametrize(
    ("name", "x", "argument", "expected"),
    [
        ("reshape", X, (4, -1), X.reshape(4, 6)),
        ("reshape", X, -1, X.ravel()),
        ("reshape", X[..., ::2], [6, 2], X[..., ::2].reshape(6, 2)),
        ("reshape", X, np.array([6, 4]), X.reshape(6, 4)),
        ("reshape", ones(0, 3), (3, 0, 5), ones(3, 0, 5)),
        ("expand", X, (5, -1, 2, -1, 4), np.broadcast_to(X, (5, 2, 2, 3, 4))),
        ("expand", X, (2, 0, 3, 4), ones(2, 0, 3, 4)),
        ("expand", SCALAR, (), SCALAR),
        ("expand", SCALAR, (2,), floats([5, 5])),
        ("squeeze", X, None, X[:, 0]),
        ("squeeze", X, -3, X[:, 0]),
        ("squeeze", X[:1], (1,), X[:1, 0]),
        ("squeeze", floats([[5]]), None, SCALAR),
        ("squeeze", SCALAR, None, SCALAR),
        ("transpose", X, None, X.T),
        ("transpose", X, (2, -1, 0, 1), X.transpose(2, 3, 0, 1)),
        ("transpose", SCALAR, (), SCALAR),
    ],
)
def test_views(name, x, argument, expected):
    actual = getattr(nk, name)(x, argument)
    assert_same(actual, expected)
    assert actual.size == 0 or np.shares_memory(actual, x)


def test_reshape_copies_when_it_must():
    assert_same(nk.reshape(X.T, (-1,)), X.T.ravel())


@pytest.mark.parametrize("source", range(4))
@pytest.mark.parametrize("result", range(4))
def test_single_elements_reshape_to_each_other(source, result):
    assert_same(nk.reshape(ones(*[1] * source), [1] * result), ones(*[1] * result))


@pytest.mark.parametrize("name", ["stack", "concatenate"])
@pytest.mark.parametrize("axis", [0, 2, -1])
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", data.BFLOAT16], ids=str)
def test_joining(name, axis, dtype):
    arrays = [X, X[::-1].astype(dtype), X + 1]
    expected = getattr(np, name)(arrays, axis)
    assert_same(getattr(nk, name)(arrays, axis), expected)
    out = np.zeros_like(expected)
    assert getattr(nk, name)(arrays, axis, out=out) is out
    assert_same(out, expected)


def test_joining_scalars_and_empty_arrays():
    assert_same(nk.stack([SCALAR] * 3), floats([5, 5, 5]))
    assert_same(nk.concatenate([ones(0, 3), ones(2, 3)]), ones(2, 3))


def test_concatenating_an_array_into_itself():
    x = floats([1, 2, 3, 4])
    assert_same(nk.concatenate([x[2:], x[:2]], out=x), floats([3, 4, 1, 2]))


@pytest.mark.parametrize(
    ("options", "cuts"),
    [(dict(count=2), [2]), (dict(count=1), []), (dict(sizes=[1, -1, 1]), [1, 3]), (dict(sizes=(0, 4)), [0])],
)
def test_split_gives_a_list_of_views(options, cuts):
    pieces = nk.split(X, axis=-1, **options)
    assert type(pieces) is list
    for piece, expected in zip(pieces, np.split(X, cuts, axis=-1), strict=True):
        assert_same(piece, expected)
        assert piece.size == 0 or np.shares_memory(piece, X)


@pytest.mark.parametrize("x", [X, SCALAR, ones(0, 3), [[1, 2]], 1.0])
def test_shape(x):
    assert_same(nk.shape(x), np.array(np.shape(x), np.int64))


@pytest.mark.parametrize("dtype", [*data.FLOATS, *data.HALVES], ids=str)
def test_gaussian_is_seeded_and_scaled(dtype):
    first, again, other = (nk.gaussian((400, 500), mean=3.0, std=2.0, seed=s, dtype=dtype) for s in (0, 0, 1))
    assert (first.shape, first.dtype) == ((400, 500), dtype)
    assert_same(first, again)
    assert (first != other).any()
    np.testing.assert_allclose([first.astype("f8").mean(), first.astype("f8").std()], [3, 2], atol=0.03)


@pytest.mark.parametrize("shape", [[], [0, 3]])
def test_gaussian_of_zero_d_and_empty_shapes(shape):
    assert_same(nk.gaussian(shape, mean=1.0, std=0.0), ones(*shape))
