import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.targets import using
from tests.support import checks, data, reference
from tests.support.checks import assert_same, noting
from tests.support.data import floats, integers, ones, pick
from tests.support.targets import every_target, sweeps

both_pools = pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])


def draw_problem(rng, name):
    kernel = pick(rng, (2, 3, 3, 7, tuple(rng.integers(1, 6, 2).tolist())))
    padding = tuple(int(rng.integers(taps // 2 + 1)) for taps in reference.pair(kernel))
    options = dict(stride=pick(rng, (None, 1, 2, 3, (1, 2))), padding=padding, ceil_mode=rng.random() < 0.5)
    if name == "max_pool2d":
        options["dilation"] = pick(rng, (1, 1, 2, (1, 3)))
    else:
        options["count_include_pad"] = rng.random() < 0.5
    span = reference.spans(kernel, options.get("dilation", 1))
    sizes = [
        max(1, reach - 2 * pad + int(rng.integers(20))) for reach, pad in zip(span, padding, strict=True)
    ]
    return (pick(rng, (1, 2)), pick(rng, (1, 3, 16, 17, 40)), *sizes), kernel, options


def check(seed, name, dtype):
    rng = np.random.default_rng(seed)
    shape, kernel, options = draw_problem(rng, name)
    x, form = integers(rng, shape, dtype, 100), pick(rng, checks.IMAGE_FORMS)
    x = data.sprinkle(rng, x) if seed % 3 == 0 else x
    expected = reference.rounded(getattr(reference, name)(x, kernel, **options), dtype)
    # An average may multiply by a rounded reciprocal, which costs up to a unit in the last place.
    rtol = {"float32": 2**-22, "float64": 2**-51, "float16": 2**-10, "bfloat16": 2**-7}[x.dtype.name]
    with noting(seed=seed, shape=shape, kernel=kernel, form=form, **options):
        layout = checks.layout_of(form)
        actual = checks.run_in_form(
            rng, form, expected, getattr(nk, name), x, kernel, layout=layout, **options
        )
        checks.assert_each_close(actual, checks.in_form(expected, form), rtol=rtol * (name == "avg_pool2d"))


@both_pools
@every_target
@sweeps(60, 400)
def test_float32(name, target, seeds):
    with using(target):
        for seed in seeds:
            check(seed, name, np.float32)


@both_pools
@pytest.mark.parametrize("dtype", [np.dtype("f8"), *data.HALVES], ids=str)
def test_other_floats(name, dtype):
    for seed in range(40):
        check(seed, name, dtype)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "i8"])
def test_max_of_integers_is_exact(dtype):
    x = data.full_range(np.random.default_rng(0), (2, 3, 6, 8), dtype)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.iinfo(dtype).min)
    assert_same(nk.max_pool2d(x, 2, padding=1), padded.reshape(2, 3, 4, 2, 5, 2).max(axis=(3, 5)))


def test_average_of_integers_is_float32():
    assert_same(nk.avg_pool2d(np.array([[[255, 255], [255, 254]]], np.uint8), 2), floats([[[254.75]]]))


@pytest.mark.parametrize("dtype", data.HALVES, ids=str)
def test_half_floats_are_summed_in_float32(dtype):
    assert_same(nk.avg_pool2d(np.ones((1, 64, 64), dtype), 64), np.ones((1, 1, 1), dtype))


@both_pools
@pytest.mark.parametrize(("size", "kernel", "padding", "outputs"), [(5, 2, 1, 3), (4, 1, 0, 2)])
def test_ceil_mode_starts_no_window_beyond_the_image(name, size, kernel, padding, outputs):
    actual = getattr(nk, name)(ones(1, size, size), kernel, stride=2, padding=padding, ceil_mode=True)
    assert actual.shape == (1, outputs, outputs)


def test_overhang_is_not_padding():
    actual = nk.avg_pool2d(floats([[[1, 2, 3, 4, 5]]]), (1, 2), ceil_mode=True, count_include_pad=True)
    assert_same(actual, floats([[[1.5, 3.5, 5]]]))


@pytest.mark.parametrize("value", [-np.inf, -3])
def test_max_starts_below_everything(value):
    assert_same(nk.max_pool2d(value * ones(1, 3, 4, 4), 3, stride=1, padding=1), value * ones(1, 3, 4, 4))


@pytest.mark.parametrize("position", range(4))
def test_max_keeps_nan_from_any_tap(position):
    x = ones(1, 2, 2)
    x.flat[position] = np.nan
    assert_same(nk.max_pool2d(x, 2), floats([[[np.nan]]]))


@both_pools
def test_empty_batch(name):
    assert_same(getattr(nk, name)(ones(0, 3, 4, 4), 2), ones(0, 3, 2, 2))
