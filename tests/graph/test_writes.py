"""Writes under `compile` and `bind` do what they do undecorated, or are refused."""

import copy
import operator

import numpy as np
import pytest

import numba_kernels as nk
from tests.numpy_code.checks import assert_like_numpy
from tests.support.checks import assert_same
from tests.support.memory import cropped, read_only

X = np.arange(12, dtype=np.float32).reshape(3, 4)
SQUARE = np.eye(4, dtype=np.float32)[::-1].copy()


def own_value(x):
    y = nk.relu(x)
    y += X[0]
    y *= y
    y @= SQUARE
    return y


def second_name(x):
    y = same = x * 1
    y -= 3
    return same


def wider_operand(x):
    y = x * 1
    y += np.full(4, 0.1)
    return y


def view_that_outlives_its_base(x):
    inner = (x * 1)[:, 1:3]
    inner += 10
    return inner


def disjoint_pieces(x):
    y = x * 1
    even, odd = y[:2, ::2], y[:2, 1::2]
    even += 1
    odd *= even
    return nk.concatenate([even, odd, y[2:, :2]])


def view_taken_after_the_write(x):
    y = x * 1
    y += y[0]
    return y.T


def scalars_are_not_written_to(x):
    total = first = x[0, 1]
    total += x[1, 1]
    twice = again = nk.sum(x) * 2
    twice += 1
    return nk.stack([total, first, twice, again])


def reshape_that_copies(x):
    flat = nk.reshape(x.T, -1)
    flat += 1
    return flat + nk.reshape(x, -1)


def copy_of_an_argument(x):
    y = copy.copy(x)
    y += 1
    return y * x


def result_of_a_compiled_function(x):
    y = nk.compile(lambda v: v)(x)
    y += 1
    return y * x


def blocked_is_not_written_to(x):
    y = same = nk.to_blocked(x[None, None])
    y += 1
    plain = nk.from_blocked(y)
    plain *= same
    return plain


def stale_view_that_no_result_uses(x):
    y = x * 1
    row = y[0]
    y += 1
    nk.relu(row)
    return y


def through_a_view(x):
    y = x * 1
    inner = y[:, 1:3]
    inner += 10
    return y


def through_the_base(x):
    y = x * 1
    row = y[1]
    y *= 2
    return row + 1


def through_a_loop(x):
    y = x * 1
    for row in y:
        row /= 2
    return y


def through_a_reshape_in_fortran_order(x):
    y = x.T * 1
    flat = nk.reshape(y.T, -1)
    flat -= 1
    return y


def into_a_new_array(x):
    total = np.zeros_like(x)
    total += x
    return total


def into_an_item(x):
    y = x * 1
    y[0] += 1
    return y


def bound(function):
    def call(x):
        step = nk.bind(function, x)
        step(x, out := np.empty(step.out_shape, step.out_dtype))
        return out

    return call


both_ways = pytest.mark.parametrize("decorate", [nk.compile, bound], ids=["compile", "bind"])


@both_ways
@pytest.mark.parametrize(
    "function",
    [
        own_value,
        second_name,
        wider_operand,
        view_that_outlives_its_base,
        disjoint_pieces,
        view_taken_after_the_write,
        scalars_are_not_written_to,
        reshape_that_copies,
        copy_of_an_argument,
        result_of_a_compiled_function,
        blocked_is_not_written_to,
        stale_view_that_no_result_uses,
        through_a_view,
        through_the_base,
        through_a_loop,
        into_a_new_array,
        into_an_item,
        lambda x: operator.ipow(x * 1, 2),
        lambda x: nk.relu(x, out=np.empty_like(x)),
    ],
)
def test_writes_that_a_graph_can_follow(function, decorate):
    assert_same(decorate(function)(X), function(X.copy()))


def swap(x, y):
    x[...], y[:] = y.copy(), x.copy()


@pytest.mark.parametrize(
    "function",
    [
        swap,
        lambda x, y: operator.iadd(x, 1),
        lambda x, y: operator.imul(x.T[1:], 2) + y[0, 0],
        lambda x, y: operator.iadd(x[0, 0, ...], 2),
        lambda x, y: operator.imatmul(x, SQUARE),
        lambda x, y: operator.iadd(x[1:], x[:-1]),
        lambda x, y: operator.isub(x, x[::-1]),
        lambda x, y: (x * 1, np.exp2(y % 4, out=x), np.negative(x, out=y, where=x > 2)),
        lambda x, y: (np.sum(x, 0, out=y[1]), x.fill(3), np.copyto(y, 0, where=y > 9)),
        lambda x, y: operator.setitem(x, (slice(None), y[0] % 2 > 0), 7),
        lambda x, y: operator.iadd(x, 1) if operator.iadd(y, x).sum() > 0 else x,
    ],
)
@pytest.mark.parametrize("view", [np.array, np.asfortranarray, cropped])
def test_the_caller_sees_writes_to_arguments(function, view):
    assert_like_numpy(function, view(X), view(X * 3))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (through_a_reshape_in_fortran_order, TypeError, "memory order"),
        (lambda x: operator.iadd(X.copy(), x), TypeError, "NumPy array"),
        (lambda x: operator.imatmul(x, SQUARE[:, :2]), ValueError, "matmul"),
        (lambda x: operator.iadd(x[0], x), ValueError, "add"),
        (lambda x: operator.iadd(nk.expand(x * 1, x.shape), 1), ValueError, "read-only"),
        (lambda x: operator.itruediv(x.astype(np.int32), 2), TypeError, "divide"),
    ],
)
def test_other_writes_are_refused_by_name(function, error, message):
    with pytest.raises(error, match=message):
        nk.compile(function)(x := X.copy())
    assert_same(x, X)


def test_arguments_that_cannot_be_written_to():
    fast, x = nk.compile(lambda x, y: operator.iadd(x, y)), X.copy()
    fast(x[:, :2], x[:, 2:])
    with pytest.raises(TypeError, match="shares memory"):
        fast(x[1:], x[:-1])
    with pytest.raises(ValueError, match="read-only"):
        fast(read_only(X), X)
    with pytest.raises(TypeError, match="list"):
        fast(X.tolist(), X)
    with pytest.raises(TypeError, match="writes to an argument"):
        nk.bind(fast, x, X)


def test_a_scalar_argument_is_not_written_to_but_a_0d_array_is():
    fast, scalar, array = nk.compile(lambda x: operator.iadd(x, 1)), np.float32(2), np.array(2, np.float32)
    assert (fast(scalar), fast(array), scalar, array) == (3, 3, 2, 3)


def test_a_reshape_that_copies_only_in_c_order():
    fast = nk.compile(reshape_that_copies)
    fast(X)
    with pytest.raises(TypeError, match="memory order"):
        fast(np.asfortranarray(X))


def test_a_profile_leaves_the_arguments_alone():
    for x in (X.copy(), cropped(X)):
        assert len(nk.compile(lambda x: operator.iadd(x, 1)).profile(x)) and (x == X).all()


def pivot(x, k):
    row, largest = x[k], x[x[:, 0].argmax()]
    row -= row.mean()
    x[k + 1, 0] += x[k, k]
    x.conj().real *= 2
    return largest + 0


def test_a_traced_scalar_indexes_as_an_int_does():
    fast = nk.compile(pivot)
    for k in (0, 1, -2):
        assert_like_numpy(pivot, X, np.int64(k), fast=fast)


def stale_diagonal(x):
    y = x * 1
    diagonal = y.diagonal()
    y *= 2
    return diagonal


class Model:
    def __init__(self):
        self.weights, self.rng = np.ones(4), np.random.default_rng(0)

    @nk.compile
    def step(self, x):
        self.weights = self.weights - x

    @nk.compile
    def noisy(self, x):
        return x + self.rng.normal(size=4)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda p: p.update(w=p["w"] - 1), {"w": X}, "list or dict"),
        (lambda p: p.append(p[0]), [X], "list or dict"),
        (lambda x: operator.iadd(np.einsum("ii->i", x), 1), SQUARE.copy(), "einsum"),
        (stale_diagonal, X, "diagonal"),
        (lambda x: setattr(x * 1, "shape", (12,)), X, "shape"),
        (lambda x: setattr(x * 1, "flat", 0), X, "flat"),
        (lambda x: x + np.random.normal(), X, "random"),
    ],
)
def test_changes_that_a_graph_would_lose(function, argument, message):
    with pytest.raises(TypeError, match=message):
        nk.compile(function)(argument)


def test_a_method_cannot_change_its_instance():
    model = Model()
    with pytest.raises(TypeError, match=r"self\.weights"):
        model.step(X[0])
    with pytest.raises(TypeError, match="random"):
        model.noisy(X[0])
    assert_same(model.weights, np.ones(4))
