"""Each primitive against NumPy, alone and in expressions. One that NumPy lacks needs a line in REFERENCES."""

import math
from functools import reduce
from operator import add

import numpy as np
import pytest

from numba_kernels.runtime.compiler import compile_listeners
from shapes.elementwise.expression import Source, X, Y, call
from shapes.elementwise.primitives import PRIMITIVES
from shapes.elementwise.rules import plan_map, plan_primitive
from shapes.operands import MOST_OPERANDS
from tests.support import reference
from tests.support.checks import assert_same, noting
from tests.support.unlisted import planned

REFERENCES = {
    **{name: getattr(np, name) for name in PRIMITIVES if hasattr(np, name)},
    **{
        name: lambda x, name=name: reference.activate(x, name)
        for name in ("sigmoid", "tanh", "gelu", "gelu_tanh", "silu", "mish", "hard_sigmoid", "hard_swish")
    },
    "quotient": np.divide,
    "remainder": np.fmod,
    "modulo": np.mod,
    "not": np.logical_not,
    "is_nan": np.isnan,
    "clip": np.clip,
    "clamp": np.clip,
    "leaky": lambda x, slope: np.where(x > 0, x, x * slope),
    "fit_bfloat16": lambda x: x,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "ndtr": np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2),
    "identity": np.positive,
    "ldexp": lambda x, whole: x * 2**whole,
    "mantissa": lambda x: np.frexp(x)[0],
    "exponent": lambda x: np.frexp(x)[1],
}


@pytest.mark.parametrize("name", [name for name, own in PRIMITIVES.items() if own.result != "integer"])
def test_values_zero_d_and_empty_arrays(name):
    rng, arity = np.random.default_rng(0), PRIMITIVES[name].arity
    for shape in (100,), (), (0, 3):
        operands = [np.array(rng.integers(-12, 13, shape) / 4, np.float32) for _ in range(arity)]
        operands[-1] = np.asarray(np.rint(operands[-1])) if name == "ldexp" else operands[-1]
        actual = planned(plan_primitive, *operands, primitive=name)
        assert (actual.shape, actual.dtype) == (
            shape,
            bool if PRIMITIVES[name].result == "bool" else np.float32,
        )
        if actual.size:
            with np.errstate(all="ignore"):
                expected = REFERENCES[name](*(operand.astype(np.float64) for operand in operands))
            np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=2e-6, atol=1e-6)


def laid_out(rng, shape):
    """Small integers that broadcast to the shape, in any order in memory."""
    own = [size if rng.random() < 0.7 else 1 for size in shape]
    order, gap = rng.permutation(len(shape)), rng.choice((1, 1, 2))
    array = rng.integers(-4, 5, [own[axis] * gap for axis in order]).astype(np.float64)
    return array[(slice(None, None, gap),) * len(shape)].transpose(np.argsort(order))


@pytest.mark.parametrize("count", [5, MOST_OPERANDS - 1])
def test_many_operands_of_any_strides(count):
    expression = reduce(add, (Source(i) * (i + 1) for i in range(count)))
    for seed, shape in enumerate([(3, 40, 70), (900, 5, 3), (2, 5000)]):
        rng = np.random.default_rng(seed)
        operands = [laid_out(rng, shape) for _ in range(count)]
        with noting(shape=shape):
            actual = planned(plan_map, *operands, expression=expression, dtype="float64")
            assert_same(actual, np.ascontiguousarray(sum(x * (i + 1) for i, x in enumerate(operands))))


def test_one_operand_too_many_is_refused():
    with pytest.raises(ValueError, match="past a kernel's limit"):
        planned(plan_map, *[np.ones(3)] * MOST_OPERANDS, expression=X, dtype="float64")


def test_new_scalars_compile_nothing_and_another_expression_is_other_code():
    x, y = np.float32([1, -2, 3]), np.float32([4, 5, 6])

    def run(expression):
        return planned(plan_map, x, y, expression=expression, dtype="float32")

    assert_same(run(call("abs", X * 2) - Y), abs(x * 2) - y)
    compile_listeners.append((compiled := []).append)
    try:
        assert_same(run(call("abs", X * 7.5) - Y), abs(x * 7.5) - y)
    finally:
        compile_listeners.pop()
    assert not compiled
    assert_same(run(call("abs", X * 2 - Y)), abs(x * 2 - y))
