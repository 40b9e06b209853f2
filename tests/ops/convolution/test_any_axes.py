"""Seeded convolutions and poolings of signals, images and volumes: with every border, and transposed."""

import pickle
from functools import partial

import numpy as np
import pytest
from numba import njit

import numba_kernels as nk
from numba_kernels.ops.targets import using
from tests.support import data, windows
from tests.support.checks import assert_close, assert_same, noting
from tests.support.data import integers, pick
from tests.support.targets import every_target, sweeps

# Groups, and the channels and the filters of one.
WIDTHS = [
    (1, 1, 1),
    (1, 3, 16),
    (1, 40, 16),
    (1, 16, 70),
    (1, 20, 2),
    (19, 1, 1),
    (3, 1, 2),
    (2, 17, 5),
    (4, 4, 4),
]
every_rank = pytest.mark.parametrize("axes", [1, 2, 3])


def ints(rng, low, high, count):
    return tuple(rng.integers(low, high, count).tolist())


def draw(rng, axes, transposed=False, winograd=False):
    groups, channels, filters = pick(rng, WIDTHS[1:5] if winograd else WIDTHS)
    kernel, stride, dilation = (
        ints(rng, 1, top, axes) for top in (8 - axes - (axes > 2), 3 + transposed * 2, 3)
    )
    if winograd:
        kernel, stride, dilation = (
            (*kernel[:-2], *pick(rng, ((3, 3), (3, 3), (5, 5)))),
            (1,) * axes,
            (1,) * axes,
        )
    elif rng.random() < 0.4:
        dilation = (1,) * axes
    window = dict(stride=stride, dilation=dilation, padding=tuple(ints(rng, 0, 4, 2) for _ in range(axes)))
    sizes = np.array(ints(rng, 1, (200, 24, 11)[axes - 1], axes))
    spans, padding = (np.array(kernel) - 1) * dilation + 1, np.array(window["padding"])
    if transposed:
        window["output_padding"] = ints(rng, 0, np.maximum(stride, dilation), axes)
        sizes = np.maximum(sizes, padding.sum(1) - spans + 2)
        weight = (groups * channels, filters, *kernel)
    else:
        window["padding_mode"] = mode = pick(rng, list(windows.NUMPY_MODES))
        least = padding.max(1) + (mode == "reflect") if mode in ("reflect", "circular") else 1
        sizes = np.maximum(np.maximum(sizes, least), spans - padding.sum(1))
        weight = (groups * filters, channels, *kernel)
    x = integers(rng, (pick(rng, (1, 2)), groups * channels, *sizes.tolist()))
    return x, integers(rng, weight), dict(window, groups=groups)


def check(seed, axes, transposed=False, winograd=False):
    rng = np.random.default_rng([seed, axes])
    x, weight, window = draw(rng, axes, transposed, winograd)
    x = data.sprinkle(rng, x) if seed % 4 == 3 else x
    with np.errstate(invalid="ignore"):
        sums = (windows.conv_transpose if transposed else windows.conv)(x, weight, **window)
    bias, residual = integers(rng, sums.shape[1]), integers(rng, sums.shape)
    expected = np.maximum(sums + bias.reshape(-1, *[1] * axes) + residual, 0).astype("f4")
    options = dict(window, activation="relu", **({"algorithm": "winograd"} if winograd else {}))
    layer = getattr(nk, f"Conv{'Transpose' * transposed}{axes}d", None) if rng.random() < 0.4 else None

    def make(layout):
        if layer:
            return layer(weight, bias, layout=layout, **options)
        function = getattr(nk, f"conv{'_transpose' * transposed}{axes}d")
        return partial(function, weight=weight, bias=bias, layout=layout, **options)

    with noting(seed=seed, x=x.shape, weight=weight.shape, layer=layer, **window):
        windows.check_in_any_form(rng, make, x, expected, 5e-5 * winograd, residual)


@every_target
@every_rank
@sweeps(16, 150)
@pytest.mark.parametrize("transposed", [False, True], ids=["forward", "transposed"])
def test_direct_is_exact(target, axes, seeds, transposed):
    with using(target):
        for seed in seeds:
            check(seed, axes, transposed)


@every_target
@sweeps(12, 100)
@pytest.mark.parametrize("axes", [2, 3])
def test_winograd(target, axes, seeds):
    with using(target):
        for seed in seeds:
            check(seed, axes, winograd=True)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize(
    ("kernel", "channels", "stride", "form"),
    [
        ("planar", 1, 1, np.array),
        ("planar", 1, 2, np.array),
        ("depthwise", 32, 1, nk.to_blocked),
        ("depthwise", 32, 2, nk.to_blocked),
    ],
)
def test_the_other_kernels_map_their_borders(mode, kernel, channels, stride, form):
    rng = np.random.default_rng(0)
    x, weight = integers(rng, (1, channels, 70, 90)), integers(rng, (channels, 1, 5, 5))
    window = dict(stride=(stride,) * 2, dilation=(2, 1), padding=((4, 3), (2, 6)), groups=channels)
    assert nk.explain(nk.conv2d, form(x), weight, **window, padding_mode=mode).kernel == f"conv.{kernel}"
    expected = windows.conv(x, weight, **window, padding_mode=mode).astype("f4")
    assert_same(np.asarray(nk.conv2d(form(x), weight, **window, padding_mode=mode)), expected)


@every_target
@sweeps(10, 100)
@pytest.mark.parametrize("axes", [1, 3])
def test_pooling(target, axes, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        kernel, stride = ints(rng, 1, 5, axes), ints(rng, 1, 4, axes)
        padding = tuple(ints(rng, 0, size // 2 + 1, 2) for size in kernel)
        x = integers(rng, (2, pick(rng, (1, 5, 32)), *ints(rng, 4, 90 if axes == 1 else 9, axes)))
        for name, combine, filler in (("max", np.max, -np.inf), ("avg", np.mean, 0)):
            met = [own for _, own in windows.taps(x, kernel, stride, 1, padding, constant_values=filler)]
            pool = partial(
                getattr(nk, f"{name}_pool{axes}d"), kernel_size=kernel, stride=stride, padding=padding
            )
            with using(target), noting(seed=seed, pool=pool):
                make = partial(lambda pool, layout: partial(pool, layout=layout), pool)
                windows.check_in_any_form(rng, make, x, combine(met, 0).astype("f4"), 1e-6)


@every_rank
@pytest.mark.parametrize("transposed", [False, True], ids=["forward", "transposed"])
def test_sizes_that_change(axes, transposed):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, weight, window = draw(rng, axes, transposed)
        function = partial(getattr(nk, f"conv{'_transpose' * transposed}{axes}d"), weight=weight, **window)
        compiled = nk.compile(lambda x, function=function: function(x))
        for _ in range(8):
            own = integers(rng, (*x.shape[:2], *np.add(x.shape[2:], rng.integers(0, 5, axes))))
            expected = (windows.conv_transpose if transposed else windows.conv)(own, weight, **window)
            assert_same(function(own), expected.astype("f4"))
            assert_same(compiled(own), expected.astype("f4"))


@every_rank
def test_a_u_net_stays_blocked_and_fuses(axes):
    rng = np.random.default_rng(0)
    conv, up, pool = (getattr(nk, f"{name}{axes}d") for name in ("conv", "conv_transpose", "max_pool"))
    first, second, last = (data.normal(rng, (*own, *[3] * axes)) / 9 for own in ((16, 2), (32, 16), (1, 64)))
    spread, scale = data.normal(rng, (32, 8, *[2] * axes)), data.normal(rng, (16, *[1] * axes))

    def u_net(x):
        skip = nk.relu(conv(x, first, padding=1, padding_mode="reflect"))
        low = conv(pool(skip, 2), second, padding=1)
        raised = nk.relu(up(low, spread, stride=2, groups=2) * scale + 1)
        return conv(nk.concatenate([skip, raised, nk.interpolate(low, scale_factor=2)], 1), last)

    x, compiled = data.normal(rng, (2, 2, *[12] * axes)), nk.compile(u_net)
    assert_close(compiled(x), u_net(x), 1e-4)
    *inner, _ = compiled.graph(x).nodes
    assert len(inner) == 6 and all(node.output.blocked for node in inner)


def test_a_volume_takes_winograd_unless_it_counts():
    rng = np.random.default_rng(0)
    x, weight = data.normal(rng, (1, 32, 16, 16, 16)), data.normal(rng, (32, 32, 3, 3, 3))
    assert "winograd" in nk.explain(nk.Conv3d(weight, padding=1), x).kernel
    assert nk.explain(nk.conv3d, x, np.ones_like(weight), padding=1).kernel == "conv.direct"


def test_transposed_integers_are_exact():
    x, weight = np.full((1, 600, 2), 255, np.uint8), np.full((600, 1, 1), 127, np.int8)
    x[0, 0] = 254
    assert nk.conv_transpose1d(x, weight).tolist() == [[[(600 * 255 - 1) * 127] * 2]]


def test_new_layers_and_blocked_arrays_pickle():
    rng = np.random.default_rng(0)
    for layer, x, layout in [
        (nk.Conv1d(integers(rng, (4, 3, 3)), padding=1, padding_mode="circular"), (1, 3, 9), "NCL"),
        (nk.Conv3d(integers(rng, (4, 3, 1, 2, 3))), (1, 3, 4, 5, 6), "NCDHW"),
        (nk.ConvTranspose2d(integers(rng, (3, 4, 3, 3)), stride=2, output_padding=1), (1, 3, 4, 5), "NCHW"),
    ]:
        x = integers(rng, x)
        again, blocked = pickle.loads(pickle.dumps((layer, nk.to_blocked(x, layout=layout))))
        assert_same(nk.from_blocked(again(blocked)), layer(x))


def test_in_njit_code():
    def layers(x, weight):
        raised = nk.conv_transpose3d(nk.max_pool3d(x, 2), weight, stride=2, output_padding=1)
        return nk.interpolate(
            nk.conv3d(raised, weight, padding=1, padding_mode="replicate"), scale_factor=2.0
        )

    rng = np.random.default_rng(0)
    x, weight = integers(rng, (1, 3, 4, 6, 8)), integers(rng, (3, 3, 2, 2, 2))
    assert_same(njit(layers)(x, weight), layers(x, weight))


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (nk.conv1d, dict(padding=4, padding_mode="reflect"), "at most 3"),
        (nk.conv1d, dict(padding=5, padding_mode="circular"), "at most 4"),
        (nk.conv1d, dict(padding=2**17, padding_mode="replicate"), "limit"),
        (nk.conv1d, dict(padding_mode="mirror"), "padding_mode"),
        (nk.conv_transpose1d, dict(stride=2, output_padding=2), "output_padding"),
        (nk.conv_transpose1d, dict(padding=3), "cuts away"),
        (nk.conv_transpose1d, dict(padding="same"), "pixels"),
        (nk.conv_transpose1d, dict(stride=5000), "limit"),
        (nk.conv_transpose1d, dict(groups=3), "channels"),
    ],
)
def test_errors_name_their_cause(function, options, cause):
    with pytest.raises(ValueError, match=cause):
        function(np.ones((1, 2, 4)), np.ones((2, 2, 3)), **options)


@pytest.mark.peer
@every_rank
@pytest.mark.parametrize("transposed", [False, True], ids=["forward", "transposed"])
def test_against_pytorch(axes, transposed):
    torch = pytest.importorskip("torch")
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, weight, window = draw(rng, axes, transposed)
        x, weight = rng.normal(size=np.add(x.shape, (0, 0, *[6] * axes))), rng.normal(size=weight.shape)
        window["padding"] = tuple(start for start, _ in window["padding"])
        filters = weight.shape[1] * window["groups"] if transposed else len(weight)
        kind = getattr(torch.nn, f"Conv{'Transpose' * transposed}{axes}d")
        theirs = kind(x.shape[1], filters, weight.shape[2:], bias=False, **window).requires_grad_(False)
        theirs.weight.data = torch.from_numpy(weight)
        try:
            ours = getattr(nk, f"conv{'_transpose' * transposed}{axes}d")(x, weight, **window)
        except nk.ShapeError:
            with pytest.raises(RuntimeError):
                theirs(torch.from_numpy(x))
        else:
            assert_close(ours, theirs(torch.from_numpy(x)).numpy(), 1e-13)
