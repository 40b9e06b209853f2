"""Seeded filters of every kind, against float64 NumPy and against SciPy."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import numba_kernels as nk
from numba_kernels import ndimage
from numba_kernels.ops.targets import using
from shapes.target import AVX2, AVX512, SSE2
from tests.support.checks import assert_close, assert_same, noting
from tests.support.data import pick
from tests.support.memory import any_view, blank
from tests.support.targets import CRAMPED, sweeps

PADDINGS = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "constant": "constant",
}
TARGETS = {
    "avx512": AVX512,
    "avx2": AVX2,
    "cramped": CRAMPED,
    "64-cores": replace(CRAMPED, cores=64),
    "sse2": SSE2,
}
some_targets = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def windows(x, kernel, origin, mode, cval, axes):
    padding = [(0, 0)] * x.ndim
    for axis, taps, shift in zip(axes, kernel, origin, strict=True):
        padding[axis] = taps // 2 + shift, (taps - 1) // 2 - shift
    filler = {"constant_values": cval} if mode == "constant" else {}
    return sliding_window_view(np.pad(x.astype("f8"), padding, PADDINGS[mode], **filler), kernel, axes)


def draw(rng, longest):
    rank = pick(rng, (1, 2, 2, 2, 3, 3, 4))
    shape = [int(rng.integers(1, (3000, 150, 30, 10)[rank - 1])) for _ in range(rank)] + [3] * (
        rng.random() < 0.3
    )
    axes = tuple(sorted(rng.choice(len(shape), rng.integers(1, rank + 1), replace=False).tolist()))
    kernel = tuple(int(rng.integers(1, pick(rng, (6, longest[len(axes) - 1])))) for _ in axes)
    origin = tuple(pick(rng, (0, int(rng.integers(-(taps // 2), (taps + 1) // 2)))) for taps in kernel)
    options = dict(origin=origin, mode=pick(rng, list(PADDINGS)), cval=pick(rng, (0, 5)), axes=axes)
    x = rng.integers(-9, 10, shape).astype("f4")
    if rng.random() < 0.3:
        x.flat[rng.integers(x.size, size=2)] = np.nan, np.inf
    return x, kernel, options


def check(rng, function, x, argument, expected, tolerance, **options):
    with noting(function=function.__name__, x=x.shape, argument=np.shape(argument) or argument, **options):
        out = any_view(rng, blank(x)) if rng.random() < 0.6 else None
        result = function(any_view(rng, x), **argument, output=out, **options)
        assert out is None or result is out
        assert_close(result, expected.astype("f4"), tolerance)


@some_targets
@sweeps(40, 600)
@np.errstate(invalid="ignore")
def test_kernels_and_footprints(target, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x, shape, options = draw(rng, (300, 30, 8, 5))
        lines = [rng.integers(-2, 3, taps) for taps in shape]
        kernel = pick(rng, (rng.integers(-3, 4, shape), reduce(np.multiply.outer, lines), np.full(shape, 3)))
        met = windows(x, shape, **options)[..., kernel != 0]
        with using(target), noting(seed=seed, kernel=shape):
            check(
                rng,
                ndimage.correlate,
                x,
                {"weights": kernel},
                (met * kernel[kernel != 0]).sum(-1),
                0,
                **options,
            )
            if kernel.any():
                check(rng, ndimage.maximum_filter, x, {"footprint": kernel}, met.max(-1), 0, **options)


@some_targets
@sweeps(40, 600)
@np.errstate(invalid="ignore")
def test_boxes(target, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x, size, options = draw(rng, (1500, 90, 30, 14))
        for function, combine in ((ndimage.uniform_filter, np.mean), (ndimage.maximum_filter, np.max)):
            expected = x
            for axis, taps, shift in zip(options["axes"], size, options["origin"], strict=True):
                expected = combine(
                    windows(expected, [taps], [shift], options["mode"], options["cval"], [axis]), -1
                )
            with using(target), noting(seed=seed, size=size):
                check(rng, function, x, {"size": size}, expected, 1e-5 * (combine is np.mean), **options)


def any_call(rng, rank):
    axes = tuple(rng.permutation(rank)[: rng.integers(1, rank + 1)].tolist())
    modes = {"mode": [pick(rng, list(PADDINGS)) for _ in axes], "axes": axes}
    sigma, axis, mode = rng.uniform(0.4, 2.5, len(axes)).tolist(), axes[0], modes["mode"][0]
    return pick(
        rng,
        [
            ("gaussian_filter", dict(modes, sigma=sigma, order=rng.integers(4, size=len(axes)).tolist())),
            ("gaussian_laplace", dict(modes, sigma=sigma, truncate=3)),
            ("gaussian_gradient_magnitude", dict(modes, sigma=sigma[0])),
            ("laplace", modes),
            ("uniform_filter", dict(modes, size=rng.integers(1, 12, len(axes)))),
            ("minimum_filter", dict(modes, size=rng.integers(1, 12, len(axes)))),
            ("sobel", dict(axis=axis, mode=mode)),
            ("prewitt", dict(axis=axis, mode=mode)),
            ("convolve1d", dict(weights=rng.integers(-4, 5, 4), axis=axis, mode=mode, origin=-2)),
            (
                "convolve",
                dict(
                    weights=rng.integers(-4, 5, rng.integers(2, 5, len(axes))),
                    axes=axes,
                    mode=mode,
                    origin=-1,
                ),
            ),
        ],
    )


@pytest.mark.parametrize(
    "dtype",
    [
        "f8",
        "u1",
        *(
            pytest.param(own, marks=pytest.mark.slow)
            for own in ("f4", "i1", "u2", "i2", "i4", "u4", "i8", "?")
        ),
    ],
)
@sweeps(150, 600)
@np.errstate(invalid="ignore")
def test_like_scipy(dtype, seeds):
    theirs = pytest.importorskip("scipy.ndimage")
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x = (rng.random(rng.integers(5, 30, rng.integers(1, 4))) * 100).astype(dtype)
        name, options = any_call(rng, x.ndim)
        options["cval"] = pick(rng, (0, 1))
        if "gaussian" in name and x.dtype.kind != "f":
            # A cast of a derivative may wrap around, so that no two roundings agree.
            options["output"] = "f8"
        with noting(seed=seed, name=name, x=x.shape, **options):
            expected = getattr(theirs, name)(x, **options)
            tolerance = {"f8": 1e-13, "f4": 3e-5}.get(expected.dtype.str[1:], 0)
            # A flat image's derivative is zero only to within the rounding of the image's values.
            assert_close(getattr(ndimage, name)(x, **options), expected, tolerance, at_least=1)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4"])
def test_a_blur_of_integers_is_within_one_for_each_pass_and_keeps_flat_images(dtype):
    top = np.iinfo(dtype).max
    x = np.random.default_rng(0).integers(0, top, (60, 70), dtype)
    exact = ndimage.gaussian_filter(x, 2, output="f8")
    assert (
        -1
        < (exact - ndimage.gaussian_filter(x, 2)).min()
        <= (exact - ndimage.gaussian_filter(x, 2)).max()
        < 2
    )
    for level in (1, 100, top):
        assert (ndimage.gaussian_filter(np.full((40, 40), level, dtype), 3.3) == level).all()


def test_extremes_of_the_types():
    flat = np.full((9, 9), 23)
    assert_same(ndimage.gaussian_filter(flat, 1), flat)
    assert ndimage.laplace(np.diag([0, 6 * 10**8, 0]).astype("i4"))[1, 1] == 2**32 - 24 * 10**8
    for cval, edge in ((0.5, 2**60 + 1), (2**60 + 9, 2**60 + 9)):
        assert ndimage.maximum_filter([2**60 + 1] * 2, 2, mode="constant", cval=cval).tolist() == [
            edge,
            2**60 + 1,
        ]
    step = np.repeat([0, 1000], 36).reshape(8, 9)
    expected = ndimage.gaussian_gradient_magnitude(step, 1, "f8").astype("f2")
    assert_close(ndimage.gaussian_gradient_magnitude(step.astype("f2"), 1), expected, 1e-3)


def test_whole_weights_are_exact_past_what_float64_holds():
    x = np.array([2**62 + 1, 2**62 + 4, 2**62 + 9, 2**62 + 16])
    assert ndimage.correlate1d(x, [-1, 1]).tolist() == [0, 3, 5, 7]


@some_targets
@pytest.mark.parametrize("shape", [(150, 90), (70, 50, 3)])
@pytest.mark.parametrize("odd", [0.0, np.nan, -3e38, 1e20])
def test_a_transform_keeps_zeros_counts_and_what_lies_beside_odd_values(target, shape, odd):
    rng = np.random.default_rng(0)
    x, disc = (rng.random(shape) < 0.002).astype("f4"), np.hypot(*np.mgrid[-15:16, -15:16]) < 15.5
    x[3, 4] = odd
    with np.errstate(over="ignore"):
        expected = windows(x, disc.shape, (0, 0), "reflect", 0, (0, 1))[..., disc].sum(-1).astype("f4")
    with using(target):
        assert nk.explain(ndimage.correlate, x, disc, axes=(0, 1)).kernel == "filter.fft"
        np.testing.assert_allclose(ndimage.correlate(x, disc, axes=(0, 1)), expected, rtol=1e-7)


def test_a_transform_of_integers_is_exact():
    rng = np.random.default_rng(0)
    x, kernel = rng.integers(0, 2**16, (90, 80), "u2"), rng.integers(-99, 99, (40, 31))
    expected = np.tensordot(windows(x, kernel.shape, (0, 0), "wrap", 0, (0, 1)), kernel).astype("i4")
    assert_same(ndimage.correlate(x, kernel, "i4", "wrap"), expected)


@pytest.mark.parametrize(
    ("function", "argument", "kernel"),
    [
        (ndimage.correlate, np.eye(5), "direct"),
        (ndimage.correlate, np.outer(*[np.hanning(15)] * 2), "separable"),
        (ndimage.correlate, np.full((21, 21), 0.1), "running"),
        (ndimage.correlate, np.eye(41) + 1, "fft"),
        (ndimage.gaussian_filter, 2, "separable"),
        (ndimage.minimum_filter, 51, "running"),
    ],
)
def test_explain_names_the_method(function, argument, kernel):
    assert nk.explain(function, np.ones((500, 500), "f4"), argument).kernel == f"filter.{kernel}"


@pytest.mark.parametrize(
    ("function", "argument"), [(ndimage.uniform_filter, 31), (ndimage.correlate, np.eye(33) + 1)]
)
def test_cores_change_no_bit(function, argument):
    x = np.random.default_rng(0).normal(size=(700, 300))
    with using(replace(AVX2, cores=64)):
        many = function(x, argument)
    with using(replace(AVX2, cores=1)):
        assert_same(function(x, argument), many)


def test_it_needs_memory_for_its_result_and_a_few_slabs():
    x = np.empty((400, 400, 400), "f4")
    for function in (ndimage.gaussian_filter, ndimage.gaussian_gradient_magnitude, ndimage.maximum_filter):
        program = nk.explain(function, x, 2).program
        assert (
            not program.scratch_bytes and max(phase.worker_bytes for phase in program.phases) < x.nbytes / 64
        )


def test_sizes_that_change_and_compiled_functions():
    def sharpened(x, kernel):
        return x + ndimage.correlate(x - ndimage.gaussian_filter(x, 1.5), kernel) * ndimage.maximum_filter(
            x, 11
        )

    rng, compiled = np.random.default_rng(0), nk.compile(sharpened)
    for _ in range(25):
        x, kernel = rng.normal(size=rng.integers(1, 90, 2)), rng.normal(size=(3, 4))
        assert_close(compiled(x, kernel), sharpened(x, kernel), 1e-14)


def test_the_output_may_be_the_input_or_swapped():
    x = np.random.default_rng(0).normal(size=(40, 50))
    expected = ndimage.sobel(x)
    assert_same(ndimage.sobel(x.astype(">f8"), output=">f8").astype("f8"), expected)
    assert_same(ndimage.sobel(x.tolist()), expected)
    assert ndimage.sobel(x, output=x) is x
    assert_same(x, expected)


@pytest.mark.parametrize(
    ("error", "cause", "call"),
    [
        (TypeError, "complex", lambda x: ndimage.laplace(x + 0j)),
        (TypeError, "masked", lambda x: ndimage.laplace(np.ma.array(x))),
        (ValueError, "sigma", lambda x: ndimage.gaussian_filter(x, np.inf)),
        (ValueError, "limit", lambda x: ndimage.gaussian_filter(x, 1e9)),
        (ValueError, "limit", lambda x: ndimage.uniform_filter(x, 2**24)),
        (RuntimeError, "mode", lambda x: ndimage.sobel(x, mode="edge")),
    ],
)
def test_errors_name_their_cause(error, cause, call):
    with pytest.raises(error, match=cause):
        call(np.ones((4, 4)))


def test_a_byte_swapped_output_is_native_in_a_compiled_function():
    x, kernel = np.arange(12.0).reshape(3, 4), np.ones((2, 2))
    expected = ndimage.correlate(x, kernel, output=np.float32)
    assert_same(nk.compile(lambda x: ndimage.correlate(x, kernel, output=">f4"))(x), expected)
    assert_same(nk.compile(lambda kernel: ndimage.correlate(x, kernel, output=">f4"))(kernel), expected)
