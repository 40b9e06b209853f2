"""In-place operators under `compile` and `bind` give what the undecorated function gives, or a TypeError."""

import copy
import operator

import numpy as np
import pytest

import numba_kernels as nk
from tests.support.checks import assert_same, noting
from tests.support.data import pick

X = np.arange(12, dtype=np.float32).reshape(3, 4)
SQUARE = np.eye(4, dtype=np.float32)[::-1].copy()
IN_PLACE = {"+=": operator.iadd, "-=": operator.isub, "*=": operator.imul, "/=": operator.itruediv}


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


def into_a_closed_over_array(x):
    total = np.zeros_like(X)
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
    ],
)
def test_writes_that_a_graph_can_follow(function, decorate):
    assert_same(decorate(function)(X), function(X.copy()))


@both_ways
@pytest.mark.parametrize(
    ("function", "symbol"),
    [
        (through_a_view, "+="),
        (through_the_base, "*="),
        (through_a_loop, "/="),
        (through_a_reshape_in_fortran_order, "-="),
        (into_a_closed_over_array, "+="),
        (into_an_item, "+="),
        (lambda x: operator.iadd(x, 1), "+="),
        (lambda x: operator.imul(x.T[1:], 2), "*="),
        (lambda x: operator.iadd(x[0, 0, ...], 2), "+="),
        (lambda x: operator.imatmul(x, SQUARE), "@="),
        (lambda x: operator.imatmul(x * 1, SQUARE[:, :2]), "@="),
        (lambda x: operator.imatmul(X.copy(), x.T @ x), "@="),
        (lambda x: operator.iadd(x[0] * 1, x), "+="),
        (lambda x: operator.iadd(nk.expand(x * 1, x.shape), 1), "+="),
        (lambda x: operator.iadd(nk.sum(x, 0, np.int32), 0.5), "+="),
        (lambda x: operator.itruediv(nk.sum(x, 0, np.int32), 2), "/="),
        (lambda x: operator.ipow(x * 1, 2), "**="),
    ],
)
def test_other_writes_are_refused_by_name(function, symbol, decorate):
    with pytest.raises(TypeError) as caught:
        decorate(function)(X)
    assert symbol in str(caught.value)


def test_a_scalar_argument_is_not_written_to_but_a_0d_array_would_be():
    fast = nk.compile(lambda x: operator.iadd(x, 1))
    assert_same(fast(np.float32(2)), np.float32(3))
    with pytest.raises(TypeError, match="argument"):
        fast(np.array(2, np.float32))


def test_a_reshape_that_copies_only_in_c_order():
    fast = nk.compile(reshape_that_copies)
    fast(X)
    with pytest.raises(TypeError, match="argument"):
        fast(np.asfortranarray(X))


def _some_index(rng, shape):
    choices = [0, -1, slice(None), slice(1, None), slice(1), slice(None, None, 2), slice(None, None, -1)]
    return tuple(pick(rng, choices if size > 1 else choices[:3]) for size in shape[: rng.integers(3)])


def random_program(seed):
    def function(*arguments):
        rng, names = np.random.default_rng(seed), list(arguments)
        for _ in range(7):
            at = 0 if rng.random() < 0.03 else max(len(names) - rng.geometric(0.5), int(len(names) > 1))
            a = names[at]
            b = pick(rng, [2, 2, np.array(2.0), *(v for v in names if v.shape in (a.shape, a.shape[1:]))])
            makers = [
                lambda a: a,
                lambda a: a * 1,
                nk.relu,
                lambda a: a.T,
                lambda a: a[_some_index(rng, a.shape)],
                lambda a: nk.reshape(a, -1),
                lambda a: nk.expand(a, (2, *a.shape[-2:])) if a.ndim < 3 else a,
            ]
            if len(names) == len(arguments):
                names.append(pick(rng, makers[1:3] * 3 + makers[3:6])(a))
            elif rng.random() < 0.35:
                names[at] = IN_PLACE[pick(rng, ("+=", "-=", "*="))](a, b)
            else:
                names.append(pick(rng, makers)(a))
        return tuple(names[i] for i in rng.integers(len(names), size=2))

    return function


def test_random_programs_match_the_undecorated_function_or_are_refused():
    matched = refused = 0
    for seed in range(600):
        function, x = random_program(seed), (X % 3 + 1).copy(order="F" if seed % 3 == 0 else "C")
        with noting(seed=seed):
            try:
                actual = nk.compile(function)(x)
            except TypeError as error:
                assert "=`" in str(error)
                refused += 1
                continue
            for ours, theirs in zip(actual, function(x), strict=True):
                assert_same(ours, theirs)
            assert_same(x, X % 3 + 1)
            matched += 1
    assert matched > 200 and refused > 200
