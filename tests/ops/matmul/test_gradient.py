import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.targets import using
from tests.ops.matmul.problems import KINDS, draw_operands
from tests.support import data, reference
from tests.support.checks import assert_same, noting
from tests.support.data import floats, integers, normal, ones
from tests.support.memory import any_view
from tests.support.targets import every_target, sweeps


def check(seed, kind, dtype):
    rng = np.random.default_rng(seed)
    a, b, options = draw_operands(rng, kind, dtype)
    options["alpha"] = data.pick(rng, (1.0, -0.5))
    grad = integers(rng, reference.matmul(a, b, **options).shape, dtype)
    with noting(seed=seed, kind=kind, a=a.shape, b=b.shape, **options):
        gradients = nk.matmul_grad(*(any_view(rng, x) for x in (a, b, grad)), **options)
        for actual, expected in zip(gradients, reference.matmul_grad(a, b, grad, **options), strict=True):
            assert_same(actual, expected.astype(dtype))


@every_target
@sweeps(8, 50)
def test_float32_is_exact(target, seeds):
    with using(target):
        for kind in KINDS:
            for seed in seeds:
                check(seed, kind, np.float32)


@pytest.mark.parametrize("dtype", [np.dtype("f8"), *data.HALVES], ids=str)
def test_other_floats_are_rounded_once_after_the_batch_sum(dtype):
    for kind in KINDS:
        for seed in range(8):
            check(seed, kind, dtype)


@pytest.mark.parametrize("case", data.SHAPE_CASES["matmul"], ids=str)
def test_listed_shapes_against_finite_differences(case):
    rng = np.random.default_rng(0)
    a, b, grad = (normal(rng, case[key], "f8") for key in ("a", "b", "out"))
    options = dict(transpose_a=case["transpose_a"], transpose_b=case["transpose_b"], alpha=0.3)
    grad_a, grad_b = nk.matmul_grad(a, b, grad, **options)
    assert (grad_a.shape, grad_b.shape) == (a.shape, b.shape)

    def loss(a, b):
        return (nk.matmul(a, b, **options) * grad).sum()

    for _ in range(3):
        # The loss is linear in each operand, so a whole step is as good as a small one.
        step_a, step_b = normal(rng, a.shape, "f8"), normal(rng, b.shape, "f8")
        assert loss(a + step_a, b) - loss(a, b) == pytest.approx((grad_a * step_a).sum(), abs=1e-9)
        assert loss(a, b + step_b) - loss(a, b) == pytest.approx((grad_b * step_b).sum(), abs=1e-9)


def test_across_ranks():
    grad_a, grad_b = nk.matmul_grad(ones(2, 3, 4, 5), ones(3, 6, 5), ones(2, 3, 4, 6), transpose_b=True)
    assert_same(grad_a, 6 * ones(2, 3, 4, 5))
    assert_same(grad_b, 8 * ones(3, 6, 5))


def test_of_vectors():
    grad_a, grad_b = nk.matmul_grad(floats([1, 2, 3]), floats([4, 5, 6]), floats(2))
    assert_same(grad_a, floats([8, 10, 12]))
    assert_same(grad_b, floats([2, 4, 6]))
