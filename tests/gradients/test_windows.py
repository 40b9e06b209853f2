"""Gradients of seeded convolutions, poolings and resizings."""

from functools import partial

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.dispatch import OPERATORS
from numba_kernels.ops.targets import using
from shapes.layout.reorder import LAYOUTS
from tests.gradients.checks import check
from tests.ops.convolution.test_any_axes import draw, every_rank, ints
from tests.ops.pooling import test_interpolate
from tests.support import checks, data, windows
from tests.support.checks import assert_close, noting
from tests.support.data import integers, pick
from tests.support.memory import any_view
from tests.support.targets import every_target, sweeps


def in_any_layout(rng, x):
    first, last = LAYOUTS[x.ndim - 2]
    x, layout = (np.moveaxis(x, 1, -1), last) if rng.random() < 0.3 else (x, first)
    return x[0] if rng.random() < 0.2 else x, layout


@every_rank
@sweeps(5, 120)
@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_convolutions(name, axes, seeds):
    for seed in seeds:
        rng = np.random.default_rng([seed, axes])
        x, weight, window = draw(rng, axes, name != "conv")
        x, layout = in_any_layout(rng, rng.normal(size=x.shape))
        bias = rng.normal(size=len(weight) if name == "conv" else weight.shape[1] * window["groups"])
        function = partial(getattr(nk, f"{name}{axes}d"), layout=layout, **window)
        with noting(seed=seed, x=x.shape, weight=weight.shape, layout=layout, **window):
            check(function, x, rng.normal(size=weight.shape), bias, second=seed % 3 == 0)


@every_rank
@sweeps(4, 100)
@pytest.mark.parametrize("name", ["max", "avg"])
def test_poolings(name, axes, seeds):
    for seed in seeds:
        rng = np.random.default_rng([seed, axes])
        kernel = ints(rng, 1, 4, axes)
        window = dict(
            stride=ints(rng, 1, 4, axes),
            padding=[ints(rng, 0, own // 2 + 1, 2) for own in kernel],
            ceil_mode=seed % 2,
        )
        window |= (
            {"dilation": ints(rng, 1, 3, axes)} if name == "max" else {"count_include_pad": seed % 4 < 2}
        )
        x, layout = in_any_layout(rng, rng.normal(size=(2, pick(rng, (3, 20)), *ints(rng, 5, 9, axes))))
        with noting(seed=seed, x=x.shape, kernel=kernel, layout=layout, **window):
            check(partial(getattr(nk, f"{name}_pool{axes}d"), kernel_size=kernel, layout=layout, **window), x)


@sweeps(14, 200)
def test_resizings(seeds):
    for seed in seeds:
        rng, x, options = test_interpolate.draw(seed)
        x, layout = in_any_layout(rng, x)
        with noting(seed=seed, x=x.shape, layout=layout, **options):
            check(partial(nk.interpolate, layout=layout, **options), x)


def check_weight_kernel(rng, x, shape, window, tolerance):
    groups, met = (
        window["groups"],
        dict(windows.taps(x, shape[2:], *map(window.get, ("stride", "dilation", "padding")))),
    )
    grad, expected = integers(rng, (len(x), shape[0], *next(iter(met.values())).shape[2:])), np.zeros(shape)
    for tap, inputs in met.items():
        by_group = (own.reshape(len(x), groups, own.shape[1] // groups, -1) for own in (grad, inputs))
        expected[..., *tap] = np.einsum("ngfp,ngcp->gfc", *by_group).reshape(shape[:2])
    given = tuple(
        checks.guarded_blocked(own) if rng.random() < 0.5 else any_view(rng, own) for own in (x, grad)
    )
    operator, options = OPERATORS["conv_weight_grad"], dict(window, kernel=shape[2:], algorithm="auto")
    assert_close(operator(given, None, options), expected.astype("f4"), tolerance)
    return operator.plan(given, None, options).kernel


@every_target
@sweeps(18, 200)
def test_the_weights_kernel_is_exact(target, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x, weight, window = draw(rng, seed % 3 + 1)
        del window["padding_mode"]
        with using(target), noting(seed=seed, x=x.shape, weight=weight.shape, **window):
            check_weight_kernel(rng, x, weight.shape, window, 0 if weight.shape[2:] != (3, 3) else 5e-5)


@every_target
@sweeps(6, 60)
@np.errstate(invalid="ignore")
def test_the_weights_kernel_by_winograd(target, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x = integers(rng, (3, pick(rng, (16, 21, 110)), *ints(rng, 13, (30, 150 if seed == 1 else 30), 2)))
        x = data.sprinkle(rng, x) if seed % 3 == 2 else x
        window = dict(stride=(1, 1), dilation=(1, 1), padding=(ints(rng, 0, 3, 2), (1, 1)), groups=1)
        with using(target), noting(seed=seed, x=x.shape, **window):
            kernel = check_weight_kernel(rng, x, (pick(rng, (16, 40, 70)), x.shape[1], 3, 3), window, 5e-5)
            assert kernel == "conv.weight_grad_winograd"
