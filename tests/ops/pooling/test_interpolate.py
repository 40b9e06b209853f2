"""Resizing, against a matrix for each axis, and against PyTorch."""

from functools import partial

import numpy as np
import pytest

import numba_kernels as nk
from tests.support import windows
from tests.support.checks import assert_close, assert_same, noting
from tests.support.data import pick
from tests.support.targets import sweeps

MODES = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}


def cubic(distance):
    return np.select(
        [distance <= 1, distance < 2],
        [np.polyval([1.25, -2.25, 0, 1], distance), np.polyval([-0.75, 3.75, -6, 3], distance)],
    )


def matrix(mode, size, outputs, ratio, align_corners):
    i, inputs = np.arange(outputs)[:, None], np.arange(size)
    if mode == "area":
        covered = (inputs >= i * size // outputs) & (inputs * outputs < (i + 1) * size)
        return covered / covered.sum(1, keepdims=True)
    if mode.startswith("nearest"):
        return inputs == np.minimum(
            np.floor(np.float32(i + 0.5 * (mode != "nearest")) * np.float32(ratio)), size - 1
        )
    ratio = 1 if size == outputs and mode != "bicubic" else ratio
    at = i * (size - 1) / max(outputs - 1, 1) if align_corners else (i + 0.5) * ratio - 0.5
    distance = abs(at - (wider := np.arange(-3, size + 3)))
    weights = cubic(distance) if mode == "bicubic" else np.maximum(1 - distance, 0)
    return weights @ (wider.clip(0, size - 1)[:, None] == inputs)


def draw(seed):
    rng = np.random.default_rng(seed)
    axes = pick(rng, (1, 2, 2, 3))
    mode = pick(rng, ["nearest", "nearest-exact", "area", *MODES[axes] * 2])
    x = rng.normal(size=(2, pick(rng, (1, 3, 20)), *rng.integers(3, (300, 30, 9)[axes - 1], axes)))
    options = {"mode": mode, "align_corners": pick(rng, (None, False, True)) if mode in MODES[axes] else None}
    if rng.random() < 0.5:
        return rng, x, dict(options, size=tuple(rng.integers(1, 2 * np.array(x.shape[2:])).tolist()))
    return (
        rng,
        x,
        dict(options, scale_factor=tuple(pick(rng, (0.4, 0.5, 1, 1.1, 1.5, 2, 2.7, 3)) for _ in range(axes))),
    )


@sweeps(80, 1000)
def test_every_mode_and_form(seeds):
    for seed in seeds:
        rng, x, options = draw(seed)
        expected = x
        for axis, size in enumerate(x.shape[2:]):
            factor = options["scale_factor"][axis] if "scale_factor" in options else None
            outputs = int(size * factor) if factor else options["size"][axis]
            own = matrix(
                options["mode"], size, outputs, 1 / (factor or outputs / size), options["align_corners"]
            )
            expected = np.moveaxis(np.tensordot(own, expected, (1, axis + 2)), 0, axis + 2)
        with noting(seed=seed, x=x.shape, **options):
            make = partial(lambda options, layout: partial(nk.interpolate, layout=layout, **options), options)
            windows.check_in_any_form(rng, make, x, expected, 1e-13)


def test_types_and_photos():
    photo = np.arange(2 * 4 * 3, dtype=np.uint8).reshape(2, 4, 3)
    assert_same(nk.interpolate(photo, scale_factor=2, layout="NHWC"), photo.repeat(2, 0).repeat(2, 1))
    means = photo.reshape(2, 2, 2, 3).mean((0, 2), "f4")[None]
    assert_same(nk.interpolate(photo, (1, 2), mode="bilinear", layout="NHWC"), means)


def test_a_nan_stays_where_it_is():
    x = np.array([[[0, np.nan, 2, 4]]])
    assert_same(
        nk.interpolate(x, 7, mode="linear", align_corners=True), np.array([[[0, *[np.nan] * 3, 2, 3, 4]]])
    )


def test_sizes_that_change():
    function = partial(nk.interpolate, scale_factor=1.5, mode="bilinear")
    compiled = nk.compile(lambda x: nk.interpolate(function(x), x.shape[2:], mode="area"))
    for size in range(5, 25):
        x = np.random.default_rng(size).normal(size=(1, 2, size, 30 - size))
        assert_same(compiled(x), nk.interpolate(function(x), x.shape[2:], mode="area"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either"),
        (dict(size=2, scale_factor=2), "either"),
        (dict(size=0), "below 1"),
        (dict(scale_factor=0.1), "below 1"),
        (dict(scale_factor=np.nan), "positive"),
        (dict(scale_factor=1e9), "limit"),
        (dict(size=2, mode="linear"), "axes"),
        (dict(size=2, align_corners=True), "align_corners"),
    ],
)
def test_errors_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        nk.interpolate(np.ones((1, 2, 4, 4)), **options)


@pytest.mark.peer
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_against_pytorch(dtype):
    torch = pytest.importorskip("torch")
    for seed in range(600):
        _, x, options = draw(seed)
        # Which input is nearest at a tie depends, in PyTorch's float64, on the number of axes.
        x = x.astype("f4" if options["mode"].startswith("nearest") else dtype)
        expected = torch.nn.functional.interpolate(torch.from_numpy(x), **options).numpy()
        with noting(seed=seed, x=x.shape, **options):
            assert_close(nk.interpolate(x, **options), expected, 1e-4 if dtype == "f4" else 1e-12)
