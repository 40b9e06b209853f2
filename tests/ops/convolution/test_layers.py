"""What layers show, how long their arrays live, and the advice for channels that do not fit."""

import gc
import pickle
import re
import weakref

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.weights import Weights
from tests.support.checks import assert_same
from tests.support.data import ones

OPTIONS = dict(
    stride=(2, 1),
    padding="same",
    dilation=(1, 2),
    groups=2,
    activation="relu",
    layout="NHWC",
    algorithm="direct",
)


@pytest.mark.parametrize(
    ("kind", "shape", "options"),
    [(nk.Conv2d, (4, 2, 3, 3), OPTIONS), (nk.Linear, (4, 3), dict(activation="gelu"))],
)
def test_a_layer_shows_what_it_was_built_from_and_refuses_changes(kind, shape, options):
    layer = pickle.loads(pickle.dumps(kind(ones(*shape), 2 * ones(4), **options)))
    assert_same(layer.weight, ones(*shape))
    assert_same(layer.bias, 2 * ones(4))
    assert kind(ones(*shape)).bias is None
    assert {name: getattr(layer, name) for name in options} == options
    for name in ("weight", "bias", *options):
        with pytest.raises(AttributeError, match="Build a new layer"):
            setattr(layer, name, None)
        with pytest.raises(AttributeError, match="Build a new layer"):
            delattr(layer, name)
    with pytest.raises(ValueError, match="read-only"):
        layer.weight[0] = 2
    with pytest.raises(ValueError, match="WRITEABLE"):
        layer.weight.flags.writeable = True


def test_a_subclass_keeps_attributes_of_its_own():
    class Doubled(nk.Linear):
        def __init__(self, weight):
            self.activation = lambda y: 2 * y
            super().__init__(weight)

        def __call__(self, x):
            return self.activation(super().__call__(x))

    layer = Doubled(ones(2, 3))
    layer.name = "head"
    assert_same(layer(ones(3)), 6 * ones(2))
    assert layer.name == "head"
    with pytest.raises(AttributeError, match="Build a new layer"):
        layer.weight = ones(2, 3)


def test_derived_weights_are_shared_and_freed_without_the_collector():
    gc.disable()
    try:
        origin = Weights(ones(3))
        array = weakref.ref(origin.derived("doubled", lambda w: 2 * w).array)
        derived = origin.derived("doubled", lambda w: 3 * w)
        assert derived.array is array() and origin.derived("doubled", np.copy) is derived
        alive = weakref.ref(origin)
        del origin
        assert alive() is not None
        del derived
        assert alive() is None and array() is None
    finally:
        gc.enable()


def advice(x, weight, **options):
    with pytest.raises(nk.ShapeError) as error:
        nk.conv2d(x, weight, **options)
    return str(error.value).split(".", 1)[1]


@pytest.mark.parametrize("kernel", [1, 3, 5])
@pytest.mark.parametrize(("filters", "channels"), [(1, 1), (3, 1), (8, 1), (8, 3)])
@pytest.mark.parametrize("shape", [(512, 512, 3), (1, 60, 90, 3), (3, 60, 90)])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_the_advice_for_a_photo_works(layout, shape, filters, channels, kernel):
    photo, weight = np.zeros(shape, np.uint8), ones(filters, channels, kernel, kernel)
    right = "NHWC" if shape[-1] == 3 else "NCHW"
    if channels == 3 and layout == right:
        return
    text = advice(photo, weight, layout=layout)
    assert (f'layout="{right}"' in text) == (layout != right)
    assert re.findall(r"groups=(\d+)", text) == ["3"] * (channels == 1)
    if "np.tile(weight, (3, 1, 1, 1))" in text:
        weight = np.tile(weight, (3, 1, 1, 1))
    assert nk.explain(nk.conv2d, photo, weight, layout=right, groups=3 // channels).kernel


def test_no_advice_is_better_than_advice_that_fails():
    assert not advice(ones(1, 64, 9, 9), ones(10, 16, 3, 3))
    assert not advice(ones(1, 64, 9, 9), ones(16, 16, 3, 3), algorithm="winograd")
    assert "groups=4" in advice(ones(1, 64, 9, 9), ones(16, 16, 3, 3))
