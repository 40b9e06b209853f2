"""Seeded convolutions of every kind, against float64."""

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.kernels.launch import encoding
from numba_kernels.ops.targets import using
from tests.support import checks, data, reference
from tests.support.checks import assert_close, assert_same, noting
from tests.support.data import integers, pick
from tests.support.memory import any_view
from tests.support.targets import CRAMPED, bfloat16_targets, every_target, sweeps

DIRECT_ERROR, WINOGRAD_ERROR = 1e-5, 5e-5
WIDTHS = (5, 8, 15, 16, 17, 32, 33, 48, 64, 70, 80, 112)

# Choices of (groups, channels in a group, filters in a group).
KINDS = {
    "dense": ((1,), WIDTHS[:8], WIDTHS),
    "pointwise": ((1,), WIDTHS, WIDTHS),
    "3x3": ((1,), (1, 3, *WIDTHS[:9]), (1, 3, *WIDTHS)),
    "grouped": ((2, 3, 4, 5, 8), (*range(2, 10), 12, 16, 17, 24, 32), (*range(1, 10), 12, 16, 17, 24, 32)),
    "square_groups": ((2, 3, 5, 8, 9), (2, 4, 8, 16), None),
    "depthwise": ((2, 3, 16, 17, 32, 40), (1,), (1, 1, 1, 2, 3, 16)),
    "few_channels": ((1,), (1, 2, 3, 4), WIDTHS),
    "few_filters": ((1,), (2, 3, *WIDTHS[:8]), (1, 2, 3, 4)),
    "image_filter": ((1,), (1,), (1,)),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def draw_problem(rng, kind):
    group_counts, channel_counts, filter_counts = KINDS[kind]
    groups, channels = pick(rng, group_counts), pick(rng, channel_counts)
    filters = pick(rng, filter_counts) if filter_counts else channels
    kernel = pick(rng, [(3, 3), (5, 5), (pick(rng, (1, 2, 3, 4, 7)), pick(rng, (1, 2, 3, 5, 8)))])
    kernel = {"pointwise": (1, 1), "3x3": (3, 3)}.get(kind, kernel)
    stride = 1 if kind == "3x3" else pick(rng, (1, 1, 1, 2, 2, 3, (1, 2), (3, 1)))
    dilation = 1 if kind == "3x3" else pick(rng, (1, 1, 1, 1, 2, (1, 3), (2, 1)))
    sides = rng.integers(6, size=4).tolist()
    paddings = (0, 1, "valid", "same", sides[0], tuple(sides[:2]), (tuple(sides[:2]), tuple(sides[2:])))
    padding = pick(rng, paddings)
    sizes = int(rng.integers(1, 15)), int(rng.integers(1, 140 if kind == "image_filter" else 31))
    span = reference.spans(kernel, dilation)
    padded = reference.explicit_padding(padding, sizes, span, reference.pair(stride))
    sizes = [max(size, reach - sum(pad)) for size, reach, pad in zip(sizes, span, padded, strict=True)]
    x_shape = (pick(rng, (1, 1, 2, 3)), groups * channels, *sizes)
    geometry = dict(stride=stride, padding=padding, dilation=dilation, groups=groups)
    return x_shape, (groups * filters, channels, *kernel), geometry


def draw_residual(rng, shape, form, dtype):
    """Values in the result's axis order, and the operand that holds them."""
    choice = rng.random()
    if choice < 0.4:
        return 0, None
    if choice < 0.6 and form in ("NCHW", "Blocked"):
        values = integers(rng, shape, dtype)
        return values, checks.guarded_blocked(values)
    values = integers(rng, shape if choice < 0.7 else data.broadcastable(rng, shape), dtype)
    return values, any_view(rng, values)


def check(
    seed,
    kind,
    dtype=np.float32,
    *,
    algorithm="direct",
    activations=data.EXACT_ACTIVATIONS,
    tolerance=0.0,
    poisoned=False,
):
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    x_shape, weight_shape, geometry = draw_problem(rng, kind)
    form, activation = pick(rng, (*checks.IMAGE_FORMS, "Blocked", "Blocked")), pick(rng, activations)
    x, weight = integers(rng, x_shape, dtype), integers(rng, weight_shape, dtype)
    x = data.sprinkle(rng, x) if poisoned else x
    bias = integers(rng, weight_shape[:1], dtype) if rng.random() < 0.6 else None
    sums = reference.conv2d(x, weight, bias, **geometry)
    like, sums = reference.rounded(sums, dtype), checks.in_form(sums, form)
    addend, residual = draw_residual(rng, sums.shape, form, dtype)
    expected = reference.rounded(reference.activate(sums + reference.wide(addend), activation), dtype)
    options = dict(geometry, activation=activation, layout=checks.layout_of(form), algorithm=algorithm)
    as_layer = rng.random() < 0.3
    drawn = dict(x=x_shape, weight=weight_shape, form=form, as_layer=as_layer, bias=bias is not None)
    with noting(seed=seed, **drawn, residual=residual is not None and addend.shape, **options):
        weights = any_view(rng, weight), any_view(rng, bias)
        if as_layer:
            actual = checks.run_in_form(rng, form, like, nk.Conv2d(*weights, **options), x, residual=residual)
        else:
            actual = checks.run_in_form(rng, form, like, nk.conv2d, x, *weights, residual=residual, **options)
        # An activation may shrink the result, but not the error of the sums beneath it.
        largest_sum = np.abs(sums[np.isfinite(sums)]).max(initial=9)
        checks.assert_each_close(actual, expected, rtol=0, atol=tolerance * largest_sum)


@every_target
@every_kind
@sweeps(25, 150)
def test_direct_is_exact(target, kind, seeds):
    with using(target):
        for seed in seeds:
            check(seed, kind)


@every_target
@sweeps(40, 200)
@pytest.mark.parametrize("poisoned", [False, True], ids=["finite", "poisoned"])
def test_winograd(target, seeds, poisoned):
    with using(target):
        for seed in seeds:
            check(seed, "3x3", algorithm="winograd", tolerance=WINOGRAD_ERROR, poisoned=poisoned)


@pytest.mark.parametrize("poisoned", [False, True], ids=["finite", "poisoned"])
@pytest.mark.parametrize("form", ["Blocked", "NCHW", "NHWC"])
@pytest.mark.parametrize("taps", [3, 5])
def test_winograd_in_three_phases(form, poisoned, taps):
    rng = np.random.default_rng(0)
    x, weight = integers(rng, (2, 37, 6, 9)), integers(rng, (40, 37, taps, taps))
    x[1, 5, 2, 3] = np.inf if poisoned else 1
    expected = reference.conv2d(x, weight, padding=1).astype("f4")
    with using(CRAMPED):
        layer = nk.Conv2d(weight, padding=1, algorithm="winograd", layout=checks.layout_of(form))
        assert "three phases" in str(nk.explain(layer, nk.to_blocked(x)))
        actual = checks.run_in_form(rng, form, expected, layer, x)
    checks.assert_each_close(actual, checks.in_form(expected, form), rtol=0, atol=0.02)


def test_winograd_asks_for_its_fallback_only_when_data_needs_it(monkeypatch):
    asked, code_for = [], encoding.code_for
    monkeypatch.setattr(encoding, "code_for", lambda spec: asked.append(spec.name) or code_for(spec))
    rng = np.random.default_rng(0)
    x, weight, out = (integers(rng, shape) for shape in ((1, 19, 31, 23), (21, 19, 5, 5), (1, 21, 27, 19)))
    for value, is_needed in ((1, False), (np.nan, True), (2, True)):
        x[0, 3, 9, 9], before = value, np.nan_to_num(out, copy=False).copy()
        nk.conv2d(x, weight, residual=out, out=out, algorithm="winograd", padding="valid")
        assert_close(out, (reference.conv2d(x, weight) + before).astype("f4"), WINOGRAD_ERROR)
        assert ("conv.direct" in asked) == is_needed


@every_target
@pytest.mark.parametrize("kind", ["dense", "pointwise", "grouped", "depthwise", "3x3"])
def test_the_result_may_be_the_residual(target, kind):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x_shape, weight_shape, geometry = draw_problem(rng, kind)
        x, weight = integers(rng, x_shape), integers(rng, weight_shape)
        sums = reference.conv2d(x, weight, **geometry)
        addend = integers(rng, sums.shape)
        form = pick(rng, (np.array, nk.to_blocked))
        with using(target), noting(seed=seed):
            nk.Conv2d(weight, **geometry, algorithm="direct")(
                form(x), residual=(out := form(addend)), out=out
            )
            assert_same(np.asarray(out), (sums + addend).astype("f4"))


@every_kind
def test_auto(kind):
    for seed in range(1000, 1025):
        check(seed, kind, algorithm="auto", tolerance=WINOGRAD_ERROR)


@every_kind
def test_nan_and_infinity_reach_only_the_outputs_that_see_them(kind):
    for seed in range(25):
        check(seed, kind, poisoned=True)


@every_kind
@sweeps(12, 100)
@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_other_types_are_exact(kind, seeds, dtype):
    for seed in seeds:
        check(seed, kind, dtype)


@every_kind
@bfloat16_targets
def test_bfloat16_is_rounded_once(kind, target):
    with using(target):
        for seed in range(12):
            check(seed, kind, data.BFLOAT16, poisoned=seed % 3 == 0)


@pytest.mark.parametrize("activation", data.ACTIVATIONS, ids=str)
def test_every_activation(activation):
    for seed, kind in enumerate(list(KINDS) * 2):
        check(seed, kind, activations=[activation], tolerance=1e-6)
    for seed in range(4):
        check(seed, "3x3", algorithm="winograd", activations=[activation], tolerance=WINOGRAD_ERROR)


@pytest.mark.parametrize(("channels", "size", "taps"), [(64, 30, 3), (256, 14, 3), (512, 7, 3), (256, 14, 5)])
@pytest.mark.parametrize(
    ("dtype", "algorithm", "tolerance"),
    [("f4", "direct", DIRECT_ERROR), ("f4", "winograd", WINOGRAD_ERROR), ("f8", "auto", 1e-13)],
)
def test_error_on_zero_mean_data(channels, size, taps, dtype, algorithm, tolerance):
    rng = np.random.default_rng(0)
    x, weight = (data.normal(rng, s, dtype) for s in [(1, channels, size, size), (40, channels, taps, taps)])
    expected = reference.conv2d(x, weight, padding=1).astype(dtype)
    assert_close(nk.conv2d(x, weight, padding=1, algorithm=algorithm), expected, tolerance)


@every_target
def test_every_width_and_filter_block_count_around_the_tile(target):
    rng = np.random.default_rng(0)
    for blocks in range(1, 2 * target.tile.vectors + 2):
        weight = integers(rng, (16 * blocks, 16, 3, 3))
        for width in range(1, 2 * target.tile.rows + 4):
            x = integers(rng, (1, 16, 3, width))
            with using(target), noting(blocks=blocks, width=width):
                actual = nk.conv2d(checks.guarded_blocked(x), weight, padding=1, algorithm="direct")
                assert_same(checks.unblocked(actual), reference.conv2d(x, weight, padding=1).astype("f4"))


@pytest.mark.parametrize("layout", ["NCL", "NLC"])
@pytest.mark.parametrize("padding", [0, 2, "same", "valid", ((3, 1),)], ids=str)
def test_conv1d(layout, padding):
    padding_2d = padding if isinstance(padding, str) else (0, padding[0] if padding == ((3, 1),) else padding)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        groups, stride, dilation = (pick(rng, (1, 2, 3)) for _ in range(3))
        channels, filters, taps = pick(rng, (1, 3, 17)), pick(rng, (1, 6, 20)), pick(rng, (1, 3, 4))
        x, weight = (
            integers(rng, (2, groups * channels, 37)),
            integers(rng, (groups * filters, channels, taps)),
        )
        bias = integers(rng, groups * filters)
        geometry = dict(stride=(1, stride), padding=padding_2d, dilation=(1, dilation), groups=groups)
        sums = reference.conv2d(x[:, :, None], weight[:, :, None], bias, **geometry)[:, :, 0]
        if layout == "NLC":
            x, sums = x.swapaxes(1, 2), sums.swapaxes(1, 2)
        if seed % 3 == 0:
            x, sums = x[0], sums[0]
        residual = integers(rng, data.broadcastable(rng, sums.shape))
        expected = np.maximum(sums + residual, 0).astype("f4")
        options = dict(stride=stride, padding=padding, dilation=dilation, groups=groups, layout=layout)
        with noting(seed=seed, x=x.shape, weight=weight.shape, residual=residual.shape, **options):
            options.update(residual=residual, activation="relu")
            actual = checks.run_into(rng, expected, nk.conv1d, any_view(rng, x), weight, bias, **options)
            assert_same(actual, expected)
